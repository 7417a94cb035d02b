#pragma once

#include <tapegrad/convolution.h>

namespace tapegrad::kernels {

/// The gradient of `convolve` with respect to the weights.
Tensor conv2d_weight_grad(const Tensor& grad, const Tensor& x, const Shape& weight_shape,
                          const Conv2dOptions& options);

}  // namespace tapegrad::kernels
