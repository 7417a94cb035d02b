#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "autograd/src/views/view.h"
#include "ops/src/arrays/kernels/cumprod.h"
#include "ops/src/arrays/kernels/cumsum.h"
#include "ops/src/arrays/kernels/triangle.h"
#include "ops/src/arrays/nodes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// In [0, period), whatever the sign of `value`.
int64_t wrapped(int64_t value, int64_t period) {
  return period == 0 ? 0 : (value % period + period) % period;
}

/// Copies the two sides of the cut along each shifted axis, from `axis` on.
void copy_rolled(const Tensor& to, const Tensor& from, const Shape& shifts, int64_t axis) {
  while (axis < shifts.ndim() && shifts[axis] == 0) ++axis;
  if (axis == shifts.ndim()) return kernels::copy(to, from);
  const auto part = [&](const Tensor& x, int64_t start, int64_t length) {
    return alias(x, narrowed(layout_of(x), axis, start, length));
  };
  const int64_t shift = shifts[axis];
  const int64_t rest = to.size(axis) - shift;
  copy_rolled(part(to, shift, rest), part(from, 0, rest), shifts, axis + 1);
  copy_rolled(part(to, 0, shift), part(from, rest, shift), shifts, axis + 1);
}

Tensor triangle(const Tensor& x, int64_t offset, bool lower) {
  if (x.ndim() == 0) fail<ShapeError>("got a 0-d tensor; it needs a matrix, or a row to repeat");
  const Tensor matrices =
      x.ndim() == 1 ? alias(x, broadcast(layout_of(x), x.shape() + x.shape())) : x;
  Tensor out = kernels::triangle_of(matrices, offset, lower);
  record<TriangleNode>(out, {x}, offset, lower);
  return out;
}

}  // namespace

Tensor tile(const Tensor& x, const Shape& repeats) {
  const OpScope scope("tile", {x});
  Shape shape;
  Shape one_copy;
  Layout source{.shape = {}, .strides = {}, .offset = layout_of(x).offset};
  // Axes of size one are left out, so that doubling the axes stays within the limit on rank.
  const auto add_axis = [&](int64_t size, int64_t stride, int64_t size_in_one_copy) {
    if (size == 1) return;
    source.shape.push_back(size);
    source.strides.push_back(stride);
    one_copy.push_back(size_in_one_copy);
  };
  for (int64_t axis = -std::max(x.ndim(), repeats.ndim()); axis < 0; ++axis) {
    const int64_t count = -axis <= repeats.ndim() ? repeats[axis] : 1;
    const int64_t size = -axis <= x.ndim() ? x.size(axis) : 1;
    if (count < 0) fail<ShapeError>("repeats ", repeats, " has a negative count; use 0 or more");
    if (size > 0 && count > INT64_MAX / size) {
      fail<ShapeError>("repeats ", repeats, " overflow for shape ", x.shape(), "; use fewer");
    }
    shape.push_back(count * size);
    add_axis(count, 0, 1);
    add_axis(size, -axis <= x.ndim() ? x.strides()[axis] : 0, size);
  }
  Tensor out = allocate(shape, x.dtype());
  kernels::copy(alias(out, contiguous_layout(source.shape)), alias(x, source));
  record<TileNode>(out, {x}, std::move(source.shape), std::move(one_copy));
  return out;
}

Tensor roll(const Tensor& x, int64_t shift) {
  const OpScope scope("roll", {x});
  const auto flat = [](const Tensor& contiguous) {
    return alias(contiguous, {{contiguous.numel()}, {1}, layout_of(contiguous).offset});
  };
  Tensor out = allocate(x.shape(), x.dtype());
  Shape shifts{wrapped(shift, x.numel())};
  copy_rolled(flat(out), flat(x.is_contiguous() ? x : kernels::copy_of(x)), shifts, 0);
  record<RollNode>(out, {x}, std::move(shifts), true);
  return out;
}

Tensor roll(const Tensor& x, int64_t shift, const Axes& axes) {
  return roll(x, Shape{shift}, axes);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Axes& axes) {
  const OpScope scope("roll", {x});
  const int64_t named = axes.is_all() ? x.ndim() : axes.list().ndim();
  if (shifts.ndim() != named && shifts.ndim() != 1 && named != 1) {
    fail<ShapeError>("got shifts ", shifts, " for ", named, " axes; give one, or one for each");
  }
  Shape totals = filled_shape(x.ndim(), 0);
  for (int64_t i = 0; i < (named == 1 ? shifts.ndim() : named); ++i) {
    const int64_t which = named == 1 ? 0 : i;
    const int64_t axis = axes.is_all() ? which : checked_axis(axes.list()[which], x.shape());
    const int64_t shift = wrapped(shifts[shifts.ndim() == 1 ? 0 : i], x.size(axis));
    totals[axis] = wrapped(totals[axis] + shift, x.size(axis));
  }
  Tensor out = allocate(x.shape(), x.dtype());
  if (out.numel() > 0) copy_rolled(out, x, totals, 0);
  record<RollNode>(out, {x}, std::move(totals), false);
  return out;
}

Tensor tril(const Tensor& x, int64_t offset) {
  const OpScope scope("tril", {x});
  return triangle(x, offset, true);
}

Tensor triu(const Tensor& x, int64_t offset) {
  const OpScope scope("triu", {x});
  return triangle(x, offset, false);
}

Tensor diag(const Tensor& x, int64_t offset) {
  const OpScope scope("diag", {x});
  if (x.ndim() == 2) return diagonal(x, offset).clone();
  if (x.ndim() != 1) {
    fail<ShapeError>("got shape ", x.shape(), "; it needs one axis or two. For more, use diagonal");
  }
  if (offset > INT64_MAX - x.numel() || offset < x.numel() - INT64_MAX) {
    fail<ShapeError>("offset ", offset, " overflows the matrix's size; use one nearer to 0");
  }
  const int64_t size = x.numel() + std::abs(offset);
  Tensor out = kernels::filled({size, size}, 0, x.dtype());
  // An addition's gradient needs no copy of the matrix, and adding to -0 changes no bit.
  const Tensor line = diagonal(out, offset);
  kernels::fill(line, std::complex(-0.0, -0.0));
  add_(line, x);
  return out;
}

Tensor cumsum(const Tensor& x, int64_t axis) {
  const OpScope scope("cumsum", {x});
  if (x.ndim() == 0) return cumsum(reshape_or_copy(x, {1}), axis);
  axis = checked_axis(axis, x.shape());
  Tensor out = kernels::running_sum(x, axis);
  record<CumsumNode>(out, {x}, axis);
  return out;
}

Tensor cumsum(const Tensor& x) {
  const OpScope scope("cumsum", {x});
  return cumsum(reshape_or_copy(x, {x.numel()}), 0);
}

Tensor cumprod(const Tensor& x, int64_t axis) {
  const OpScope scope("cumprod", {x});
  if (x.ndim() == 0) return cumprod(reshape_or_copy(x, {1}), axis);
  axis = checked_axis(axis, x.shape());
  Tensor out = kernels::running_product(x, axis);
  if (auto* node = record<CumprodNode>(out, {x}, axis)) {
    node->saved.x.save(x);
    const auto [least, most, or_zero] = kernels::moderate(x.dtype(), 3);
    node->has_moderate_products =
        kernels::is_within(is_complex(x.dtype()) ? abs(out.detach()) : out, {least, most, false});
  }
  return out;
}

Tensor cumprod(const Tensor& x) {
  const OpScope scope("cumprod", {x});
  return cumprod(reshape_or_copy(x, {x.numel()}), 0);
}

}  // namespace tapegrad
