#include <tapegrad/arrays.h>
#include <tapegrad/indexing.h>

#include <algorithm>
#include <cstring>

#include "autograd/src/tape/record.h"
#include "autograd/src/views/view.h"
#include "ops/src/arrays/kernels/cumsum.h"
#include "ops/src/arrays/nodes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

/// In [0, period), whatever the sign of `value`.
int64_t wrapped(int64_t value, int64_t period) {
  return period == 0 ? 0 : (value % period + period) % period;
}

/// Where along an axis of `size` the element at `position`, maybe outside it, is read from.
int64_t pad_source(int64_t position, int64_t size, PadMode mode) {
  if (mode == PadMode::Edge) return std::clamp<int64_t>(position, 0, size - 1);
  if (mode == PadMode::Wrap) return wrapped(position, size);
  const int64_t phase = wrapped(position, 2 * (size - 1));
  return std::min(phase, 2 * (size - 1) - phase);
}

Tensor pad_from_inside(const Tensor& x, const Shape& starts, const Shape& shape, PadMode mode) {
  if (shape == x.shape()) return x.clone();
  Tensor out = x;
  for (int64_t axis = x.ndim() - 1; axis >= 0; --axis) {
    if (shape[axis] == x.size(axis)) continue;
    if (x.size(axis) == 0) {
      fail<ShapeError>("axis ", axis, " of shape ", x.shape(),
                       " has no elements to pad with; use PadMode::Constant");
    }
    const Tensor sources = allocate({shape[axis]}, DType::Int64);
    for (int64_t i = 0; i < shape[axis]; ++i) {
      elements<int64_t>(sources)[i] = pad_source(i - starts[axis], x.size(axis), mode);
    }
    out = index_select(out, sources, axis);
  }
  return out;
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
  Tensor out = allocate(x.ndim() == 1 ? x.shape() + x.shape() : x.shape(), x.dtype());
  kernels::copy(out, x);
  const int64_t rows = out.size(-2);
  const int64_t columns = out.size(-1);
  const int64_t bytes = element_size(x.dtype());
  const int64_t first_cut = std::clamp(offset, -rows - 1, columns) + (lower ? 1 : 0);
  std::byte* data = bytes_of(out);
  split_work(columns > 0 ? out.numel() / columns : 0,
             5 + 0.02 * static_cast<double>(columns * bytes), [=](int64_t begin, int64_t end) {
               for (int64_t row = begin; row < end; ++row) {
                 const int64_t cut = std::clamp<int64_t>(first_cut + row % rows, 0, columns);
                 std::memset(data + (row * columns + (lower ? cut : 0)) * bytes, 0,
                             static_cast<size_t>((lower ? columns - cut : cut) * bytes));
               }
             });
  record<TriangleNode>(out, {x}, offset, lower);
  return out;
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<PadWidth>& widths, const PadOptions& options) {
  const OpScope scope("pad", {x});
  if (widths.size() != 1 && std::ssize(widths) != x.ndim()) {
    fail<ShapeError>("got ", widths.size(), " widths for shape ", x.shape(),
                     "; give one for each axis, or one for all");
  }
  if (options.mode < PadMode::Constant || options.mode > PadMode::Wrap) {
    fail<ValueError>(static_cast<int>(options.mode),
                     " is not a PadMode; use one of its enumerators");
  }
  Shape shape = x.shape();
  Shape starts;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    const PadWidth width = widths[widths.size() == 1 ? 0 : axis];
    if (width.before < 0 || width.after < 0) {
      fail<ShapeError>("axis ", axis, " has widths ", width.before, " and ", width.after,
                       "; use 0 or more, and a Slice to crop");
    }
    if (width.before > INT64_MAX - shape[axis] - width.after) {
      fail<ShapeError>("widths ", width.before, " and ", width.after,
                       " overflow; use smaller ones");
    }
    shape[axis] += width.before + width.after;
    starts.push_back(width.before);
  }
  if (options.mode != PadMode::Constant) return pad_from_inside(x, starts, shape, options.mode);
  check_fits(options.value, x.dtype());
  Tensor out = kernels::filled(shape, options.value, x.dtype());
  kernels::copy(alias(out, padded_interior(layout_of(out), starts, x.shape())), x);
  record<ConstantPadNode>(out, {x}, std::move(starts));
  return out;
}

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

}  // namespace tapegrad
