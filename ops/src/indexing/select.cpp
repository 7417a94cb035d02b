#include "ops/src/indexing/select.h"

#include <algorithm>

#include "ops/src/indexing/positions.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

Ref<Selection> slices_at(const Shape& source, const Tensor& index, int64_t axis) {
  axis = checked_axis(axis, source);
  return Selection::of_slices(source, axis, 1,
                              checked_positions({index, source[axis], axis}, source));
}

/// The size of the result along an axis that is walked.
int64_t size_off_axis(const Shape& source, const Shape& index, int64_t axis, OffAxis rule) {
  if (rule == OffAxis::NoLarger) {
    if (index[axis] <= source[axis]) return index[axis];
    fail<ShapeError>("index of shape ", index, " is larger than x, of shape ", source, ", on axis ",
                     axis, "; it may be larger only on the axis that it picks along");
  }
  if (index[axis] == source[axis] || index[axis] == 1) return source[axis];
  if (rule == OffAxis::BroadcastsBothWays && source[axis] == 1) return index[axis];
  fail<ShapeError>("index of shape ", index, " does not broadcast with x, of shape ", source,
                   ", on axis ", axis, "; match that size, or pass {.broadcast = false}");
}

/// x with each broadcast (stride 0) axis cut to one element.
Tensor without_repeats(const Tensor& x) {
  if (x.is_contiguous()) return x;
  Layout layout = layout_of(x);
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = 1;
  }
  return alias(x, std::move(layout));
}

/// Wrap leaves some negative, to count from the end.
Tensor brought_into_range(const Tensor& index, int64_t extent, TakeMode mode) {
  const Tensor given = index.is_contiguous() && index.dtype() == DType::Int64
                           ? index
                           : kernels::copy_of(index, DType::Int64);
  Tensor result = allocate(index.shape(), DType::Int64);
  const auto* from = elements<int64_t>(given);
  auto* to = elements<int64_t>(result);
  split_work(result.numel(), 1, [=](int64_t first, int64_t last) {
    if (mode == TakeMode::Clip) {
      for (int64_t i = first; i < last; ++i)
        to[i] = std::min(std::max<int64_t>(from[i], 0), extent - 1);
      return;
    }
    // Division is slow. Below this limit the reciprocal gives a quotient that is off only at or
    // next to a multiple, which leaves a remainder within one extent of zero.
    constexpr int64_t kLimit = int64_t{1} << 48;
    const double reciprocal = 1 / static_cast<double>(extent);
    for (int64_t i = first; i < last; ++i) {
      const int64_t value = from[i];
      const int64_t rest =
          value > -kLimit && value < kLimit
              ? value - static_cast<int64_t>(static_cast<double>(value) * reciprocal) * extent
              : value % extent;
      to[i] = rest == extent ? 0 : rest;
    }
  });
  return result;
}

}  // namespace

Ref<Selection> select_slices(const Shape& source, const Tensor& index, int64_t axis) {
  check_index_dtype(index);
  if (index.ndim() != 1) {
    fail<ShapeError>("index has shape ", index.shape(), "; it needs one axis, so flatten it");
  }
  return slices_at(source, index, axis);
}

Ref<Selection> select_listed_slices(const Shape& source, const Tensor& index, int64_t axis) {
  check_index_dtype(index);
  if (index.ndim() <= 1) return slices_at(source, index, axis);
  if (index.ndim() > 2 || index.size(1) != 1) {
    fail<ShapeError>("index has shape ", index.shape(), "; it needs [N], [N, 1] or no axes. ",
                     "PyTorch's gather and scatter are take_along_axis and put_along_axis here");
  }
  return slices_at(source, alias(index, permuted(layout_of(index), {0})), axis);
}

Ref<Selection> select_by_coordinates(const Shape& source, const Tensor& index) {
  check_index_dtype(index);
  if (index.ndim() == 0 || index.size(-1) > source.ndim()) {
    fail<ShapeError>("index has shape ", index.shape(), "; it needs a last axis of at most ",
                     source.ndim(), " coordinates for shape ", source);
  }
  const int64_t last = index.ndim() - 1;
  const int64_t count = index.size(last);
  PoolVector<AxisIndex> coordinates;
  for (int64_t axis = 0; axis < count; ++axis) {
    Layout column = narrowed(layout_of(index), last, axis, 1);
    column.shape = subshape(column.shape, 0, last);
    column.strides = subshape(column.strides, 0, last);
    coordinates.push_back({alias(index, std::move(column)), source[axis], axis});
  }
  return Selection::of_slices(
      source, 0, count, checked_positions(coordinates, subshape(index.shape(), 0, last), source));
}

Ref<Selection> select_along_axis(const Shape& source, const Tensor& index, int64_t axis,
                                 OffAxis rule, bool allows_negative) {
  check_index_dtype(index);
  const Shape sizes = source.empty() ? Shape{1} : source;
  const Shape index_sizes = index.ndim() == 0 ? Shape{1} : index.shape();
  if (sizes.ndim() != index_sizes.ndim()) {
    fail<ShapeError>("index has shape ", index.shape(), " and x has shape ", source,
                     "; they need the same rank");
  }
  axis = checked_axis(axis, source, sizes.ndim());

  auto selection = make_ref<Selection>();
  for (int64_t other = 0; other < sizes.ndim(); ++other) {
    const bool is_picked = other == axis;
    selection->shape.push_back(is_picked ? index_sizes[axis]
                                         : size_off_axis(sizes, index_sizes, other, rule));
    selection->walked_axes.push_back(is_picked || sizes[other] == 1 ? Selection::kNoAxis : other);
  }
  if (!source.empty()) selection->picked_axes.push_back(axis);
  selection->positions =
      checked_positions({without_repeats(index), sizes[axis], axis, allows_negative}, source);
  selection->position_strides =
      broadcast(layout_of(selection->positions), selection->shape).strides;
  selection->distinct = index_sizes[axis] <= 1 && rule != OffAxis::BroadcastsBothWays;
  return selection;
}

Ref<Selection> select_to_take_along_axis(const Shape& source, const Tensor& index, int64_t axis,
                                         const TakeAlongAxisOptions& options) {
  Ref<Selection> selection = select_along_axis(
      source, index, axis, options.broadcast ? OffAxis::BroadcastsBothWays : OffAxis::NoLarger);
  if (index.ndim() == 0)
    selection->shape = selection->walked_axes = selection->position_strides = {};
  return selection;
}

Ref<Selection> select_samples(const Shape& source, const Tensor& index) {
  check_index_dtype(index);
  if (source.ndim() != 2 || index.ndim() != 2 || source[0] != index.size(0)) {
    fail<ShapeError>("x has shape ", source, " and index has shape ", index.shape(),
                     "; they need [B, n] and [B, K]");
  }
  return select_along_axis(source, index, 1, OffAxis::NoLarger, false);
}

Ref<Selection> select_flat(const Shape& source, const Tensor& index, TakeMode mode) {
  check_index_dtype(index);
  if (mode < TakeMode::Raise || mode > TakeMode::Clip) {
    fail<ValueError>("mode is ", static_cast<int>(mode), "; use Raise, Wrap or Clip");
  }
  const int64_t extent = source.numel();
  const bool as_given = mode == TakeMode::Raise || extent == 0;
  const AxisIndex flat{as_given ? index : brought_into_range(index, extent, mode), extent};
  return Selection::of_slices(source, 0, source.ndim(), checked_positions(flat, source));
}

Ref<Selection> select_masked(const Shape& source, const Tensor& mask) {
  check_mask_dtype(mask);
  if (!broadcasts_to(mask.shape(), source)) {
    fail<ShapeError>("mask of shape ", mask.shape(), " does not broadcast to shape ", source,
                     "; counted from the end, each size must be the same or 1");
  }
  Ref<Selection> selection = Selection::of_slices(
      source, 0, source.ndim(), true_positions(alias(mask, broadcast(layout_of(mask), source))));
  selection->distinct = true;
  return selection;
}

int64_t checked_padding_row(int64_t padding_idx, const Shape& table) {
  const int64_t rows = table[0];
  if (padding_idx < -rows || padding_idx >= rows) {
    fail<IndexError>("padding_idx is ", padding_idx, ", outside [", -rows, ", ", rows,
                     ") for axis 0 of shape ", table);
  }
  return padding_idx < 0 ? padding_idx + rows : padding_idx;
}

EmbeddingRows select_embedding_rows(const Shape& table, const Tensor& index,
                                    const EmbeddingOptions& options) {
  check_index_dtype(index);
  if (table.ndim() != 2) fail<ShapeError>("table has shape ", table, "; it needs [rows, width]");
  const int64_t rows = table[0];
  EmbeddingRows selected{
      Selection::of_slices(table, 0, 1, checked_positions({index, rows, 0, false}, table)),
      nullptr};
  if (!options.padding_idx) return selected;

  const int64_t padding = checked_padding_row(*options.padding_idx, table);
  const Tensor ids = kernels::copy_of(index, DType::Int64);
  const Tensor is_padding = allocate(index.shape(), DType::Bool);
  std::transform(elements<int64_t>(ids), elements<int64_t>(ids) + ids.numel(),
                 elements<bool>(is_padding), [&](int64_t id) { return id == padding; });
  selected.padding =
      Selection::of_slices(selected.in_table->shape, 0, index.ndim(), true_positions(is_padding));
  selected.padding->distinct = true;
  return selected;
}

}  // namespace tapegrad
