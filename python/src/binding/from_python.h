#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/convolution.h>
#include <tapegrad/indexing.h>
#include <tapegrad/io.h>
#include <tapegrad/random.h>
#include <tapegrad/softmax.h>
#include <tapegrad/tensor.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "python/src/binding/call.h"

// Each C++ parameter type has a `read` overload, and its annotation in `kTakes`.
namespace tapegrad::python {

template <class T>
struct As {};

template <class T>
inline constexpr const char* kTakes = "object";

/// The tensor inside a Python object, or null if that is no Tensor.
const Tensor* tensor_in(nb::handle object);

/// Whether it stands for several values rather than one.
bool is_iterable(nb::handle object);

/// The dtype of a floating or complex tensor; nothing for any other object.
std::optional<DType> inexact_dtype(nb::handle object);

/// Whether x's gradient would be lost if its values were taken out now.
inline bool is_recorded(const Tensor& x) { return is_grad_enabled() && x.requires_grad(); }

/// Whether this is a tracked tensor, or a nested list with one in it.
bool contains_tracked_tensor(nb::handle object, int64_t depth = 0);

/// What a nested list holds: NumPy's letters for the kinds of Python's numbers, and all else.
nb::object leaves_of(nb::handle data);

/// Throws DTypeError for an object of a bound class whose constructor has not run.
[[noreturn]] void refuse_unconstructed(nb::handle object);

/// The C++ object inside an argument of a bound class.
template <class T>
T& read_instance(Argument argument, const char* needed) {
  if (!nb::isinstance<T>(argument.value)) argument.refuse(needed);
  if (!nb::inst_ready(argument.value)) refuse_unconstructed(argument.value);
  return *nb::inst_ptr<T>(argument.value);
}

/// Whether an operator should take this as its other operand.
bool is_operand(nb::handle object);

/// A parameter that needs the caller's own tensor, where a converted copy would be useless.
struct OwnTensor : Tensor {};

/// A state to load, in which Python's floats keep all their digits.
struct StateDict : TensorMap {};

/// A SafetensorsReader or an NpzReader.
struct AnyReader : detail::TensorReader {};

/// Holds what an Operand refers to.
struct OperandValue {
  Tensor tensor;
  Scalar number;

  operator Operand() const {
    if (tensor.defined()) return {tensor};
    return {number};
  }
};

using Integers = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
using MaybeTensor = std::optional<Tensor>;
using MaybeDType = std::optional<DType>;

bool read(Argument argument, As<bool>);
int64_t read(Argument argument, As<int64_t>);
uint64_t read(Argument argument, As<uint64_t>);
double read(Argument argument, As<double>);
Scalar read(Argument argument, As<Scalar>);
std::string read(Argument argument, As<std::string>);
Path read(Argument argument, As<Path>);
DType read(Argument argument, As<DType>);
Integers read(Argument argument, As<Integers>);
Shape read(Argument argument, As<Shape>);
Axes read(Argument argument, As<Axes>);
Size2d read(Argument argument, As<Size2d>);
PerAxis<double> read(Argument argument, As<PerAxis<double>>);
Reduce read(Argument argument, As<Reduce>);
Reduction read(Argument argument, As<Reduction>);
Tensor read(Argument argument, As<Tensor>);
OwnTensor read(Argument argument, As<OwnTensor>);
OperandValue read(Argument argument, As<Operand>);
Tensors read(Argument argument, As<Tensors>);
TensorList read(Argument argument, As<TensorList>);
TensorMap read(Argument argument, As<TensorMap>);
StateDict read(Argument argument, As<StateDict>);
AnyReader read(Argument argument, As<AnyReader>);
Metadata read(Argument argument, As<Metadata>);
Generator& read(Argument argument, As<Generator>);

inline nb::handle read(Argument argument, As<nb::handle>) { return argument.value; }
inline Argument read(Argument argument, As<Argument>) { return argument; }
inline CallSite read(Argument /*none*/, As<CallSite>) { return python_call_site(); }

template <class T>
std::optional<T> read(Argument argument, As<std::optional<T>>) {
  if (argument.value.is_none()) return std::nullopt;
  return read(argument, As<T>());
}

/// The position of a string argument among `names`: an enumerator's value.
int read_choice(Argument argument, std::initializer_list<const char*> names);

/// The items of a list, a tuple or any other iterable but a string.
nb::tuple read_items(Argument argument, const char* needed);

/// A copy of an array or a nested list, which must not contain a tracked tensor.
Tensor read_array(Argument argument, MaybeDType dtype);

// clang-format off
template <> inline constexpr const char* kTakes<bool> = "bool";
template <> inline constexpr const char* kTakes<int64_t> = "SupportsIndex";
template <> inline constexpr const char* kTakes<uint64_t> = "SupportsIndex";
template <> inline constexpr const char* kTakes<double> = "float";
template <> inline constexpr const char* kTakes<Scalar> = "Number";
template <> inline constexpr const char* kTakes<std::string> = "str";
template <> inline constexpr const char* kTakes<Path> = "PathLike";
template <> inline constexpr const char* kTakes<DType> = "DTypeLike";
template <> inline constexpr const char* kTakes<Integers> = "Integers";
template <> inline constexpr const char* kTakes<Shape> = "Integers";
template <> inline constexpr const char* kTakes<Axes> = "Integers | None";
template <> inline constexpr const char* kTakes<Size2d> = "Integers";
template <> inline constexpr const char* kTakes<PerAxis<double>> = "float | Iterable[float]";
template <> inline constexpr const char* kTakes<Reduce> = "Reduce";
template <> inline constexpr const char* kTakes<Reduction> = "Reduction";
template <> inline constexpr const char* kTakes<Tensor> = "TensorLike";
template <> inline constexpr const char* kTakes<OwnTensor> = "Tensor";
template <> inline constexpr const char* kTakes<Operand> = "TensorLike";
template <> inline constexpr const char* kTakes<Tensors> = "Iterable[TensorLike]";
template <> inline constexpr const char* kTakes<TensorList> = "Tensor | Iterable[Tensor]";
template <> inline constexpr const char* kTakes<TensorMap> = "Mapping[str, TensorLike]";
template <> inline constexpr const char* kTakes<StateDict> = kTakes<TensorMap>;
template <> inline constexpr const char* kTakes<Metadata> = "Mapping[str, str]";
template <> inline constexpr const char* kTakes<Generator> = "Generator | None";
template <class T> inline constexpr const char* kTakes<std::optional<T>> = kTakes<T>;
// clang-format on

}  // namespace tapegrad::python
