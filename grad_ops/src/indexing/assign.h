#pragma once

#include "autograd/src/views/region.h"

namespace tapegrad {

/// Splits the gradient of an overwrite. Returns the values' share, and clears the region in
/// `gradient`, which must be owned, so that what is left is the share of the old elements.
Tensor split_off_overwritten(const Tensor& gradient, const Region& region);

}  // namespace tapegrad
