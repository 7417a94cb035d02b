#include "ops/src/convolution/kernels/convolution.h"

#include <tapegrad/arrays.h>
#include <tapegrad/convolution.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <complex>

#include "ops/src/common/operands.h"
#include "ops/src/convolution/kernels/pooling.h"
#include "ops/src/convolution/nodes.h"

namespace tapegrad {
namespace {

using kernels::Windows;

Shape listed(Size2d size) { return {size.height, size.width}; }

void check_range(const char* name, Size2d size, int64_t least) {
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > INT32_MAX) {
    fail<ValueError>(name, " is ", listed(size), "; each must be from ", least, " to ", INT32_MAX);
  }
}

void check_image(const Tensor& x) {
  if ((x.ndim() != 3 && x.ndim() != 4) || x.size(-1) == 0 || x.size(-2) == 0) {
    fail<ShapeError>("x has shape ", x.shape(),
                     "; it needs [N, C, H, W] or [C, H, W], with H and W above 0");
  }
}

void check_windows(const Tensor& x, const Windows& w) {
  check_range("stride", w.stride, 1);
  check_range("padding", w.padding, 0);
  check_range("dilation", w.dilation, 1);
  const Size2d padded = w.padded();
  // Throws if offsets into the padded images could overflow.
  static_cast<void>(kernels::with_plane(x.shape(), padded).numel());
  if (w.kernel.height - 1 > (padded.height - 1) / w.dilation.height ||
      w.kernel.width - 1 > (padded.width - 1) / w.dilation.width) {
    fail<ShapeError>("a window of ", listed(w.kernel), " with dilation ", listed(w.dilation),
                     " does not fit x of shape ", x.shape(), " with padding ", listed(w.padding),
                     "; pad more, or use a smaller window");
  }
}

Windows checked_pooling(const Tensor& x, Size2d kernel, std::optional<Size2d> stride,
                        Size2d padding) {
  check_image(x);
  check_range("kernel_size", kernel, 1);
  if (padding.height > kernel.height / 2 || padding.width > kernel.width / 2) {
    fail<ValueError>("padding is ", listed(padding), "; it must be at most half of kernel_size ",
                     listed(kernel));
  }
  const Windows windows{kernels::plane_of(x.shape()), kernel, stride.value_or(kernel), padding};
  check_windows(x, windows);
  return windows;
}

void check_convolution(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const Conv2dOptions& options) {
  check_image(x);
  if (weight.ndim() != 4 || weight.size(2) == 0 || weight.size(3) == 0) {
    fail<ShapeError>("weight has shape ", weight.shape(),
                     "; it needs [out, C / groups, height, width], with height and width above 0");
  }
  const int64_t groups = options.groups;
  if (groups < 1) fail<ValueError>("groups is ", groups, "; pass 1 or more");
  if (x.size(-3) % groups != 0 || x.size(-3) / groups != weight.size(1) ||
      weight.size(0) % groups != 0) {
    fail<ShapeError>(
        "got x of shape ", x.shape(), ", weight of shape ", weight.shape(), " and groups ", groups,
        "; x needs groups times weight.size(1) channels, and groups must divide weight.size(0)");
  }
  check_shape_if_defined("bias", bias, {weight.size(0)});
  check_windows(x, {kernels::plane_of(x.shape()), kernels::plane_of(weight.shape()), options.stride,
                    options.padding, options.dilation});
}

Tensor convolve_real(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const Conv2dOptions& options) {
  Tensor out = kernels::convolve(x, weight, bias, options);
  if (auto* node = record<Conv2dNode>(out, {x, weight, if_defined(bias)}, options)) {
    node->save_factors(x, weight);
  }
  return out;
}

/// Makes two of each element along `axis`: a's and then b's.
Tensor in_turn(const Tensor& a, const Tensor& b, int64_t axis) {
  Shape shape = a.shape();
  shape[axis] *= 2;
  return reshape(stack({a, b}, axis + 1), shape);
}

/// One real convolution, with a channel for each part of a complex one.
Tensor convolve_complex(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const Conv2dOptions& options) {
  const Tensor re = real(weight);
  const Tensor im = imag(weight);
  const Tensor out = convolve_real(
      in_turn(real(x), imag(x), 1), in_turn(in_turn(re, -im, 1), in_turn(im, re, 1), 0),
      bias.defined() ? in_turn(real(bias), imag(bias), 0) : bias, options);
  const std::vector<Tensor> parts =
      unbind(reshape(out, {out.size(0), weight.size(0), 2, out.size(2), out.size(3)}), 2);
  return parts[0] + parts[1] * std::complex<double>(0, 1);
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const OpScope scope("conv2d", {x, weight, if_defined(bias)});
  check_convolution(x, weight, bias, options);
  const DType dtype = promoted_dtype({x, weight, if_defined(bias)});
  if (!is_differentiable(dtype)) {
    fail<DTypeError>("got ", dtype, "; it needs floating or complex numbers, so convert with to()");
  }
  if (x.ndim() == 3) return squeeze(conv2d(unsqueeze(x, 0), weight, bias, options), 0).clone();
  if (x.dtype() == dtype && weight.dtype() == dtype && is_floating(dtype)) {
    return convolve_real(x, weight, bias, options);
  }
  const auto convolve = is_complex(dtype) ? convolve_complex : convolve_real;
  return convolve(to_compute_dtype(x, dtype), to_compute_dtype(weight, dtype),
                  to_compute_dtype(bias, dtype), options)
      .to(dtype);
}

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPool2dOptions& options) {
  const OpScope scope("max_pool2d", {x});
  const Windows windows = checked_pooling(x, kernel_size, options.stride, options.padding);
  checked_real(x.dtype());
  const kernels::MaxPooled out = kernels::max_pool(x, windows, is_recorded({x}));
  if (auto* node = record<MaxPoolNode>(out.values, {x}, windows)) {
    node->saved.positions.save(out.positions);
  }
  return out.values;
}

Tensor apply_avg_pool(const Tensor& x, const kernels::AvgPool& pool) {
  const OpScope scope("avg_pool2d", {x});
  Tensor out = kernels::average_pool(x, pool);
  record<AvgPoolNode>(out, {x}, pool);
  return out;
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  const OpScope scope("avg_pool2d", {x});
  const Windows windows = checked_pooling(x, kernel_size, options.stride, options.padding);
  if (kernel_size == windows.input && options.padding == Size2d(0)) return mean(x, {-2, -1}, true);
  return apply_avg_pool(x.to(float_if_integral(x.dtype())), {windows, options.count_include_pad});
}

}  // namespace tapegrad
