#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <vector>

// A view shares its base's elements, version and history: a write through one is seen by all.
namespace tapegrad {

/// One size may be -1, which is worked out. A view if the strides allow, else a copy.
TAPEGRAD_NOT_IN_PLACE
Tensor reshape(const Tensor& x, const Shape& shape);

/// Merges the axes from `first` to `last`, both included. A view if the strides allow.
TAPEGRAD_NOT_IN_PLACE
Tensor flatten(const Tensor& x, int64_t first = 0, int64_t last = -1);

/// Drops the axes named, which must have size one; by default every axis of size one.
TAPEGRAD_NOT_IN_PLACE
Tensor squeeze(const Tensor& x, const Axes& axes = Axes::all());

/// Inserts axes of size one, at these positions of the result.
TAPEGRAD_NOT_IN_PLACE
Tensor unsqueeze(const Tensor& x, const Axes& axes);

/// Reverses the order of the axes.
TAPEGRAD_NOT_IN_PLACE
Tensor transpose(const Tensor& x);

/// Axis i of the result is axis `permutation[i]` of x.
TAPEGRAD_NOT_IN_PLACE
Tensor transpose(const Tensor& x, const Shape& permutation);

TAPEGRAD_NOT_IN_PLACE
Tensor swapaxes(const Tensor& x, int64_t a, int64_t b);

/// Moves one axis, or each of a list, to a new position. The others keep their order.
TAPEGRAD_NOT_IN_PLACE
Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination);

/// Repeats without copying, so the result refuses writes if anything was repeated.
TAPEGRAD_NOT_IN_PLACE
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// Reverses the elements along the axes named.
TAPEGRAD_NOT_IN_PLACE
Tensor flip(const Tensor& x, const Axes& axes = Axes::all());

/// The elements at `[i, i + offset]` of two axes, as a new last axis.
Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t axis1 = 0, int64_t axis2 = 1);

/// Windows of `size` elements along an axis, `step` apart. That axis then counts the windows, and a
/// new last one runs through each. The result refuses writes if they overlap.
TAPEGRAD_NOT_IN_PLACE
Tensor unfold(const Tensor& x, int64_t axis, int64_t size, int64_t step);

/// Cuts an axis into `sections` equal views.
std::vector<Tensor> split(const Tensor& x, int64_t sections, int64_t axis = 0);

/// Cuts an axis before each of `points`, as NumPy does: they are positions, not sizes.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& points, int64_t axis = 0);
std::vector<Tensor> split(const Tensor& x, std::initializer_list<int64_t> points, int64_t axis = 0);

/// Cuts an axis into views of these sizes, which add up to its own.
std::vector<Tensor> split_sizes(const Tensor& x, const std::vector<int64_t>& sizes,
                                int64_t axis = 0);

/// Cuts an axis of size n into views of `ceil(n / chunks)`. The last may be shorter, and there may
/// be fewer than `chunks`.
std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t axis = 0);

/// A view of each slice along an axis, without that axis.
std::vector<Tensor> unbind(const Tensor& x, int64_t axis = 0);

}  // namespace tapegrad
