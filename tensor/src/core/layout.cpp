#include "tensor/src/core/layout.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/indexing/offsets.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

Shape filled_shape(int64_t rank, int64_t value) {
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(value);
  return shape;
}

Shape subshape(const Shape& shape, int64_t first, int64_t last) {
  return {shape.begin() + first, shape.begin() + last};
}

Shape operator+(Shape front, const Shape& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

Shape with_axis_removed(const Shape& shape, int64_t axis) {
  return subshape(shape, 0, axis) + subshape(shape, axis + 1, shape.ndim());
}

Shape with_axis_inserted(const Shape& shape, int64_t axis, int64_t size) {
  return subshape(shape, 0, axis) + Shape{size} + subshape(shape, axis, shape.ndim());
}

int64_t checked_axis(int64_t axis, const Shape& shape) {
  return checked_axis(axis, shape, shape.ndim());
}

int64_t checked_axis(int64_t axis, const Shape& shape, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail<ShapeError>("axis ", axis, " is outside [", -rank, ", ", rank, ") for shape ", shape);
  }
  return axis < 0 ? axis + rank : axis;
}

AxisSet::AxisSet(const Axes& axes, const Shape& shape, int64_t rank) {
  if (axes.is_all()) bits_ = (uint64_t{1} << rank) - 1;
  for (const int64_t given : axes.list()) {
    const int64_t axis = checked_axis(given, shape, rank);
    if (contains(axis))
      fail<ShapeError>("axes ", axes.list(), " repeat axis ", axis, "; list it once");
    insert(axis);
  }
}

std::optional<Shape> try_broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.ndim() < b.ndim() ? a : b;
  Shape result = a.ndim() < b.ndim() ? b : a;
  int64_t* size = result.end() - shorter.ndim();
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) return std::nullopt;
    ++size;
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  std::optional<Shape> shape = try_broadcast_shapes(a, b);
  if (!shape) {
    fail<ShapeError>("shapes ", a, " and ", b,
                     " do not broadcast; counted from the end, sizes must be equal or 1");
  }
  return std::move(*shape);
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.ndim() <= to.ndim() &&
         std::equal(from.begin(), from.end(), to.end() - from.ndim(),
                    [](int64_t size, int64_t target) { return size == 1 || size == target; });
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  int64_t step = 1;
  for (int64_t* stride = strides.end(); stride != strides.begin();) {
    --stride;
    step *= std::max<int64_t>(std::exchange(*stride, step), 1);
  }
  return strides;
}

Layout contiguous_layout(const Shape& shape) { return {shape, contiguous_strides(shape), 0}; }

bool is_contiguous(const Layout& layout) {
  const int64_t* sizes = layout.shape.begin();
  const int64_t* strides = layout.strides.begin();
  bool contiguous = true;
  int64_t expected = 1;
  for (int64_t axis = layout.shape.ndim() - 1; axis >= 0; --axis) {
    contiguous = contiguous && (sizes[axis] == 1 || strides[axis] == expected);
    expected *= sizes[axis];
  }
  return contiguous || expected == 0;
}

OffsetRange offset_range(const Layout& layout) {
  assert(layout.shape.numel() > 0);
  OffsetRange range{layout.offset, layout.offset};
  for (int64_t axis = 0; axis < layout.shape.ndim(); ++axis) {
    const int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
    (reach < 0 ? range.lowest : range.highest) += reach;
  }
  return range;
}

Shape index_at(int64_t position, const Shape& shape) {
  Shape index = shape;
  for (int64_t axis = shape.ndim() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

Shape axes_by_stride(const Layout& layout) {
  Shape order;
  for (int64_t axis = 0; axis < layout.shape.ndim(); ++axis) {
    order.push_back(axis);
    for (int64_t at = axis;
         at > 0 && std::abs(layout.strides[order[at - 1]]) < std::abs(layout.strides[axis]); --at) {
      std::swap(order[at - 1], order[at]);
    }
  }
  return order;
}

bool overlaps_itself(const Layout& layout) {
  if (is_contiguous(layout)) return false;
  const Shape order = axes_by_stride(layout);
  bool nested = true;
  int64_t reach = 0;
  for (int64_t at = order.ndim() - 1; at >= 0; --at) {
    const int64_t size = layout.shape[order[at]];
    const int64_t stride = std::abs(layout.strides[order[at]]);
    if (size == 1) continue;
    if (stride == 0) return true;
    nested = nested && stride > reach;
    reach += (size - 1) * stride;
  }
  if (nested) return false;

  // Interleaved axes, as of sliding windows or borrowed memory: look at every offset.
  if (layout.shape.numel() > reach + 1) return true;
  PoolVector<int64_t> offsets;
  Offsets(layout).for_each([&](int64_t offset) { offsets.push_back(offset); });
  std::sort(offsets.begin(), offsets.end());
  return std::adjacent_find(offsets.begin(), offsets.end()) != offsets.end();
}

Layout permuted(const Layout& layout, const Shape& order) {
  Layout result{{}, {}, layout.offset};
  for (const int64_t axis : order) {
    result.shape.push_back(layout.shape[axis]);
    result.strides.push_back(layout.strides[axis]);
  }
  return result;
}

Layout broadcast(const Layout& layout, const Shape& shape) {
  assert(broadcasts_to(layout.shape, shape));
  Layout result{shape, filled_shape(shape.ndim(), 0), layout.offset};
  const int64_t added = shape.ndim() - layout.shape.ndim();
  for (int64_t axis = 0; axis < layout.shape.ndim(); ++axis) {
    if (layout.shape[axis] == shape[added + axis]) {
      result.strides[added + axis] = layout.strides[axis];
    }
  }
  return result;
}

Layout narrowed(Layout layout, int64_t axis, int64_t start, int64_t length, int64_t step) {
  assert(length == 0 || (std::min(start, start + (length - 1) * step) >= 0 &&
                         std::max(start, start + (length - 1) * step) < layout.shape[axis]));
  if (length > 0) layout.offset += start * layout.strides[axis];
  if (length > 1) layout.strides[axis] *= step;
  layout.shape[axis] = length;
  return layout;
}

std::optional<Layout> reshaped(const Layout& layout, const Shape& shape) {
  assert(layout.shape.numel() == shape.numel());
  Layout result{shape, contiguous_strides(shape), layout.offset};
  if (is_contiguous(layout)) return result;

  // Working from the last axis, each new axis is split off a run of old axes that merge into one
  // stride.
  int64_t old_axis = layout.shape.ndim();
  int64_t run_length = 1;
  int64_t run_stride = 1;
  for (int64_t axis = shape.ndim() - 1; axis >= 0; --axis) {
    while (run_length % shape[axis] != 0) {
      --old_axis;
      if (layout.shape[old_axis] == 1) continue;
      if (run_length == 1) run_stride = layout.strides[old_axis];
      if (layout.strides[old_axis] != run_stride * run_length) return std::nullopt;
      run_length *= layout.shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_length /= shape[axis];
  }
  return result;
}

}  // namespace tapegrad
