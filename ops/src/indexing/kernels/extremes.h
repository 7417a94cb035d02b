#pragma once

#include <tapegrad/indexing.h>

#include "tensor/src/indexing/offsets.h"

namespace tapegrad::kernels {

/// Like `add_in_order`, with Amin or Amax for the sum. NaN propagates. x is floating.
void put_extremes(const Tensor& x, const Offsets& offsets, const Tensor& values, Reduce reduce);

}  // namespace tapegrad::kernels
