// Internal interface, open to grad_ops/.
#pragma once

#include <cassert>
#include <cstdlib>
#include <optional>
#include <type_traits>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

// Helpers for the kernels that work on contiguous Float32 or Float64 arrays.
namespace tapegrad::kernels {

/// Like `visit_dtype`, for a dtype that is Float32 or Float64.
template <class Visit>
decltype(auto) visit_float(DType dtype, Visit&& visit) {
  assert(dtype == DType::Float32 || dtype == DType::Float64);
  if (dtype == DType::Float32) return visit.template operator()<float>();
  return visit.template operator()<double>();
}

/// `a * b`. Unlike the standard library's, a complex one makes no call to recover infinities.
template <class T>
T plain_product(T a, T b) {
  if constexpr (std::is_arithmetic_v<T>) {
    return a * b;
  } else {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }
}

/// x itself if it is undefined or contiguous, else a contiguous copy.
inline Tensor as_contiguous(const Tensor& x) {
  return !x.defined() || x.is_contiguous() ? x : copy_of(x);
}

inline Tensor as_contiguous(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? as_contiguous(x) : copy_of(x, dtype);
}

/// The elements of a contiguous x under another shape, without history.
inline Tensor reshaped_alias(const Tensor& x, const Shape& shape) {
  assert(x.is_contiguous() && x.numel() == shape.numel());
  return alias(x, {shape, contiguous_strides(shape), layout_of(x).offset});
}

/// x with two axes swapped, made contiguous and perhaps of another dtype.
inline Tensor contiguous_swapaxes(const Tensor& x, int64_t a, int64_t b,
                                  std::optional<DType> dtype = {}) {
  const DType wanted = dtype.value_or(x.dtype());
  if (a == b || std::abs(a - b) == x.ndim()) return as_contiguous(x, wanted);
  Layout layout = layout_of(x);
  std::swap(layout.shape[a], layout.shape[b]);
  std::swap(layout.strides[a], layout.strides[b]);
  return copy_of(alias(x, std::move(layout)), wanted);
}

}  // namespace tapegrad::kernels
