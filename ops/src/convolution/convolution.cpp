#include "ops/src/convolution/kernels/convolution.h"

#include <tapegrad/convolution.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <complex>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/convolution/kernels/max_pool.h"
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

Tensor convolve_complex(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const Conv2dOptions& options) {
  const auto by_real_weights = [&](const Tensor& part) {
    const Tensor of_real = convolve_real(real(x), part, {}, options);
    return of_real + convolve_real(imag(x), part, {}, options) * std::complex<double>(0, 1);
  };
  Tensor out = by_real_weights(real(weight));
  out = out + by_real_weights(imag(weight)) * std::complex<double>(0, 1);
  return bias.defined() ? out + unsqueeze(bias, {1, 2}) : out;
}

/// The dtype in which the kernel compares x. Float32 goes with Int32 positions.
DType comparing_dtype(const Tensor& x, const Windows& windows) {
  if (!is_floating(checked_real(x.dtype()))) return DType::Int64;
  return kernels::area(windows.padded()) > INT32_MAX ? DType::Float64 : compute_dtype(x.dtype());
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
  const Tensor wide = x.to(comparing_dtype(x, windows));
  const Tensor out = allocate(kernels::with_plane(x.shape(), windows.output()), wide.dtype());
  const DType index_dtype = wide.dtype() == DType::Float32 ? DType::Int32 : DType::Int64;
  const Tensor positions = is_recorded({wide}) ? allocate(out.shape(), index_dtype) : Tensor();
  if (out.numel() > 0) kernels::max_pool(out, positions, kernels::as_contiguous(wide), windows);
  if (auto* node = record<MaxPoolNode>(out, {wide})) node->saved.positions.save(positions);
  return out.to(x.dtype());
}

Tensor apply_avg_pool(const Tensor& x, const kernels::AvgPool& pool) {
  const OpScope scope("avg_pool2d", {x});
  Tensor out = allocate(kernels::with_plane(x.shape(), pool.windows.output()), x.dtype());
  kernels::average_pool(out, kernels::as_contiguous(x), pool);
  record<AvgPoolNode>(out, {x}, pool);
  return out;
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  const OpScope scope("avg_pool2d", {x});
  const Windows windows = checked_pooling(x, kernel_size, options.stride, options.padding);
  const DType dtype = float_if_integral(x.dtype());
  return apply_avg_pool(to_compute_dtype(x, dtype), {windows, options.count_include_pad}).to(dtype);
}

}  // namespace tapegrad
