#pragma once

#include <tapegrad/indexing.h>

#include "tensor/src/indexing/offsets.h"

namespace tapegrad::kernels {

/// Like `scatter_add`, with Amin or Amax for the sum. NaN propagates. x is floating, and the
/// positions are Int32 and constant along the last axis, whose size is more than one.
void scatter_slice_extremes(const Tensor& x, Offsets offsets, const Tensor& values, Reduce reduce);

}  // namespace tapegrad::kernels
