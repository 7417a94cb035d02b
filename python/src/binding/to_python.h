#pragma once

#include <tapegrad/io.h>
#include <tapegrad/nn/module.h>
#include <tapegrad/tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "python/src/binding/interpreter.h"

// Each C++ result type has a `to_python` overload, and its annotation in `kGives`.
namespace tapegrad::python {

template <class T>
inline constexpr const char* kGives = "None";

/// Becomes the named tuple `type` of _results.py. An undefined tensor becomes None.
struct TensorTuple {
  const char* type;
  std::vector<Tensor> fields;
};

nb::object to_python(bool value);
nb::object to_python(int64_t value);
nb::object to_python(double value);
nb::object to_python(const std::string& text);
nb::object to_python(DType dtype);
nb::object to_python(const Shape& shape);
/// None for an undefined tensor.
nb::object to_python(Tensor x);
nb::object to_python(const std::vector<Tensor>& tensors);
nb::object to_python(const TensorMap& tensors);
nb::object to_python(const TensorTuple& tuple);
nb::object to_python(const nn::LoadResult& result);

inline nb::object to_python(nb::object object) { return object; }

template <class T>
nb::object to_python(const std::optional<T>& value) {
  return value ? to_python(*value) : nb::object(nb::none());
}

// clang-format off
template <> inline constexpr const char* kGives<bool> = "bool";
template <> inline constexpr const char* kGives<int64_t> = "int";
template <> inline constexpr const char* kGives<double> = "float";
template <> inline constexpr const char* kGives<std::string> = "str";
template <> inline constexpr const char* kGives<DType> = "DType";
template <> inline constexpr const char* kGives<Shape> = "tuple[int, ...]";
template <> inline constexpr const char* kGives<Tensor> = "Tensor";
template <> inline constexpr const char* kGives<std::vector<Tensor>> = "list[Tensor]";
template <> inline constexpr const char* kGives<TensorMap> = "dict[str, Tensor]";
template <> inline constexpr const char* kGives<nn::LoadResult> = "LoadResult";
// clang-format on

}  // namespace tapegrad::python
