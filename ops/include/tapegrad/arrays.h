#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <vector>

// Each returns a new tensor, and means what it means in NumPy.
namespace tapegrad {

/// Joins tensors along an axis that they have. Dtypes are promoted.
Tensor concat(const std::vector<Tensor>& tensors, int64_t axis = 0);

/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int64_t axis = 0);

/// How many elements to add at each end of an axis.
struct PadWidth {
  int64_t before = 0;
  int64_t after = 0;
};

/// Around 1 2 3: Reflect gives 3 2 | 1 2 3 | 2 1, Edge 1 1 | 1 2 3 | 3 3, Wrap 2 3 | 1 2 3 | 1 2.
enum class PadMode { Constant, Reflect, Edge, Wrap };

struct PadOptions {
  PadMode mode = PadMode::Constant;
  /// What Constant pads with.
  Scalar value = 0;
};

/// `widths` has an entry for each axis from the first, or one entry for all of them.
TAPEGRAD_NOT_IN_PLACE
Tensor pad(const Tensor& x, const std::vector<PadWidth>& widths, const PadOptions& options = {});

/// Repeats x whole along each axis. `repeats` and the shape are matched from the last axis.
Tensor tile(const Tensor& x, const Shape& repeats);

/// Repeats each slice along an axis, or each element of flattened x, where it stands. `repeats` is
/// one count, or a tensor with a count for each.
Tensor repeat(const Tensor& x, const Operand& repeats, int64_t axis);
Tensor repeat(const Tensor& x, const Operand& repeats);

/// With Ij, tensor i runs along axis i of the grids. Xy swaps the first two axes, as for an image.
enum class GridIndexing { Xy, Ij };

struct MeshgridOptions {
  GridIndexing indexing = GridIndexing::Xy;
};

/// A grid for each flattened tensor, which runs along one axis and is repeated along the others.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors,
                             const MeshgridOptions& options = {});

/// Shifts the elements by `shift` in row-major order, wrapping around at the end.
TAPEGRAD_NOT_IN_PLACE
Tensor roll(const Tensor& x, int64_t shift);

/// The same along the axes named, by one shift or by a shift for each.
TAPEGRAD_NOT_IN_PLACE
Tensor roll(const Tensor& x, int64_t shift, const Axes& axes);
TAPEGRAD_NOT_IN_PLACE
Tensor roll(const Tensor& x, const Shape& shifts, const Axes& axes);

/// Zeroes what lies above the diagonal `[i, i + offset]` of the last two axes.
TAPEGRAD_NOT_IN_PLACE
Tensor tril(const Tensor& x, int64_t offset = 0);

/// Zeroes what lies below that diagonal.
TAPEGRAD_NOT_IN_PLACE
Tensor triu(const Tensor& x, int64_t offset = 0);

/// From a 1-D x, a square matrix with x at `[i, i + offset]`; from a matrix, that diagonal.
Tensor diag(const Tensor& x, int64_t offset = 0);

/// Running sums along an axis, or of flattened x. Bool and integers give Int64.
Tensor cumsum(const Tensor& x, int64_t axis);
Tensor cumsum(const Tensor& x);

TAPEGRAD_MISLEADS("this is the axis: write an integer")
Tensor cumsum(const Tensor& x, detail::FlagOrFloat auto axis) {
  return cumsum(x, static_cast<int64_t>(axis));
}

/// Running products along an axis, or of flattened x. Bool and integers give Int64.
Tensor cumprod(const Tensor& x, int64_t axis);
Tensor cumprod(const Tensor& x);

TAPEGRAD_MISLEADS("this is the axis: write an integer")
Tensor cumprod(const Tensor& x, detail::FlagOrFloat auto axis) {
  return cumprod(x, static_cast<int64_t>(axis));
}

struct DiffOptions {
  /// Joined to x along the axis first. A 0-d tensor fills one slice.
  Tensor prepend = {};
  Tensor append = {};
};

/// `x[i + 1] - x[i]` along an axis, taken `n` times. For Bool, whether the two differ.
Tensor diff(const Tensor& x, int64_t n = 1, int64_t axis = -1, const DiffOptions& options = {});

/// Adds a last axis of `classes` zeros, with a one at each label. Refuses negative labels.
Tensor one_hot(const Tensor& labels, int64_t classes, DType dtype = get_default_dtype());

struct BincountOptions {
  /// Summed instead of ones. It has x's shape, and gets a gradient.
  Tensor weights = {};
  /// The result is at least this long.
  int64_t minlength = 0;
};

/// How often each of 0 to max(x) occurs in the 1-D integer tensor x.
Tensor bincount(const Tensor& x, const BincountOptions& options = {});

}  // namespace tapegrad
