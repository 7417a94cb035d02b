#include "ops/src/convolution/kernels/pooling.h"

#include <tapegrad/convolution.h>
#include <tapegrad/reductions.h>

#include "ops/src/common/operands.h"
#include "ops/src/convolution/nodes.h"
#include "ops/src/convolution/window_checks.h"

namespace tapegrad {
namespace {

/// How far a last window that starts within x runs over the padding.
int64_t ceil_overhang(const kernels::Windows& w, int64_t Size2d::*axis) {
  const int64_t stride = w.stride.*axis;
  const int64_t last_start = w.padded().*axis - (w.kernel.*axis - 1) * w.dilation.*axis - 1;
  const int64_t rounded = ceil_div(last_start, stride) * stride;
  return rounded >= 0 && rounded < w.input.*axis + w.padding.*axis ? rounded - last_start : 0;
}

kernels::Windows checked_pooling(const Tensor& x, int64_t axes, Size2d kernel,
                                 const MaxPool2dOptions& o) {
  check_planes(x, axes);
  check_sizes("kernel_size", kernel, axes, 1);
  if (o.padding.height > kernel.height / 2 || o.padding.width > kernel.width / 2) {
    fail<ValueError>("padding is ", listed_sizes(o.padding, axes),
                     "; it must be at most half of kernel_size ", listed_sizes(kernel, axes));
  }
  kernels::Windows w{kernels::plane_of(x.shape(), axes),
                     kernel,
                     o.stride.value_or(kernel),
                     o.padding,
                     o.dilation,
                     axes};
  check_steps(w.stride, w.padding, w.dilation, axes);
  if (o.ceil_mode)
    w.overhang = {ceil_overhang(w, &Size2d::height), ceil_overhang(w, &Size2d::width)};
  check_fit(x.shape(), w);
  for (const auto axis : {&Size2d::height, &Size2d::width}) {
    if (kernel.*axis == 1) w.dilation.*axis = 1;
    // A window can step over all of x only if it is the only one.
    if (w.first_pixel(axis, 0) >= w.input.*axis) {
      fail<ShapeError>("with dilation ", listed_sizes(w.dilation, axes),
                       ", a window misses x of shape ", x.shape(),
                       " and holds only padding; use a smaller dilation");
    }
  }
  return w;
}

Tensor max_pool(const char* op, int64_t axes, const Tensor& x, Size2d kernel,
                const MaxPool2dOptions& options) {
  const OpScope scope(op, {x});
  const kernels::Windows windows = checked_pooling(x, axes, kernel, options);
  checked_real(x.dtype());
  const kernels::MaxPooled out = kernels::max_pool(x, windows, is_recorded({x}));
  if (auto* node = record<MaxPoolNode>(out.values, {x}, windows)) {
    node->saved.positions.save(out.positions);
  }
  return out.values;
}

Tensor mean_of_planes(const Tensor& x, int64_t axes) {
  return mean(x, axes == 2 ? Axes{-2, -1} : Axes{-1}, true);
}

Tensor avg_pool(const char* op, int64_t axes, const Tensor& x, Size2d kernel,
                const AvgPool2dOptions& o) {
  const OpScope scope(op, {x});
  const kernels::Windows windows =
      checked_pooling(x, axes, kernel, {o.stride, o.padding, 1, o.ceil_mode});
  if (kernel == windows.input && o.padding == Size2d(0)) return mean_of_planes(x, axes);
  return apply_avg_pool(x.to(float_if_integral(x.dtype())), {windows, o.count_include_pad});
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPool2dOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options);
}

Tensor max_pool1d(const Tensor& x, int64_t kernel_size, const MaxPool1dOptions& options) {
  return max_pool("max_pool1d", 1, x, {1, kernel_size},
                  {Size2d(1, options.stride.value_or(kernel_size)),
                   {0, options.padding},
                   {1, options.dilation},
                   options.ceil_mode});
}

Tensor apply_avg_pool(const Tensor& x, const kernels::AvgPool& pool) {
  const OpScope scope("avg_pool2d", {x});
  Tensor out = kernels::average_pool(x, pool);
  record<AvgPoolNode>(out, {x}, pool);
  return out;
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  return avg_pool("avg_pool2d", 2, x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, int64_t kernel_size, const AvgPool1dOptions& options) {
  return avg_pool("avg_pool1d", 1, x, {1, kernel_size},
                  {Size2d(1, options.stride.value_or(kernel_size)),
                   {0, options.padding},
                   options.count_include_pad,
                   options.ceil_mode});
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size) {
  const OpScope scope("adaptive_avg_pool2d", {x});
  check_planes(x, 2);
  check_sizes("output_size", output_size, 2, 0);
  if (output_size == Size2d(1)) return mean_of_planes(x, 2);
  const Tensor floating = x.to(float_if_integral(x.dtype()));
  const Size2d input = kernels::plane_of(x.shape(), 2);
  if (output_size == input) return floating.clone();
  return apply_avg_pool(floating, {{input, 1, 1, 0}, false, output_size});
}

}  // namespace tapegrad
