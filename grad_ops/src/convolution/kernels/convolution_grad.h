#pragma once

#include <tapegrad/convolution.h>

// The gradients of kernels::convolve: see Note [Convolution as a product].
namespace tapegrad::kernels {

Tensor conv2d_input_grad(const Tensor& grad, const Tensor& weight, const Shape& x_shape,
                         const Conv2dOptions& options);

Tensor conv2d_weight_grad(const Tensor& grad, const Tensor& x, const Shape& weight_shape,
                          const Conv2dOptions& options);

}  // namespace tapegrad::kernels
