#include <tapegrad/subscript.h>

#include <algorithm>

#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

[[noreturn]] void refuse_item(Argument item) {
  throw IndexError(item.call.function.name + ": the subscript has an item of type " +
                   Py_TYPE(item.value.ptr())->tp_name +
                   "; it takes integers, slices of integers, None, Ellipsis, bools, and arrays or "
                   "lists of integers or bools");
}

/// Saturates, which keeps a slice's meaning and an integer out of bounds.
int64_t read_position(Argument item) {
  const Py_ssize_t position = PyNumber_AsSsize_t(item.value.ptr(), nullptr);
  if (PyErr_Occurred() == nullptr) return position;
  PyErr_Clear();
  refuse_item(item);
}

Slice read_slice(Argument item) {
  const auto* slice = reinterpret_cast<PySliceObject*>(item.value.ptr());
  const auto bound = [&](PyObject* value) {
    return value == Py_None ? std::nullopt : std::optional(read_position(item.item(value)));
  };
  return {bound(slice->start), bound(slice->stop), bound(slice->step).value_or(1)};
}

Tensor read_index_array(Argument item) {
  if (const Tensor* given = tensor_in(item.value)) return *given;
  try {
    const Tensor array = read_array(item, std::nullopt);
    const bool is_empty_list = array.numel() == 0 && !nb::hasattr(item.value, "dtype");
    return is_empty_list ? array.to(DType::Int64) : array;
  } catch (const nb::python_error& error) {
    if (!error.matches(package_attribute("errors", "Error"))) throw;
    throw IndexError(nb::str(error.value()).c_str());
  }
}

Index read_index(Argument item) {
  PyObject* value = item.value.ptr();
  if (PyBool_Check(value)) return value == Py_True;
  if (PyLong_Check(value)) return read_position(item);
  if (PySlice_Check(value)) return read_slice(item);
  if (value == Py_None) return NewAxis;
  if (value == Py_Ellipsis) return Ellipsis;
  const bool is_array = tensor_in(value) != nullptr || PySequence_Check(value) != 0;
  if (!is_array && PyIndex_Check(value) != 0) return read_position(item);
  if (!is_array && !is_operand(value)) refuse_item(item);
  return read_index_array(item);
}

std::vector<Index> read_subscript(Argument subscript) {
  if (!PyTuple_Check(subscript.value.ptr())) return {read_index(subscript)};
  std::vector<Index> indices;
  indices.reserve(nb::len(subscript.value));
  for (const nb::handle item : nb::borrow<nb::tuple>(subscript.value)) {
    indices.push_back(read_index(subscript.item(item)));
  }
  return indices;
}

/// A bound on the elements that the subscript reaches.
double reach(const Tensor& x, const std::vector<Index>& indices) {
  auto count = static_cast<double>(x.numel());
  int64_t leading = 0;
  for (const Index& index : indices) {
    const bool is_next_row = index.kind() == Index::Kind::Integer && leading < x.ndim() &&
                             &index - indices.data() == leading;
    if (is_next_row) count /= static_cast<double>(std::max<int64_t>(x.size(leading++), 1));
    if (index.kind() == Index::Kind::Tensor) count *= static_cast<double>(index.tensor().numel());
  }
  return count;
}

Tensor get(const OwnTensor& x, Argument subscript) {
  const std::vector<Index> indices = read_subscript(subscript);
  const auto is_array = [](const Index& index) { return index.kind() == Index::Kind::Tensor; };
  const bool copies = std::any_of(indices.begin(), indices.end(), is_array);
  const LibraryScope scope(copies && reach(x, indices) >= kLongWork);
  return getitem(x, indices);
}

void set(const OwnTensor& x, Argument subscript, Argument value, CallSite site) {
  const std::vector<Index> indices = read_subscript(subscript);
  // A list is read in x's dtype, so that its numbers are range-checked and rounded once.
  const bool is_list = PyList_Check(value.value.ptr()) || PyTuple_Check(value.value.ptr());
  const OperandValue operand =
      is_list ? OperandValue{read_array(value, x.dtype()), {}} : read(value, As<Operand>());
  const LibraryScope scope(reach(x, indices) >= kLongWork);
  setitem(x, indices, operand, site);
}

}  // namespace

void bind_subscripts(const Binder& bind) {
  bind.function("getitem(x, subscript: Subscript)", "x[subscript], by NumPy's rules.", get);
  bind.function("setitem(x, subscript: Subscript, value: TensorLike)",
                "x[subscript] = value. The value broadcasts, and the last duplicate wins.", set);
  bind.method("__getitem__(x, subscript: Subscript)", "", get);
  bind.method("__setitem__(x, subscript: Subscript, value: TensorLike)", "", set);
}

}  // namespace tapegrad::python
