#include "tensor/src/indexing/selection.h"

#include <algorithm>
#include <bit>
#include <cassert>

#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

[[maybe_unused]] bool all_below(const Tensor& positions, int64_t limit) {
  const auto check = [&](const auto* first) {
    return std::all_of(first, first + positions.numel(),
                       [&](int64_t at) { return at >= 0 && at < limit; });
  };
  return positions.dtype() == DType::Int32 ? check(elements<int32_t>(positions))
                                           : check(elements<int64_t>(positions));
}

/// `offset_at` for each position. Division takes the time, so it is unsigned and no wider than
/// they.
template <class Position>
void list_offsets(const Layout& layout, const Tensor& positions, const Tensor& out) {
  const auto* from = elements<Position>(positions);
  auto* to = elements<int64_t>(out);
  const int64_t* sizes = layout.shape.begin();
  const int64_t* strides = layout.strides.begin();
  const int64_t last = layout.shape.ndim() - 1;
  split_work(positions.numel(), 2 * static_cast<double>(last), [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Position rest = from[i];
      int64_t offset = 0;
      for (int64_t axis = last; axis > 0; --axis) {
        const auto size = static_cast<Position>(sizes[axis]);
        offset += static_cast<int64_t>(rest % size) * strides[axis];
        rest /= size;
      }
      to[i] = offset + static_cast<int64_t>(rest) * strides[0];
    }
  });
}

}  // namespace

int64_t offset_at(const Layout& layout, int64_t position) {
  int64_t offset = layout.offset;
  for (int64_t axis = layout.shape.ndim() - 1; axis >= 0; --axis) {
    offset += position % layout.shape[axis] * layout.strides[axis];
    position /= layout.shape[axis];
  }
  return offset;
}

Offsets Selection::offsets_in(const Layout& source) const {
  Offsets offsets(Layout{shape, walked_axes, source.offset});
  for (int64_t& stride : offsets.layout.strides) {
    stride = stride == kNoAxis ? 0 : source.strides[stride];
  }
  offsets.position_strides = position_strides;
  offsets.positions = positions;
  offsets.distinct = distinct;
  if (shape.numel() == 0) return offsets;

  Layout picked = permuted(source, picked_axes);
  picked.offset = 0;
  assert(positions.is_contiguous() && all_below(positions, picked.shape.numel()));
  if (const auto line = reshaped(picked, {picked.shape.numel()})) {
    offsets.scale = line->strides[0];
    return offsets;
  }
  // The picked axes are not evenly spaced in this source, so turn positions into offsets.
  offsets.positions = allocate(positions.shape(), DType::Int64);
  offsets.scale = 1;
  positions.dtype() == DType::Int32 ? list_offsets<uint32_t>(picked, positions, offsets.positions)
                                    : list_offsets<uint64_t>(picked, positions, offsets.positions);
  return offsets;
}

Ref<Selection> Selection::batched(int64_t count) const {
  auto all = make_ref<Selection>();
  all->shape = with_axis_inserted(shape, 0, count);
  all->walked_axes.push_back(0);
  for (const int64_t axis : walked_axes)
    all->walked_axes.push_back(axis == kNoAxis ? kNoAxis : axis + 1);
  for (const int64_t axis : picked_axes) all->picked_axes.push_back(axis + 1);
  all->positions = positions;
  all->position_strides = with_axis_inserted(position_strides, 0, 0);
  all->distinct = distinct;
  return all;
}

Ref<Selection> Selection::of_slices(const Shape& source, int64_t first, int64_t count,
                                    Tensor positions) {
  auto selection = make_ref<Selection>();
  const auto add_axis = [&](int64_t size, int64_t walked, int64_t position_stride) {
    selection->shape.push_back(size);
    selection->walked_axes.push_back(walked);
    selection->position_strides.push_back(position_stride);
  };
  for (int64_t axis = 0; axis < first; ++axis) add_axis(source[axis], axis, 0);
  for (int64_t axis = 0; axis < positions.ndim(); ++axis) {
    add_axis(positions.size(axis), kNoAxis, positions.strides()[axis]);
  }
  for (int64_t axis = first; axis < first + count; ++axis) selection->picked_axes.push_back(axis);
  for (int64_t axis = first + count; axis < source.ndim(); ++axis) add_axis(source[axis], axis, 0);
  selection->distinct = positions.numel() <= 1;
  selection->positions = std::move(positions);
  return selection;
}

Distinct find_distinct(const Tensor& list) {
  assert(list.is_contiguous() && list.dtype() == DType::Int64);
  const int64_t count = list.numel();
  const auto* entries = elements<int64_t>(list);
  const Tensor values = allocate({count}, DType::Int64);
  Tensor slots = allocate(list.shape(), DType::Int64);
  auto* found = elements<int64_t>(values);
  auto* slot_of = elements<int64_t>(slots);

  // An open-addressed table of slots, at most half full.
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) + 1;
  const int64_t capacity = int64_t{1} << bits;
  const Scratch<int64_t> table(capacity);
  std::fill_n(table.data(), capacity, -1);
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    // Fibonacci hashing.
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    auto at = static_cast<int64_t>(static_cast<uint64_t>(entries[i]) * kGoldenRatio >> (64 - bits));
    while (table[at] >= 0 && found[table[at]] != entries[i]) at = (at + 1) & (capacity - 1);
    if (table[at] < 0) {
      found[distinct] = entries[i];
      table[at] = distinct++;
    }
    slot_of[i] = table[at];
  }
  return {alias(values, contiguous_layout({distinct})), std::move(slots)};
}

}  // namespace tapegrad
