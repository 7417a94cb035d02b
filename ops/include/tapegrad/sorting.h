#pragma once

#include <tapegrad/tensor.h>

// Equal elements keep their order, in either direction. NaN counts as larger than any number.
// Complex numbers are ordered by real part, then by imaginary part.
namespace tapegrad {

struct SortOptions {
  bool descending = false;
};

/// The elements in order along `axis`.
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

}  // namespace tapegrad
