#include <tapegrad/arrays.h>
#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "autograd/src/views/view.h"
#include "ops/src/arrays/nodes.h"
#include "ops/src/common/bands.h"
#include "ops/src/common/float_arrays.h"

namespace tapegrad {
namespace {

[[noreturn]] void refuse_repeats(int64_t count, const Tensor& x) {
  if (count < 0) fail<ShapeError>("repeats has the count ", count, "; use 0 or more");
  fail<ShapeError>("the count ", count, " overflows for shape ", x.shape(), "; use fewer repeats");
}

Tensor repeat_evenly(const Tensor& x, int64_t count, int64_t axis) {
  Shape shape = x.shape();
  if (count < 0 || __builtin_mul_overflow(count, x.size(axis), &shape[axis])) {
    refuse_repeats(count, x);
  }
  Tensor out = allocate(shape, x.dtype());
  const auto [outer, length, inner] = kernels::slices_of(x.shape(), axis, axis + 1);
  Shape one_copy{outer, length, 1, inner};
  Shape all_copies{outer, length, length == 0 ? 1 : count, inner};
  kernels::copy(kernels::reshaped_alias(out, all_copies),
                kernels::reshaped_alias(kernels::as_contiguous(x), one_copy));
  record<TileNode>(out, {x}, std::move(all_copies), std::move(one_copy));
  return out;
}

/// Each position, as often as its count says.
template <class Position>
Tensor repeated_positions(const int64_t* counts, int64_t length, int64_t total) {
  // Writing a few too many spares short runs a branch that cannot be predicted.
  constexpr int64_t kAtOnce = 8;
  const Tensor positions =
      allocate({std::min(total, INT64_MAX - kAtOnce) + kAtOnce}, dtype_of<Position>);
  Position* next = elements<Position>(positions);
  for (int64_t i = 0; i < length; next += counts[i++]) {
    std::fill_n(next, kAtOnce, static_cast<Position>(i));
    if (counts[i] > kAtOnce) std::fill_n(next, counts[i], static_cast<Position>(i));
  }
  return alias(positions, contiguous_layout({total}));
}

}  // namespace

Tensor repeat(const Tensor& x, const Operand& repeats, int64_t axis) {
  const OpScope scope("repeat", {x, repeats});
  if (x.ndim() == 0) return repeat(reshape_or_copy(x, {1}), repeats, axis);
  axis = checked_axis(axis, x.shape());
  const DType dtype = repeats.is_tensor() ? repeats.tensor().dtype() : repeats.number().dtype();
  if (is_differentiable(dtype)) fail<DTypeError>("repeats is ", dtype, "; it needs integers");
  if (!repeats.is_tensor()) return repeat_evenly(x, repeats.number().to<int64_t>(), axis);

  const Tensor counts = kernels::as_contiguous(repeats.tensor(), DType::Int64);
  const int64_t length = x.size(axis);
  if (!broadcasts_to(counts.shape(), {length})) {
    fail<ShapeError>("repeats has shape ", counts.shape(), "; give one count, or one for each of ",
                     length, " slices");
  }
  const auto* count = elements<int64_t>(counts);
  if (counts.numel() == 1) return repeat_evenly(x, *count, axis);
  int64_t total = 0;
  for (int64_t i = 0; i < length; ++i) {
    if (count[i] < 0 || __builtin_add_overflow(total, count[i], &total))
      refuse_repeats(count[i], x);
  }
  const auto list = length <= INT32_MAX ? repeated_positions<int32_t> : repeated_positions<int64_t>;
  return index_select(x, list(count, length, total), axis);
}

Tensor repeat(const Tensor& x, const Operand& repeats) {
  const OpScope scope("repeat", {x, repeats});
  return repeat(reshape_or_copy(x, {x.numel()}), repeats, 0);
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, const MeshgridOptions& options) {
  const OpScope scope("meshgrid", tensors);
  if (options.indexing != GridIndexing::Xy && options.indexing != GridIndexing::Ij) {
    fail<ValueError>("indexing is ", static_cast<int>(options.indexing), "; use Xy or Ij");
  }
  const int64_t rank = std::ssize(tensors);
  const bool swaps = options.indexing == GridIndexing::Xy && rank > 1;
  const auto axis_of = [=](int64_t i) { return swaps && i < 2 ? 1 - i : i; };
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(tensors[axis_of(axis)].numel());
  std::vector<Tensor> grids;
  for (int64_t i = 0; i < rank; ++i) {
    Shape line = filled_shape(rank, 1);
    line[axis_of(i)] = tensors[i].numel();
    grids.push_back(broadcast_to(reshape(tensors[i], line), shape).clone());
  }
  return grids;
}

}  // namespace tapegrad
