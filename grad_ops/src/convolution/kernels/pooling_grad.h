#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/average_pool.h"

// The tensors are contiguous stacks of planes, and `out` is shaped like the pooled input.
namespace tapegrad::kernels {

/// `positions` are those that `max_pool` wrote.
void max_pool_grad(const Tensor& out, const Tensor& positions, const Tensor& grad);

void average_pool_grad(const Tensor& out, const Tensor& grad, const AvgPool& pool);

}  // namespace tapegrad::kernels
