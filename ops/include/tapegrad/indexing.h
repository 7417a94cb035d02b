#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <optional>
#include <vector>

// Indices are Int32 or Int64, and count from the end when negative. A read returns a copy. In an
// overwrite the last duplicate in row-major order wins. Tensor values have x's dtype. A trailing
// underscore writes to x itself and returns it.
namespace tapegrad {

/// Picks the slices of x along `axis` that the 1-D `index` lists. Repeats are allowed.
Tensor index_select(const Tensor& x, const Tensor& index, int64_t axis = 0);

/// `index_select` for an index of shape [N] or [N, 1]; a 0-d index drops the axis.
Tensor gather(const Tensor& x, const Tensor& index, int64_t axis = 0);

/// Picks a slice for each tuple of coordinates along the last axis of `index`.
Tensor gather_nd(const Tensor& x, const Tensor& index);

struct TakeAlongAxisOptions {
  /// x and index broadcast against each other on every axis but `axis`. Otherwise index gives the
  /// shape.
  bool broadcast = true;
};

/// For axis 1: `out[i][j] = x[i][index[i][j]]`.
Tensor take_along_axis(const Tensor& x, const Tensor& index, int64_t axis,
                       const TakeAlongAxisOptions& options = {});

/// What `take` does with an index outside the tensor. Clip sends every negative index to 0.
enum class TakeMode { Raise, Wrap, Clip };

struct TakeOptions {
  TakeMode mode = TakeMode::Raise;
};

/// Picks from flattened x; the result is shaped like `index`.
Tensor take(const Tensor& x, const Tensor& index, const TakeOptions& options = {});

/// `out[b][k] = x[b][index[b][k]]`. Refuses negative indices.
Tensor index_sample(const Tensor& x, const Tensor& index);

/// The elements where the Bool `mask` is true, in row-major order. Both broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);

/// The coordinates of the elements that are not zero, as Int64 [count, rank].
Tensor nonzero(const Tensor& x);

struct EmbeddingOptions {
  /// This id gives zeros and no gradient. A negative one counts from the end.
  std::optional<int64_t> padding_idx = std::nullopt;
};

/// The rows of the 2-D `table` that `index` lists. Refuses negative indices.
Tensor embedding(const Tensor& index, const Tensor& table, const EmbeddingOptions& options = {});

struct ScatterOptions {
  /// When false, the addressed rows are zeroed and then summed into. To add, use `index_add`.
  bool overwrite = true;
};

/// Replaces the rows of axis 0 that `index` lists with those of `updates`.
TAPEGRAD_NOT_IN_PLACE
Tensor scatter(const Tensor& x, const Tensor& index, const Tensor& updates,
               const ScatterOptions& options = {});
Tensor scatter_(const Tensor& x, const Tensor& index, const Tensor& updates,
                const ScatterOptions& options = {}, CallSite site = CallSite::here());

/// Adds `updates` to the slices that `gather_nd(x, index)` would read.
TAPEGRAD_NOT_IN_PLACE
Tensor scatter_nd_add(const Tensor& x, const Tensor& index, const Tensor& updates);
Tensor scatter_nd_add_(const Tensor& x, const Tensor& index, const Tensor& updates,
                       CallSite site = CallSite::here());

/// `scatter_nd_add` onto zeros of `shape`.
Tensor scatter_nd(const Tensor& index, const Tensor& updates, const Shape& shape);

/// Adds `value` to the slices that `index_select(x, index, axis)` would read.
TAPEGRAD_NOT_IN_PLACE
Tensor index_add(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value);
Tensor index_add_(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value,
                  CallSite site = CallSite::here());

/// Overwrites those slices with `value`.
TAPEGRAD_NOT_IN_PLACE
Tensor index_copy(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value);
Tensor index_copy_(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value,
                   CallSite site = CallSite::here());

/// Fills those slices with a number or a tensor of one element.
TAPEGRAD_NOT_IN_PLACE
Tensor index_fill(const Tensor& x, const Tensor& index, int64_t axis, const Operand& value);
Tensor index_fill_(const Tensor& x, const Tensor& index, int64_t axis, const Operand& value,
                   CallSite site = CallSite::here());

struct IndexPutOptions {
  /// Adds instead of overwriting, duplicates included.
  bool accumulate = false;
};

/// Writes `value`, which broadcasts, to `x[indices]`: integer or Bool tensors that index the
/// leading axes.
TAPEGRAD_NOT_IN_PLACE
Tensor index_put(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                 const IndexPutOptions& options = {});
Tensor index_put_(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                  const IndexPutOptions& options = {}, CallSite site = CallSite::here());

/// Puts `value` where the Bool `mask` is true. The mask and the value broadcast to x's shape. In
/// the out-of-place op, x may also broadcast to the mask's shape.
TAPEGRAD_NOT_IN_PLACE
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);
Tensor masked_fill_(const Tensor& x, const Tensor& mask, const Operand& value,
                    CallSite site = CallSite::here());

/// Puts the elements of `values`, in row-major order, where the Bool `mask` is true.
TAPEGRAD_NOT_IN_PLACE
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values);
Tensor masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& values,
                       CallSite site = CallSite::here());

/// How the values that go to one element are combined.
enum class Reduce { Assign, Add, Mul, Mean, Amin, Amax };

struct PutAlongAxisOptions {
  Reduce reduce = Reduce::Assign;
  /// Each addressed element of x is included in its reduction.
  bool include_self = true;
  /// index broadcasts to x's shape on every axis but `axis`, and values to the resulting shape.
  bool broadcast = true;
};

/// For axis 1: combines `values[i][j]` into `x[i][index[i][j]]`.
TAPEGRAD_NOT_IN_PLACE
Tensor put_along_axis(const Tensor& x, const Tensor& index, const Operand& values, int64_t axis,
                      const PutAlongAxisOptions& options = {});
Tensor put_along_axis_(const Tensor& x, const Tensor& index, const Operand& values, int64_t axis,
                       const PutAlongAxisOptions& options = {}, CallSite site = CallSite::here());

}  // namespace tapegrad
