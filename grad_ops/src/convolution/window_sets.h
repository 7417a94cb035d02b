#pragma once

#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "ops/src/convolution/kernels/windows.h"

// Dependency sets through a sliding window, for any axes before the plane's.
namespace tapegrad {

/// For each window, the union of the pixels in it.
Tensor unite_windows(PatternStep& step, const Tensor& ids, const kernels::Windows& windows);

/// For each pixel, the union of the windows that it is in.
Tensor spread_windows(PatternStep& step, const Tensor& ids, const kernels::Windows& windows);

/// For each of `parts` equal parts of an axis, the union of the pixels that it touches.
Tensor unite_adaptive(PatternStep& step, const Tensor& ids, int64_t axis, int64_t parts);

}  // namespace tapegrad
