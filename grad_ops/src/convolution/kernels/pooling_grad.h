#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/windows.h"

namespace tapegrad::kernels {

/// `positions` are those that `max_pool` found.
Tensor max_pool_grad(const Tensor& grad, const Tensor& positions, const Windows& windows);

}  // namespace tapegrad::kernels
