// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/detail/tensor_header.h>
#include <tapegrad/shape.h>

#include <optional>

namespace tapegrad {

using detail::Layout;

Shape filled_shape(int64_t rank, int64_t value);
/// Axes [first, last) of `shape`.
Shape subshape(const Shape& shape, int64_t first, int64_t last);
Shape operator+(Shape front, const Shape& back);
Shape with_axis_removed(const Shape& shape, int64_t axis);
Shape with_axis_inserted(const Shape& shape, int64_t axis, int64_t size);

/// The coordinates of the element at this row-major position.
Shape index_at(int64_t position, const Shape& shape);

/// `axis` in [0, rank), or ShapeError. The rank is the shape's unless given.
int64_t checked_axis(int64_t axis, const Shape& shape);
int64_t checked_axis(int64_t axis, const Shape& shape, int64_t rank);

/// One bit for each axis named. Throws ShapeError for a repeat or an axis out of range.
class AxisSet {
 public:
  AxisSet() = default;
  AxisSet(const Axes& axes, const Shape& shape) : AxisSet(axes, shape, shape.ndim()) {}
  AxisSet(const Axes& axes, const Shape& shape, int64_t rank);

  bool contains(int64_t axis) const { return ((bits_ >> axis) & 1) != 0; }
  bool empty() const { return bits_ == 0; }
  void insert(int64_t axis) { bits_ |= uint64_t{1} << axis; }

 private:
  uint64_t bits_ = 0;
};

std::optional<Shape> try_broadcast_shapes(const Shape& a, const Shape& b);
/// Throws ShapeError.
Shape broadcast_shapes(const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

Strides contiguous_strides(const Shape& shape);
Layout contiguous_layout(const Shape& shape);
bool is_contiguous(const Layout& layout);

/// The lowest and highest offset of a layout that is not empty.
struct OffsetRange {
  int64_t lowest;
  int64_t highest;
};
OffsetRange offset_range(const Layout& layout);

/// Whether every offset of a layout that is not empty is in [0, count).
inline bool lies_within(const Layout& layout, size_t count) {
  const OffsetRange range = offset_range(layout);
  return range.lowest >= 0 && static_cast<size_t>(range.highest) < count;
}

/// Whether two elements share an offset. Exact.
bool overlaps_itself(const Layout& layout);

/// The axes from the largest stride to the smallest.
Shape axes_by_stride(const Layout& layout);

// The view transforms. Arguments are already checked.
Layout permuted(const Layout& layout, const Shape& order);
Layout broadcast(const Layout& layout, const Shape& shape);
Layout narrowed(Layout layout, int64_t axis, int64_t start, int64_t length, int64_t step = 1);
/// Nothing if the strides cannot express the new shape.
std::optional<Layout> reshaped(const Layout& layout, const Shape& shape);

}  // namespace tapegrad
