#include <tapegrad/convolution.h>
#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include <cmath>

#include "ops/src/common/operands.h"
#include "ops/src/convolution/nodes.h"

namespace tapegrad {
namespace {

/// How one axis changes.
struct Resize {
  /// Counted from the end.
  int64_t axis;
  int64_t source;
  int64_t result;
  /// A scale factor's inverse, which is not the ratio of the sizes if the result's was rounded.
  double step;
};

void check_interpolation(const Tensor& x, const InterpolateOptions& o) {
  if (o.mode < InterpolateMode::Nearest || o.mode > InterpolateMode::Bilinear) {
    fail<ValueError>("mode is ", static_cast<int>(o.mode), "; pass Nearest, Linear or Bilinear");
  }
  const int64_t axes = x.ndim() - 2;
  const bool is_nearest = o.mode == InterpolateMode::Nearest;
  const bool is_linear = o.mode == InterpolateMode::Linear;
  if ((is_nearest ? axes < 1 || axes > 3 : axes != (is_linear ? 1 : 2)) ||
      subshape(x.shape(), 2, x.ndim()).numel() == 0) {
    fail<ShapeError>("x has shape ", x.shape(), "; ",
                     is_nearest  ? "nearest needs [N, C, L], [N, C, H, W] or [N, C, D, H, W]"
                     : is_linear ? "linear needs [N, C, L]"
                                 : "bilinear needs [N, C, H, W]",
                     ", with the sizes after C above 0");
  }
  if (is_nearest && o.align_corners) {
    fail<ValueError>(
        "align_corners has no meaning for nearest; leave it out, or use linear or bilinear");
  }
  const bool is_sized = !o.size.values.empty();
  if (is_sized != o.scale_factor.values.empty()) {
    fail<ValueError>(is_sized ? "got both size and" : "got neither size nor",
                     " scale_factor; pass one of them");
  }
  const int64_t count = std::ssize(o.size.values) + std::ssize(o.scale_factor.values);
  if (count != 1 && count != axes) {
    fail<ShapeError>(is_sized ? "size" : "scale_factor", " has ", count,
                     " numbers; for x of shape ", x.shape(),
                     " pass one, or one for each axis after the first two");
  }
}

Resize checked_resize(const Tensor& x, int64_t axis, const InterpolateOptions& o) {
  const auto of_axis = [&](const auto& values) {
    return values.size() == 1 ? values[0] : values.end()[axis];
  };
  const auto source = static_cast<double>(x.size(axis));
  if (!o.size.values.empty()) {
    const int64_t size = of_axis(o.size.values);
    if (size < 1 || size > INT32_MAX)
      fail<ValueError>("size is ", size, "; it must be from 1 to ", INT32_MAX);
    return {axis, x.size(axis), size, source / static_cast<double>(size)};
  }
  const double factor = of_axis(o.scale_factor.values);
  const double size = std::floor(source * factor);
  if (!(size >= 1 && size <= INT32_MAX)) {
    fail<ValueError>("scale_factor is ", factor, " for an axis of size ", x.size(axis),
                     "; it must give a size from 1 to ", INT32_MAX);
  }
  return {axis, x.size(axis), static_cast<int64_t>(size), 1 / factor};
}

/// The element that each one of the result repeats. At a tie the rounding decides, so this rounds
/// as PyTorch does: in Float32, for as long as that can count the elements.
Tensor nearest_index(const Resize& r) {
  Tensor index = allocate({r.result}, DType::Int64);
  const auto list = [&, at = elements<int64_t>(index)]<class T>(T step) {
    for (int64_t i = 0; i < r.result; ++i)
      at[i] = std::min(static_cast<int64_t>(static_cast<T>(i) * step), r.source - 1);
  };
  std::max(r.source, r.result) <= (1 << 24) ? list(static_cast<float>(r.step)) : list(r.step);
  return index;
}

Tensor resize_nearest(const Tensor& x, Resize r) {
  // In images, PyTorch ignores the excess of a factor that only keeps or doubles the size.
  if (x.ndim() == 4 && r.result == r.source) r.step = 1;
  if (x.ndim() == 4 && r.result == 2 * r.source) r.step = 0.5;
  return r.step == 1 ? x : index_select(x, nearest_index(r), r.axis);
}

Tensor resize_linear(const Tensor& x, const Resize& r, bool align_corners) {
  if (r.result == r.source) return x;
  if (!align_corners) return apply_resampling(x, {r.axis, r.source, r.result, r.step, 0.5});
  const auto gaps = static_cast<double>(std::max<int64_t>(r.result - 1, 1));
  return apply_resampling(
      x, {r.axis, r.source, r.result, static_cast<double>(r.source - 1) / gaps, 0});
}

}  // namespace

Tensor apply_resampling(const Tensor& x, const kernels::Resampling& resampling) {
  const OpScope scope("interpolate", {x});
  Tensor out = kernels::resample(x, resampling);
  record<ResamplingNode>(out, {x}, resampling);
  return out;
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const OpScope scope("interpolate", {x});
  check_interpolation(x, options);
  // One axis at a time. The last is the slowest to resize, so it gets the fewest rows.
  Shape shape = x.shape();
  PoolVector<Resize> resizes;
  for (int64_t axis = -1; axis >= 2 - x.ndim(); --axis) {
    const Resize resize = checked_resize(x, axis, options);
    shape[axis] = resize.result;
    resizes.insert(resize.result < resize.source ? resizes.begin() : resizes.end(), resize);
  }
  const bool is_nearest = options.mode == InterpolateMode::Nearest;
  const DType dtype = is_nearest ? x.dtype() : float_if_integral(x.dtype());
  if (shape.numel() == 0) return reshape(x.to(dtype), shape).clone();
  Tensor out = is_nearest ? x : to_compute_dtype(x, dtype);
  for (const Resize& resize : resizes) {
    out = is_nearest ? resize_nearest(out, resize)
                     : resize_linear(out, resize, options.align_corners);
  }
  return is_same_tensor(out, x) ? x.clone() : out.to(dtype);
}

}  // namespace tapegrad
