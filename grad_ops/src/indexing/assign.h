#pragma once

#include "autograd/src/views/region.h"

namespace tapegrad {

/// Splits the gradient of an overwrite. Returns the gradient of the values, and zeroes the region
/// in `gradient`, which must be owned and is then the gradient of the old elements.
Tensor split_off_overwritten(const Tensor& gradient, const Region& region);

}  // namespace tapegrad
