#include "python/src/binding/from_python.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <span>
#include <string>

#include "python/src/binding/arrays.h"
#include "python/src/binding/to_python.h"

namespace tapegrad::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// Of a list or a tuple. Valid only while no Python code runs.
std::span<PyObject*> items_of(nb::handle list) {
  return {PySequence_Fast_ITEMS(list.ptr()), static_cast<size_t>(Py_SIZE(list.ptr()))};
}

/// By name, so that NumPy need not be imported.
bool is_numpy_scalar(nb::handle object) {
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type != nullptr; type = type->tp_base) {
    if (std::strcmp(type->tp_name, "numpy.generic") == 0) return true;
  }
  return false;
}

bool is_python_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) || PyComplex_Check(object.ptr());
}

bool is_number(nb::handle object) { return is_python_number(object) || is_numpy_scalar(object); }

/// Whether this is a tensor or a NumPy array of 64-bit floats.
bool holds_doubles(nb::handle object) {
  if (const Tensor* x = tensor_in(object)) {
    return x->dtype() == DType::Float64 || x->dtype() == DType::Complex128;
  }
  if (is_list(object) || is_number(object) || PySequence_Check(object.ptr()) == 0) return false;
  const nb::object code = nb::getattr(nb::getattr(object, "dtype", nb::none()), "char", nb::none());
  return code.equal(nb::str("d")) || code.equal(nb::str("D"));
}

/// The dtype of the call's first floating or complex tensor, which Python's floats then follow.
/// Without one they follow a 64-bit array, so as not to round through the default dtype.
MaybeDType first_inexact_dtype(const Call& call) {
  if (call.reads_doubles) return DType::Float64;
  for (const nb::handle argument : call.arguments) {
    if (const MaybeDType dtype = inexact_dtype(argument)) return dtype;
  }
  return std::any_of(call.arguments.begin(), call.arguments.end(), holds_doubles)
             ? MaybeDType(DType::Float64)
             : std::nullopt;
}

void gather_leaves(nb::handle object, int64_t depth, std::string& kinds, nb::list& others) {
  PyObject* value = object.ptr();
  if (is_list(object) && depth <= kMaxRank) {
    for (PyObject* item : items_of(object)) gather_leaves(item, depth + 1, kinds, others);
    return;
  }
  char kind = 'f';
  if (PyLong_Check(value) || PyRange_Check(value)) {
    kind = PyBool_Check(value) ? 'b' : 'i';
  } else if (!PyFloat_CheckExact(value)) {
    if (!is_python_number(object) || is_numpy_scalar(object)) return others.append(object);
    if (PyComplex_Check(value)) kind = 'c';
  }
  if (!kinds.ends_with(kind) && kinds.find(kind) == std::string::npos) kinds += kind;
}

bool takes_ids(Argument argument) {
  constexpr std::array kNames{"index",       "ids",     "offsets", "source",
                              "destination", "repeats", "sorter"};
  const std::vector<std::string>& names = argument.call.function.parameters;
  return argument.position < names.size() &&
         std::ranges::find(kNames, names[argument.position]) != kNames.end();
}

void count_work(Call& call, int64_t size) {
  call.work *= std::max(std::abs(static_cast<double>(size)), 1.0);
}

nb::object read_python_integer(Argument argument) {
  PyObject* value = argument.value.ptr();
  PyObject* integer = PyBool_Check(value) ? nullptr : PyNumber_Index(value);
  if (integer == nullptr) {
    PyErr_Clear();
    argument.refuse("an integer");
  }
  return nb::steal(integer);
}

nb::tuple read_entries(Argument argument) {
  if (!nb::hasattr(argument.value, "items")) argument.refuse("a dictionary");
  return nb::tuple(argument.value.attr("items")());
}

}  // namespace

bool is_iterable(nb::handle object) {
  if (const Tensor* x = tensor_in(object)) return x->ndim() > 0;
  if (PyIndex_Check(object.ptr()) != 0 && !PyLong_Check(object.ptr())) {
    // Any library's 0-d array stands for one number.
    const nb::object rank = nb::getattr(object, "ndim", nb::none());
    if (rank.equal(nb::int_(0))) return false;
  }
  return PySequence_Check(object.ptr()) != 0 || PyIter_Check(object.ptr()) != 0;
}

MaybeDType inexact_dtype(nb::handle object) {
  const Tensor* x = tensor_in(object);
  if (x != nullptr && (is_floating(x->dtype()) || is_complex(x->dtype()))) return x->dtype();
  return std::nullopt;
}

std::string Argument::label() const {
  // `_name` does the work of a function `name` that is written in Python.
  const std::string& name = call.function.name;
  const bool is_wrapped = name.starts_with('_') && !name.starts_with("__");
  return name.substr(is_wrapped ? 1 : 0) + ": " + call.function.parameters[position];
}

void Argument::refuse(const char* needed) const {
  throw DTypeError(label() + " got a value of type " + Py_TYPE(value.ptr())->tp_name +
                   "; it needs " + needed);
}

const Tensor* tensor_in(nb::handle object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<Tensor>().ptr());
  if (Py_TYPE(object.ptr()) != type) return nullptr;
  if (!nb::inst_ready(object)) refuse_unconstructed(object);
  return nb::inst_ptr<Tensor>(object);
}

bool contains_tracked_tensor(nb::handle object, int64_t depth) {
  if (const Tensor* x = tensor_in(object)) return x->requires_grad();
  if (!is_list(object)) return false;
  if (depth > kMaxRank) throw ShapeError("tensor: the lists are nested too deeply for a tensor");
  return std::ranges::any_of(items_of(object), [&](PyObject* item) {
    return !PyFloat_CheckExact(item) && contains_tracked_tensor(item, depth + 1);
  });
}

nb::object leaves_of(nb::handle data) {
  std::string kinds;
  nb::list others;
  gather_leaves(data, 0, kinds, others);
  return nb::make_tuple(to_python(kinds), others);
}

void refuse_unconstructed(nb::handle object) {
  throw DTypeError(std::string(Py_TYPE(object.ptr())->tp_name) +
                   ": this one was made by __new__ alone and holds nothing; construct it first");
}

bool is_operand(nb::handle object) {
  return tensor_in(object) != nullptr || is_number(object) || is_list(object) ||
         PyRange_Check(object.ptr()) || nb::hasattr(object, "__array_interface__");
}

bool read(Argument argument, As<bool>) {
  if (!PyLong_Check(argument.value.ptr()) && !is_numpy_scalar(argument.value)) {
    argument.refuse("True or False");
  }
  return static_cast<bool>(nb::bool_(argument.value));
}

int64_t read(Argument argument, As<int64_t>) {
  int overflow = 0;
  const int64_t value =
      PyLong_AsLongLongAndOverflow(read_python_integer(argument).ptr(), &overflow);
  if (overflow != 0) throw ValueError(argument.label() + " does not fit in 64 bits");
  count_work(argument.call, value);
  return value;
}

uint64_t read(Argument argument, As<uint64_t>) {
  return PyLong_AsUnsignedLongLongMask(read_python_integer(argument).ptr());
}

double read(Argument argument, As<double>) {
  const Tensor* x = tensor_in(argument.value);
  if (x != nullptr && x->numel() == 1 && is_floating(x->dtype())) {
    const auto number = x->item<double>();
    if (is_recorded(*x)) {
      warn_in_python(argument.label() + " is read as a plain number, so the tracked tensor gets " +
                     "no gradient from it; write the formula with tensor ops, or pass its item()");
    }
    return number;
  }
  const double value = PyFloat_AsDouble(argument.value.ptr());
  if (PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  argument.refuse("a real number");
}

Scalar read(Argument argument, As<Scalar>) {
  PyObject* value = argument.value.ptr();
  if (PyFloat_Check(value)) return PyFloat_AsDouble(value);
  if (PyBool_Check(value)) return value == Py_True;
  if (PyLong_Check(value)) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow == 0) return integer;
    if (first_inexact_dtype(argument.call)) return read(argument, As<double>());
    throw DTypeError(argument.label() + " does not fit Int64; pass a float");
  }
  if (PyComplex_Check(value)) {
    return std::complex(PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value));
  }
  if (is_numpy_scalar(value)) {
    const nb::object item = argument.value.attr("item")();
    if (is_python_number(item)) return read(argument.item(item), As<Scalar>());
  }
  argument.refuse("a number");
}

std::string read(Argument argument, As<std::string>) {
  if (!PyUnicode_Check(argument.value.ptr())) argument.refuse("a string");
  const auto text = nb::borrow<nb::bytes>(checked(PyUnicode_AsUTF8String(argument.value.ptr())));
  return {text.c_str(), text.size()};
}

Path read(Argument argument, As<Path>) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(argument.value.ptr(), &encoded) == 0) throw nb::python_error();
  return std::string(nb::steal<nb::bytes>(encoded).c_str());
}

DType read(Argument argument, As<DType>) {
  for (uint8_t code = 0; code <= static_cast<uint8_t>(DType::Complex128); ++code) {
    if (argument.value.is(to_python(DType{code}))) return DType{code};
  }
  const nb::object named =
      package_attribute("_arrays", "named_dtype")(argument.value, to_python(argument.label()));
  return read(argument.item(named), As<DType>());
}

int read_choice(Argument argument, std::initializer_list<const char*> names) {
  const std::string given = read(argument, As<std::string>());
  const auto* found = std::find(names.begin(), names.end(), given);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string message = argument.label() + " is '" + given + "'; it needs one of";
  for (const char* name : names) message.append(" '").append(name).append("'");
  throw ValueError(message);
}

Reduce read(Argument argument, As<Reduce>) {
  const int choice =
      read_choice(argument, {"assign", "add", "mul", "mean", "amin", "amax", "multiply"});
  return choice > static_cast<int>(Reduce::Amax) ? Reduce::Mul : static_cast<Reduce>(choice);
}

Reduction read(Argument argument, As<Reduction>) {
  return static_cast<Reduction>(read_choice(argument, {"mean", "sum", "none"}));
}

nb::tuple read_items(Argument argument, const char* needed) {
  PyObject* value = argument.value.ptr();
  const bool iterable = PySequence_Check(value) != 0 || Py_TYPE(value)->tp_iter != nullptr;
  if (!iterable || PyUnicode_Check(value)) argument.refuse(needed);
  return nb::tuple(argument.value);
}

Integers read(Argument argument, As<Integers>) {
  if (!is_iterable(argument.value)) return {read(argument, As<int64_t>())};
  Integers integers;
  for (const nb::handle item : read_items(argument, "integers")) {
    integers.push_back(read(argument.item(item), As<int64_t>()));
  }
  return integers;
}

Shape read(Argument argument, As<Shape>) { return read(argument, As<Integers>()); }

Axes read(Argument argument, As<Axes>) {
  return argument.value.is_none() ? Axes::all() : Axes(read(argument, As<Integers>()));
}

Size2d read(Argument argument, As<Size2d>) {
  if (!is_iterable(argument.value)) return read(argument, As<int64_t>());
  const Integers sizes = read(argument, As<Integers>());
  if (sizes.empty() || sizes.size() > 2) {
    throw ValueError(argument.label() + " needs one integer, or a height and a width");
  }
  return {sizes.front(), sizes.back()};
}

PerAxis<double> read(Argument argument, As<PerAxis<double>>) {
  if (!is_iterable(argument.value)) return read(argument, As<double>());
  std::vector<double> factors;
  for (const nb::handle item : read_items(argument, "numbers")) {
    factors.push_back(read(argument.item(item), As<double>()));
  }
  return factors;
}

Tensor read_array(Argument argument, MaybeDType dtype) {
  if (argument.value.is_none()) argument.refuse("a tensor, an array, a list or a number");
  if (contains_tracked_tensor(argument.value)) {
    throw AutogradError(argument.label() + " is a list with a tracked tensor, whose gradient " +
                        "would be lost; join the items with stack()");
  }
  return copy_of_array(argument.value, argument.label(), dtype, first_inexact_dtype(argument.call));
}

Tensor read(Argument argument, As<Tensor>) {
  const Tensor* given = tensor_in(argument.value);
  Tensor x = given != nullptr ? *given : read_array(argument, std::nullopt);
  count_work(argument.call, x.numel());
  // An empty list has no dtype of its own.
  const bool is_empty_list = given == nullptr && x.numel() == 0 && is_list(argument.value.ptr());
  return is_empty_list && takes_ids(argument) ? x.to(DType::Int64) : x;
}

OwnTensor read(Argument argument, As<OwnTensor>) {
  if (tensor_in(argument.value) == nullptr) argument.refuse("a Tensor");
  return {read(argument, As<Tensor>())};
}

OperandValue read(Argument argument, As<Operand>) {
  if (tensor_in(argument.value) == nullptr && is_number(argument.value)) {
    return {{}, read(argument, As<Scalar>())};
  }
  return {read(argument, As<Tensor>()), {}};
}

Tensors read(Argument argument, As<Tensors>) {
  // The work on a list is the sum of its items' sizes, not their product.
  const double work = argument.call.work;
  Tensors tensors;
  double total = 1;
  const nb::tuple items = read_items(argument, "a list of tensors");
  for (const nb::handle item : items) argument.call.reads_doubles |= holds_doubles(item);
  for (const nb::handle item : items) {
    tensors.push_back(read(argument.item(item), As<Tensor>()));
    total += static_cast<double>(tensors.back().numel());
  }
  argument.call.work = work * total;
  return tensors;
}

TensorList read(Argument argument, As<TensorList>) {
  if (const Tensor* x = tensor_in(argument.value)) return *x;
  Tensors tensors;
  for (const nb::handle item : read_items(argument, "a Tensor or a list of them")) {
    tensors.push_back(read(argument.item(item), As<OwnTensor>()));
  }
  return tensors;
}

TensorMap read(Argument argument, As<TensorMap>) {
  TensorMap tensors;
  for (const nb::handle entry : read_entries(argument)) {
    const nb::object name = entry[0], value = entry[1];
    tensors[read(argument.item(name), As<std::string>())] =
        read(argument.item(value), As<Tensor>());
  }
  return tensors;
}

StateDict read(Argument argument, As<StateDict>) {
  argument.call.reads_doubles = true;
  return {read(argument, As<TensorMap>())};
}

Metadata read(Argument argument, As<Metadata>) {
  Metadata texts;
  for (const nb::handle entry : read_entries(argument)) {
    const nb::object name = entry[0], value = entry[1];
    texts[read(argument.item(name), As<std::string>())] =
        read(argument.item(value), As<std::string>());
  }
  return texts;
}

Generator& read(Argument argument, As<Generator>) {
  if (argument.value.is_none()) return default_generator();
  return read_instance<Generator>(argument, "a Generator");
}

}  // namespace tapegrad::python
