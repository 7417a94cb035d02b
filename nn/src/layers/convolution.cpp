#include <tapegrad/nn/convolution.h>

#include "nn/src/checks.h"
#include "nn/src/layers/default_init.h"
#include "ops/src/convolution/window_checks.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::nn {
namespace {

tapegrad::Conv1dOptions of_op(const Conv1dOptions& o) {
  return {o.stride, o.padding, o.dilation, o.groups, o.same_padding};
}
tapegrad::Conv2dOptions of_op(const Conv2dOptions& o) {
  return {o.stride, o.padding, o.dilation, o.groups, o.same_padding};
}
tapegrad::ConvTranspose1dOptions of_op(const ConvTranspose1dOptions& o) {
  return {o.stride, o.padding, o.output_padding, o.groups, o.dilation};
}
tapegrad::ConvTranspose2dOptions of_op(const ConvTranspose2dOptions& o) {
  return {o.stride, o.padding, o.output_padding, o.groups, o.dilation};
}

void check_both(const char* name, Size2d size, int64_t least) {
  check_size(name, size.height, least);
  check_size(name, size.width, least);
}

int64_t fan_of_filters(const Shape& shape) { return subshape(shape, 1, shape.ndim()).numel(); }

/// `options` are those of the op on images.
template <class Options>
Tensor initial_filters(const char* layer, int64_t axes, int64_t in_channels, int64_t out_channels,
                       Size2d kernel_size, const Options& options) {
  const OpScope scope(layer);
  check_size("in_channels", in_channels);
  check_size("out_channels", out_channels);
  check_both("kernel_size", kernel_size, 1);
  check_both("stride", options.stride, 1);
  check_both("padding", options.padding, 0);
  check_both("dilation", options.dilation, 1);
  const int64_t groups = check_size("groups", options.groups, 1);
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    fail<ShapeError>("groups is ", groups, "; it needs to divide both ", in_channels, " and ",
                     out_channels, " channels");
  }
  if constexpr (requires { options.output_padding; }) {
    check_output_padding(options, axes);
    std::swap(in_channels, out_channels);
  } else {
    check_same_padding(options, axes);
  }
  const Shape shape = Shape{out_channels, in_channels / groups} + listed_sizes(kernel_size, axes);
  return default_init(shape, fan_of_filters(shape));
}

Tensor initial_bias(const Tensor& weight, int64_t channels, bool is_wanted) {
  return is_wanted ? default_init({channels}, fan_of_filters(weight.shape())) : Tensor();
}

}  // namespace

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
               const Conv1dOptions& options)
    : weight(register_parameter(
          "weight", initial_filters("Conv1d", 1, in_channels, out_channels, {1, kernel_size},
                                    on_one_row(of_op(options))))),
      bias(register_parameter("bias", initial_bias(weight, out_channels, options.bias))),
      options_(options) {}

Tensor Conv1d::forward(const Tensor& x) { return conv1d(x, weight, bias, of_op(options_)); }

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
               const Conv2dOptions& options)
    : weight(register_parameter("weight", initial_filters("Conv2d", 2, in_channels, out_channels,
                                                          kernel_size, of_op(options)))),
      bias(register_parameter("bias", initial_bias(weight, out_channels, options.bias))),
      options_(options) {}

Tensor Conv2d::forward(const Tensor& x) { return conv2d(x, weight, bias, of_op(options_)); }

ConvTranspose1d::ConvTranspose1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
                                 const ConvTranspose1dOptions& options)
    : weight(register_parameter("weight",
                                initial_filters("ConvTranspose1d", 1, in_channels, out_channels,
                                                {1, kernel_size}, on_one_row(of_op(options))))),
      bias(register_parameter("bias", initial_bias(weight, out_channels, options.bias))),
      options_(options) {}

Tensor ConvTranspose1d::forward(const Tensor& x) {
  return conv_transpose1d(x, weight, bias, of_op(options_));
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                                 const ConvTranspose2dOptions& options)
    : weight(
          register_parameter("weight", initial_filters("ConvTranspose2d", 2, in_channels,
                                                       out_channels, kernel_size, of_op(options)))),
      bias(register_parameter("bias", initial_bias(weight, out_channels, options.bias))),
      options_(options) {}

Tensor ConvTranspose2d::forward(const Tensor& x) {
  return conv_transpose2d(x, weight, bias, of_op(options_));
}

Tensor MaxPool1d::forward(const Tensor& x) { return max_pool1d(x, kernel_size_, options_); }

Tensor MaxPool2d::forward(const Tensor& x) { return max_pool2d(x, kernel_size_, options_); }

Tensor AvgPool1d::forward(const Tensor& x) { return avg_pool1d(x, kernel_size_, options_); }

Tensor AvgPool2d::forward(const Tensor& x) { return avg_pool2d(x, kernel_size_, options_); }

Tensor AdaptiveAvgPool2d::forward(const Tensor& x) { return adaptive_avg_pool2d(x, output_size_); }

Tensor Upsample::forward(const Tensor& x) { return interpolate(x, options_); }

}  // namespace tapegrad::nn
