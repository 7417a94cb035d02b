#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/windows.h"

namespace tapegrad::kernels {

/// Sets each plane of `out` [N, C, ...] to its bias, if defined, plus what the taps of each window
/// put there. `taps` is [N, C, taps, windows]. All are contiguous, and Float32 or Float64.
void overlap_add(const Tensor& out, const Tensor& taps, const Tensor& bias, const Windows& windows);

}  // namespace tapegrad::kernels
