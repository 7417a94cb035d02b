#include "ops/src/convolution/kernels/convolution.h"

#include <tapegrad/arrays.h>
#include <tapegrad/convolution.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <complex>

#include "ops/src/common/operands.h"
#include "ops/src/convolution/nodes.h"
#include "ops/src/convolution/window_checks.h"

namespace tapegrad {
namespace {

void check_filters(const Tensor& weight, int64_t groups, int64_t axes, const char* channels) {
  if (weight.ndim() != axes + 2 || weight.size(2) == 0 || weight.size(-1) == 0) {
    fail<ShapeError>("weight has shape ", weight.shape(), "; it needs [", channels,
                     axes == 2 ? ", height, width], with height and" : ", width], with",
                     " width above 0");
  }
  check_sizes("the size of weight's window", kernels::plane_of(weight.shape(), axes), axes, 1);
  if (groups < 1) fail<ValueError>("groups is ", groups, "; pass 1 or more");
}

[[noreturn]] void fail_channels(const Tensor& x, const Tensor& weight, int64_t groups,
                                const char* needed) {
  fail<ShapeError>("got x of shape ", x.shape(), ", weight of shape ", weight.shape(),
                   " and groups ", groups, "; x needs ", needed,
                   " channels, and groups must divide weight.size(0)");
}

/// Makes two of each element along `axis`: a's and then b's.
Tensor in_turn(const Tensor& a, const Tensor& b, int64_t axis) {
  Shape shape = a.shape();
  shape[axis] *= 2;
  return reshape(stack({a, b}, axis + 1), shape);
}

/// One real convolution, with a channel for each part of a complex one.
Tensor convolve_complex(kernels::Direction direction, const Shape& shape, const Tensor& x,
                        const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  const Tensor re = real(weight);
  const Tensor im = imag(weight);
  const int64_t in = direction == kernels::Direction::Forward ? 1 : 0;
  const Shape paired = with_axis_inserted(shape, 2, 2);
  Shape doubled = shape;
  doubled[1] = Shape{shape[1], 2}.numel();
  const Tensor out =
      apply_convolution(direction, doubled, in_turn(real(x), imag(x), 1),
                        in_turn(in_turn(re, -im, in), in_turn(im, re, in), 1 - in),
                        bias.defined() ? in_turn(real(bias), imag(bias), 0) : bias, options);
  const std::vector<Tensor> parts = unbind(reshape(out, paired), 2);
  return parts[0] + parts[1] * std::complex<double>(0, 1);
}

/// For any dtypes, with or without a batch. The shapes are checked, and `shape` is the result's.
Tensor convolve_any(kernels::Direction direction, const Shape& shape, const Tensor& x,
                    const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  const DType dtype = promoted_dtype({x, weight, if_defined(bias)});
  if (!is_differentiable(dtype)) {
    fail<DTypeError>("got ", dtype, "; it needs floating or complex numbers, so convert with to()");
  }
  if (x.ndim() < weight.ndim()) {
    return squeeze(
               convolve_any(direction, Shape{1} + shape, unsqueeze(x, 0), weight, bias, options), 0)
        .clone();
  }
  if (x.dtype() == dtype && weight.dtype() == dtype && is_floating(dtype)) {
    return apply_convolution(direction, shape, x, weight, bias, options);
  }
  const auto convolve = is_complex(dtype) ? convolve_complex : apply_convolution;
  return convolve(direction, shape, to_compute_dtype(x, dtype), to_compute_dtype(weight, dtype),
                  to_compute_dtype(bias, dtype), options)
      .to(dtype);
}

Tensor convolution(const char* op, int64_t axes, const Tensor& x, const Tensor& weight,
                   const Tensor& bias, const Conv2dOptions& o) {
  const OpScope scope(op, {x, weight, if_defined(bias)});
  check_planes(x, axes);
  check_filters(weight, o.groups, axes, "out, C / groups");
  const int64_t channels = x.size(-1 - axes);
  if (channels % o.groups != 0 || channels / o.groups != weight.size(1) ||
      weight.size(0) % o.groups != 0) {
    fail_channels(x, weight, o.groups, "groups times weight.size(1)");
  }
  check_shape_if_defined("bias", bias, {weight.size(0)});
  check_steps(o.stride, o.padding, o.dilation, axes);
  check_same_padding(o, axes);
  const kernels::Windows windows = kernels::windows_of(x.shape(), weight.shape(), o);
  check_fit(x.shape(), windows);
  Shape shape = kernels::with_plane(x.shape(), windows.output(), axes);
  shape[-1 - axes] = weight.size(0);
  return convolve_any(kernels::Direction::Forward, shape, x, weight, bias, o);
}

/// The size of the images that a convolution makes into x's.
Size2d transposed_plane(const Tensor& x, const Tensor& weight, int64_t axes,
                        const ConvTranspose2dOptions& o) {
  const Size2d windows = kernels::plane_of(x.shape(), axes);
  const Size2d kernel = kernels::plane_of(weight.shape(), axes);
  Size2d plane = 0;
  for (const auto axis : {&Size2d::height, &Size2d::width}) {
    const bool is_huge = windows.*axis > INT64_MAX / 4 / o.stride.*axis;
    if (!is_huge) {
      plane.*axis = (windows.*axis - 1) * o.stride.*axis + (kernel.*axis - 1) * o.dilation.*axis +
                    1 + o.output_padding.*axis - 2 * o.padding.*axis;
    }
    if (plane.*axis < 1) {
      fail<ShapeError>("x of shape ", x.shape(), " with a window of ", listed_sizes(kernel, axes),
                       ", stride ", listed_sizes(o.stride, axes), " and padding ",
                       listed_sizes(o.padding, axes),
                       is_huge ? " gives too large a result; use a smaller stride"
                               : " leaves no result; pad less");
    }
  }
  return plane;
}

Tensor transposed_convolution(const char* op, int64_t axes, const Tensor& x, const Tensor& weight,
                              const Tensor& bias, const ConvTranspose2dOptions& o) {
  const OpScope scope(op, {x, weight, if_defined(bias)});
  check_planes(x, axes);
  check_filters(weight, o.groups, axes, "C, out / groups");
  if (x.size(-1 - axes) != weight.size(0) || weight.size(0) % o.groups != 0) {
    fail_channels(x, weight, o.groups, "weight.size(0)");
  }
  const int64_t channels = Shape{weight.size(1), o.groups}.numel();
  check_shape_if_defined("bias", bias, {channels});
  check_steps(o.stride, o.padding, o.dilation, axes);
  check_output_padding(o, axes);
  Shape shape = kernels::with_plane(x.shape(), transposed_plane(x, weight, axes, o), axes);
  shape[-1 - axes] = channels;
  const Conv2dOptions options{o.stride, o.padding, o.dilation, o.groups};
  check_fit(shape, kernels::windows_of(shape, weight.shape(), options));
  // An output padding of a stride or more makes room for further windows, which add nothing.
  const Size2d further{o.output_padding.height / o.stride.height,
                       o.output_padding.width / o.stride.width};
  if (further == Size2d(0))
    return convolve_any(kernels::Direction::Transposed, shape, x, weight, bias, options);
  std::vector<PadWidth> widths(static_cast<size_t>(x.ndim() - axes));
  for (const int64_t count : listed_sizes(further, axes)) widths.push_back({0, count});
  return convolve_any(kernels::Direction::Transposed, shape, pad(x, widths), weight, bias, options);
}

}  // namespace

Tensor apply_convolution(kernels::Direction direction, const Shape& shape, const Tensor& x,
                         const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  Tensor out = kernels::convolve(direction, shape, x, weight, bias, options);
  if (auto* node =
          record<ConvolutionNode>(out, {x, weight, if_defined(bias)}, direction, options)) {
    node->save_factors(x, weight);
  }
  return out;
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  return convolution("conv2d", 2, x, weight, bias, options);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options) {
  return convolution("conv1d", 1, x, weight, bias, on_one_row(options));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  return transposed_convolution("conv_transpose2d", 2, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dOptions& options) {
  return transposed_convolution("conv_transpose1d", 1, x, weight, bias, on_one_row(options));
}

}  // namespace tapegrad
