#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/views/view.h"
#include "ops/src/common/operands.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

Shape with_size_inferred(const Tensor& x, Shape shape) {
  const Shape given = shape;
  int64_t* open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) {
    *open = 1;
    if (std::find(open, shape.end(), -1) != shape.end() || shape.numel() == 0) {
      fail<ShapeError>("the -1 in ", given,
                       " cannot be worked out; give all sizes but one, none 0");
    }
    *open = x.numel() / shape.numel();
  }
  if (shape.numel() != x.numel()) {
    fail<ShapeError>("shape ", x.shape(), " has ", x.numel(), " elements, which do not fill ",
                     given, "; the sizes must have the same product");
  }
  return shape;
}

/// Axes that `order` leaves out stay at their first element.
Tensor pick_axes(const Tensor& x, const Shape& order) {
  return make_view(x, [&](const Layout& layout) { return permuted(layout, order); });
}

Tensor narrow(const Tensor& x, int64_t axis, int64_t start, int64_t length) {
  return make_view(x, [&](const Layout& layout) { return narrowed(layout, axis, start, length); });
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const OpScope scope("reshape", {x});
  return reshape_or_copy(x, with_size_inferred(x, shape));
}

Tensor flatten(const Tensor& x, int64_t first, int64_t last) {
  const OpScope scope("flatten", {x});
  const Shape shape = x.ndim() == 0 ? Shape{1} : x.shape();
  const int64_t begin = checked_axis(first, shape);
  const int64_t end = checked_axis(last, shape) + 1;
  if (begin >= end) {
    fail<ShapeError>("axis ", first, " comes after axis ", last, " in shape ", shape,
                     "; swap them");
  }
  return reshape_or_copy(x, subshape(shape, 0, begin) + Shape{subshape(shape, begin, end).numel()} +
                                subshape(shape, end, shape.ndim()));
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const OpScope scope("squeeze", {x});
  const AxisSet named(axes, x.shape());
  Shape kept;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (named.contains(axis) && x.size(axis) == 1) continue;
    if (named.contains(axis) && !axes.is_all()) {
      fail<ShapeError>("axis ", axis, " of shape ", x.shape(), " has size ", x.size(axis),
                       "; only an axis of size 1 can be dropped");
    }
    kept.push_back(axis);
  }
  return pick_axes(x, kept);
}

Tensor unsqueeze(const Tensor& x, const Axes& axes) {
  const OpScope scope("unsqueeze", {x});
  if (axes.is_all()) fail<ShapeError>("Axes::all() names no new axis; list their positions");
  Shape shape = filled_shape(x.ndim() + axes.list().ndim(), 1);
  const AxisSet added(axes, x.shape(), shape.ndim());
  const int64_t* size = x.shape().begin();
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    if (!added.contains(axis)) shape[axis] = *size++;
  }
  return reshape_or_copy(x, shape);
}

Tensor transpose(const Tensor& x) {
  const OpScope scope("transpose", {x});
  Shape order = counting(0, x.ndim());
  std::reverse(order.begin(), order.end());
  return pick_axes(x, order);
}

Tensor transpose(const Tensor& x, const Shape& permutation) {
  const OpScope scope("transpose", {x});
  if (permutation.ndim() != x.ndim()) {
    fail<ShapeError>("permutation ", permutation, " does not fit shape ", x.shape(),
                     "; list each axis once, or use swapaxes");
  }
  [[maybe_unused]] const AxisSet without_repeats(permutation, x.shape());
  return pick_axes(x, permutation);
}

Tensor swapaxes(const Tensor& x, int64_t a, int64_t b) {
  const OpScope scope("swapaxes", {x});
  Shape order = counting(0, x.ndim());
  std::swap(order[checked_axis(a, x.shape())], order[checked_axis(b, x.shape())]);
  return pick_axes(x, order);
}

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  const OpScope scope("moveaxis", {x});
  const Shape from = source.is_all() ? counting(0, x.ndim()) : source.list();
  const Shape to = destination.is_all() ? counting(0, x.ndim()) : destination.list();
  if (from.ndim() != to.ndim()) {
    fail<ShapeError>("source is ", from, " and destination ", to, "; give as many of each");
  }
  const AxisSet moved(from, x.shape());
  const AxisSet taken(to, x.shape());
  Shape order = counting(0, x.ndim());
  for (int64_t i = 0; i < from.ndim(); ++i) order[to[i]] = checked_axis(from[i], x.shape());
  for (int64_t axis = 0, next = 0; axis < x.ndim(); ++axis) {
    if (taken.contains(axis)) continue;
    while (moved.contains(next)) ++next;
    order[axis] = next++;
  }
  return pick_axes(x, order);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const OpScope scope("broadcast_to", {x});
  if (!broadcasts_to(x.shape(), shape)) {
    fail<ShapeError>("shape ", x.shape(), " does not broadcast to ", shape,
                     "; counted from the end, each size must be the same or 1");
  }
  return make_view(x, [&](const Layout& layout) { return broadcast(layout, shape); });
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const OpScope scope("flip", {x});
  const AxisSet named(axes, x.shape());
  return make_view(x, [&](Layout layout) {
    for (int64_t axis = 0; axis < x.ndim(); ++axis) {
      if (named.contains(axis)) layout = narrowed(layout, axis, x.size(axis) - 1, x.size(axis), -1);
    }
    return layout;
  });
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t axis1, int64_t axis2) {
  const OpScope scope("diagonal", {x});
  const AxisSet pair({axis1, axis2}, x.shape());
  const int64_t first_row = -std::clamp<int64_t>(offset, -x.size(axis1), 0);
  const int64_t first_column = std::clamp<int64_t>(offset, 0, x.size(axis2));
  const int64_t length = std::min(x.size(axis1) - first_row, x.size(axis2) - first_column);
  Shape others;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (!pair.contains(axis)) others.push_back(axis);
  }
  return make_view(x, [&](const Layout& layout) {
    Layout result = permuted(layout, others);
    result.offset += first_row * layout.strides[axis1] + first_column * layout.strides[axis2];
    result.shape.push_back(length);
    result.strides.push_back(layout.strides[axis1] + layout.strides[axis2]);
    return result;
  });
}

Tensor unfold(const Tensor& x, int64_t axis, int64_t size, int64_t step) {
  const OpScope scope("unfold", {x});
  const bool is_0d = x.ndim() == 0;
  axis = checked_axis(axis, x.shape(), is_0d ? 1 : x.ndim());
  const int64_t length = is_0d ? 1 : x.size(axis);
  if (size < 0 || size > length) {
    fail<ShapeError>("size is ", size, "; along axis ", axis, " of shape ", x.shape(),
                     " it needs 0 to ", length);
  }
  if (step < 1) fail<ValueError>("step is ", step, "; pass 1 or more");
  const int64_t later_windows = (length - size) / step;
  return make_view(x, [&](Layout layout) {
    layout.shape.push_back(size);
    layout.strides.push_back(is_0d ? 1 : layout.strides[axis]);
    if (is_0d) return layout;
    layout.shape[axis] = later_windows + 1;
    if (later_windows > 0) layout.strides[axis] *= step;
    return layout;
  });
}

std::vector<Tensor> split(const Tensor& x, int64_t sections, int64_t axis) {
  const OpScope scope("split", {x});
  axis = checked_axis(axis, x.shape());
  if (sections < 1 || x.size(axis) % sections != 0) {
    fail<ShapeError>("axis ", axis, " of shape ", x.shape(), " does not divide into ", sections,
                     " equal sections; pass a divisor, or a list of points");
  }
  const int64_t length = x.size(axis) / sections;
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < sections; ++i) parts.push_back(narrow(x, axis, i * length, length));
  return parts;
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& points, int64_t axis) {
  const OpScope scope("split", {x});
  axis = checked_axis(axis, x.shape());
  const int64_t size = x.size(axis);
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (size_t i = 0; i <= points.size(); ++i) {
    const int64_t point = i < points.size() ? points[i] : size;
    const int64_t stop = std::clamp<int64_t>(point < 0 ? point + size : point, 0, size);
    parts.push_back(narrow(x, axis, start, std::max<int64_t>(stop - start, 0)));
    start = stop;
  }
  return parts;
}

std::vector<Tensor> split(const Tensor& x, std::initializer_list<int64_t> points, int64_t axis) {
  return split(x, std::vector<int64_t>(points), axis);
}

std::vector<Tensor> split_sizes(const Tensor& x, const std::vector<int64_t>& sizes, int64_t axis) {
  const OpScope scope("split_sizes", {x});
  axis = checked_axis(axis, x.shape());
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.size(axis) - start) {
      fail<ShapeError>("sizes[", parts.size(), "] is ", size, "; it needs 0 to ",
                       x.size(axis) - start, ", which is what is left of axis ", axis, " of shape ",
                       x.shape());
    }
    parts.push_back(narrow(x, axis, start, size));
    start += size;
  }
  if (start != x.size(axis)) {
    fail<ShapeError>("the sizes add up to ", start, "; axis ", axis, " of shape ", x.shape(),
                     " needs ", x.size(axis));
  }
  return parts;
}

std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t axis) {
  const OpScope scope("chunk", {x});
  const int64_t length = x.size(checked_axis(axis, x.shape()));
  if (chunks < 1) fail<ShapeError>("chunks is ", chunks, "; pass 1 or more");
  if (length == 0) return split(x, chunks, axis);
  const int64_t size = ceil_div(length, chunks);
  std::vector<int64_t> sizes(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return split_sizes(x, sizes, axis);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t axis) {
  const OpScope scope("unbind", {x});
  axis = checked_axis(axis, x.shape());
  const Shape others = with_axis_removed(counting(0, x.ndim()), axis);
  std::vector<Tensor> slices;
  for (int64_t i = 0; i < x.size(axis); ++i) {
    slices.push_back(make_view(
        x, [&](const Layout& layout) { return permuted(narrowed(layout, axis, i, 1), others); }));
  }
  return slices;
}

}  // namespace tapegrad
