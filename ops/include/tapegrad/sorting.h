#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <optional>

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

/// Whether a value goes before or after the elements that equal it.
enum class SearchSide { Left, Right };

struct SearchsortedOptions {
  SearchSide side = SearchSide::Left;
  /// The indices that put `sorted` in order, if it is not.
  Tensor sorter = {};
};

/// The Int64 position at which each of `values` would go into the 1-D, ascending `sorted`.
Tensor searchsorted(const Tensor& sorted, const Operand& values,
                    const SearchsortedOptions& options = {});

struct IsinOptions {
  bool invert = false;
};

/// Whether each of `elements` equals any of `test_elements`. NaN equals nothing.
Tensor isin(const Operand& elements, const Operand& test_elements, const IsinOptions& options = {});

struct UniqueOptions {
  /// All NaNs count as one value.
  bool equal_nan = true;
  /// Compares whole slices along this axis, instead of the elements of flattened x.
  std::optional<int64_t> axis = std::nullopt;
};

/// The distinct values, in order. Each is its first occurrence, which gets its gradient.
Tensor unique(const Tensor& x, const UniqueOptions& options = {});

/// As in NumPy, the default differs from `unique`'s.
struct UniqueAllOptions {
  bool equal_nan = false;
  std::optional<int64_t> axis = std::nullopt;
};

struct UniqueAllResult {
  Tensor values;
  /// Int64, like the rest: where each value first occurs.
  Tensor indices;
  /// Which of the values each element is, in x's shape; or each slice, along an axis.
  Tensor inverse_indices;
  Tensor counts;
};

/// `unique`, with where and how often each value occurs.
UniqueAllResult unique_all(const Tensor& x, const UniqueAllOptions& options = {});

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
