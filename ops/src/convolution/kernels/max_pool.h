#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/windows.h"

// The tensors are contiguous stacks of planes.
namespace tapegrad::kernels {

/// Writes the largest of each window and, if `positions` is defined, its position in its plane. x
/// is Float32 with Int32 positions, or Float64 or Int64 with Int64 positions.
void max_pool(const Tensor& out, const Tensor& positions, const Tensor& x, const Windows& windows);

}  // namespace tapegrad::kernels
