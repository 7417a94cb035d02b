#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

// Equal elements keep their order, in either direction. NaN counts as larger than any number.
// Complex numbers are ordered by real part, then by imaginary part.
namespace tapegrad {

struct SortOptions {
  bool descending = false;
};

/// The elements in order along `axis`.
TAPEGRAD_NOT_IN_PLACE
Tensor sort(const Tensor& x, int64_t axis = -1, const SortOptions& options = {});

/// The Int64 indices with which `take_along_axis` gives `sort`.
Tensor argsort(const Tensor& x, int64_t axis = -1, const SortOptions& options = {});

struct TopkOptions {
  /// When false, the smallest elements are picked.
  bool largest = true;
};

struct TopkResult {
  Tensor values;
  /// Int64: where along the axis each value was.
  Tensor indices;
};

/// The `k` largest elements along `axis`, the largest first.
TopkResult topk(const Tensor& x, int64_t k, int64_t axis = -1, const TopkOptions& options = {});

// Likely mistakes.

TAPEGRAD_MISLEADS("this is the axis: write sort(x, -1, {.descending = true})")
Tensor sort(const Tensor& x, detail::FlagOrFloat auto axis, const SortOptions& options = {}) {
  return sort(x, static_cast<int64_t>(axis), options);
}

TAPEGRAD_MISLEADS("this is the axis: write argsort(x, -1, {.descending = true})")
Tensor argsort(const Tensor& x, detail::FlagOrFloat auto axis, const SortOptions& options = {}) {
  return argsort(x, static_cast<int64_t>(axis), options);
}

TAPEGRAD_MISLEADS("this is the axis: write topk(x, k, -1, {.largest = false})")
TopkResult topk(const Tensor& x, int64_t k, detail::FlagOrFloat auto axis,
                const TopkOptions& options = {}) {
  return topk(x, k, static_cast<int64_t>(axis), options);
}

template <detail::FlagOrFloat Count, class Axis = int64_t>
TAPEGRAD_MISLEADS("k is a count, not a share: write an integer, such as int64_t(0.9 * x.size(-1))")
TopkResult topk(const Tensor& x, Count k, const Axis& axis = -1, const TopkOptions& options = {}) {
  return topk(x, static_cast<int64_t>(k), static_cast<int64_t>(axis), options);
}

}  // namespace tapegrad
