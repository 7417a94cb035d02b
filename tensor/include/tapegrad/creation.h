#pragma once

#include <tapegrad/tensor.h>

#include <functional>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <vector>

namespace tapegrad {
namespace detail {

/// A number, or a braced list of literals. It lives only as long as the call that it is written in.
struct Literal {
  template <class T, std::enable_if_t<std::is_convertible_v<T, Scalar>, int> = 0>
  Literal(T value) : number(value) {}
  Literal(std::initializer_list<Literal> list) : items(list) {}

  std::optional<Scalar> number;
  std::initializer_list<Literal> items;
};

Tensor copy_elements(const void* values, size_t count, DType dtype, const Shape& shape);

}  // namespace detail

/// A tensor from a number or nested braces. Literals give Bool, Int64, the default dtype or the
/// complex one that holds it.
Tensor tensor(const detail::Literal& values, std::optional<DType> dtype = std::nullopt);

/// Copies `values` in row-major order, keeping their type. One size may be -1.
template <class T>
Tensor from_vector(const std::vector<T>& values, const Shape& shape = {-1}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    return detail::copy_elements(bytes.data(), bytes.size(), DType::Bool, shape);
  } else {
    return detail::copy_elements(values.data(), values.size(), dtype_of<T>, shape);
  }
}

struct BlobOptions {
  /// In elements, and of any sign. Empty means row-major.
  Strides strides = {};
  /// Called with the pointer once nothing uses the memory, but not if `from_blob` throws. It must
  /// not throw.
  std::function<void(void*)> deleter = nullptr;
  /// Refuses writes. A pointer to const always does.
  bool read_only = false;
};

/// Borrows memory without copying. `data` points at the element whose indices are all zero.
Tensor from_blob(void* data, const Shape& shape, DType dtype, const BlobOptions& options = {});
Tensor from_blob(const void* data, const Shape& shape, DType dtype,
                 const BlobOptions& options = {});

/// The same, with the dtype of the pointer's elements.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) {
  return from_blob(data, shape, dtype_of<T>, options);
}

/// A tensor whose elements are not set.
Tensor empty(const Shape& shape, DType dtype = get_default_dtype());
Tensor zeros(const Shape& shape, DType dtype = get_default_dtype());
Tensor ones(const Shape& shape, DType dtype = get_default_dtype());

/// One value throughout. The dtype defaults to that of the literal, as in `tensor`.
Tensor full(const Shape& shape, const Scalar& value, std::optional<DType> dtype = std::nullopt);

/// The same with x's shape and, by default, its dtype. The result is contiguous and untracked.
Tensor empty_like(const Tensor& x, std::optional<DType> dtype = std::nullopt);
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = std::nullopt);
Tensor ones_like(const Tensor& x, std::optional<DType> dtype = std::nullopt);
Tensor full_like(const Tensor& x, const Scalar& value, std::optional<DType> dtype = std::nullopt);

/// start, start + step, … up to but excluding `stop`. Int64 if all are integers, else the default
/// dtype.
Tensor arange(const Scalar& stop, std::optional<DType> dtype = std::nullopt);
Tensor arange(const Scalar& start, const Scalar& stop, std::optional<DType> dtype = std::nullopt);
Tensor arange(const Scalar& start, const Scalar& stop, const Scalar& step,
              std::optional<DType> dtype = std::nullopt);

/// `count` evenly spaced values from `start` to `stop`, both included. The dtype defaults to that
/// of a floating or complex literal.
Tensor linspace(const Scalar& start, const Scalar& stop, int64_t count,
                std::optional<DType> dtype = std::nullopt);

/// A matrix with ones on the diagonal and zeros elsewhere.
Tensor eye(int64_t size, DType dtype = get_default_dtype());
Tensor eye(int64_t rows, int64_t columns, DType dtype = get_default_dtype());

}  // namespace tapegrad
