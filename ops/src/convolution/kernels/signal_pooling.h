#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/pooling.h"

// Pooling along each signal by itself, for when the signals are long or too few to fill vectors.
// The tensors are contiguous and not empty, and their numbers are Float32 or Float64.
namespace tapegrad::kernels {

void max_pool_signals(const MaxPooled& out, const Tensor& x, const Windows& windows);
void average_signals(const Tensor& out, const Tensor& x, const AvgPool& pool);
void average_signals_transposed(const Tensor& out, const Tensor& grad, const AvgPool& pool);

}  // namespace tapegrad::kernels
