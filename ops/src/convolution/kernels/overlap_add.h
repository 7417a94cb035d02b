#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/windows.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {

/// Along one axis: the windows in which a tap lies in the image, and where it does in window 0.
struct TapReach {
  int64_t first;
  int64_t last;
  int64_t start;
};

PoolVector<TapReach> tap_reaches(const Windows& w, int64_t Size2d::*axis);

/// Sets each plane of `out` [N, C, ...] to its bias, if defined, plus what the taps of each window
/// put there. `taps` is [N, C, taps, windows]. All are contiguous, and Float32 or Float64.
void overlap_add(const Tensor& out, const Tensor& taps, const Tensor& bias, const Windows& windows);

}  // namespace tapegrad::kernels
