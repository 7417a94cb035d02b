#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// `positions` are those that `max_pool` found.
Tensor max_pool_grad(const Tensor& grad, const Tensor& positions, const Shape& x_shape);

}  // namespace tapegrad::kernels
