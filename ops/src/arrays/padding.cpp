#include "ops/src/arrays/padding.h"

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "ops/src/arrays/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Below this many bytes in a row of the input, filling the whole result is quicker than its edges.
constexpr int64_t kShortestFramedRow = 128;

void fill_padding(const Tensor& out, const Tensor& x, const Padding& padding, const Scalar& value) {
  const Layout& whole = layout_of(out);
  const bool is_constant = padding.mode == PadMode::Constant;
  int64_t row = element_size(x.dtype());
  for (int64_t axis = x.ndim() - 1; axis >= 0; --axis) {
    row *= x.size(axis);
    if (x.size(axis) != out.size(axis)) break;
  }
  const bool fills_all = is_constant && (row < kShortestFramedRow || x.numel() < 4096);
  if (fills_all) kernels::fill(out, value);
  kernels::copy(alias(out, padding.interior(whole)), x);
  if (fills_all || out.numel() == 0) return;
  for (const Border& border : padding.borders(out.shape())) {
    const Tensor place = alias(out, padding.place_of(border, whole));
    is_constant ? kernels::fill(place, value)
                : kernels::copy(place, alias(out, padding.source_of(border, whole)));
  }
}

}  // namespace

Layout Padding::filled_before(Layout whole, int64_t axes) const {
  for (int64_t axis = 0; axis < axes; ++axis) {
    whole = narrowed(std::move(whole), axis, starts[axis], sizes[axis]);
  }
  return whole;
}

Layout Padding::place_of(const Border& border, const Layout& whole) const {
  return narrowed(filled_before(whole, border.axis), border.axis, border.first, border.length);
}

Layout Padding::source_of(const Border& border, const Layout& whole) const {
  return narrowed(filled_before(whole, border.axis), border.axis, border.first_source,
                  border.source_step == 0 ? 1 : border.length, border.source_step);
}

PoolVector<Border> Padding::borders(const Shape& padded) const {
  PoolVector<Border> list;
  for (int64_t axis = sizes.ndim() - 1; axis >= 0; --axis) {
    const int64_t size = sizes[axis];
    const int64_t begin = starts[axis];
    const int64_t end = begin + size;
    const bool repeats_edge = size == 1 || mode == PadMode::Edge || mode == PadMode::Constant;
    const int64_t step = repeats_edge ? 0 : mode == PadMode::Wrap ? 1 : -1;
    // Padding that is wider than the input copies all that has been filled on its side, and so
    // doubles it each time.
    const auto next_length = [&](int64_t filled, int64_t left) {
      return repeats_edge ? left : std::min(left, step == 1 ? filled : filled - 1);
    };
    for (int64_t low = begin; low > 0; low -= list.back().length) {
      const int64_t length = next_length(end - low, low);
      const int64_t source = step == 0 ? low : step == 1 ? end - length : low + length;
      list.push_back({axis, length, low - length, source, step});
    }
    for (int64_t high = end; high < padded[axis]; high += list.back().length) {
      const int64_t source = step == 0 ? high - 1 : step == 1 ? begin : high - 2;
      list.push_back({axis, next_length(high - begin, padded[axis] - high), high, source, step});
    }
  }
  return list;
}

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
  if (options.mode == PadMode::Constant) check_fits(options.value, x.dtype());
  for (int64_t axis = x.ndim() - 1; axis >= 0 && options.mode != PadMode::Constant; --axis) {
    if (x.size(axis) == 0 && shape[axis] > 0) {
      fail<ShapeError>("axis ", axis, " of shape ", x.shape(),
                       " has no elements to pad with; use PadMode::Constant");
    }
  }
  Tensor out = allocate(shape, x.dtype());
  Padding padding{std::move(starts), x.shape(), options.mode};
  fill_padding(out, x, padding, options.value);
  record<PadNode>(out, {x}, std::move(padding));
  return out;
}

}  // namespace tapegrad
