#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/indexing/offsets.h"

namespace tapegrad::kernels {

/// The backward kernel of an overwrite: moves the elements at `offsets` out of x, leaving zeros. It
/// goes from the last to the first, so of several duplicates only the last gets anything.
Tensor take_and_clear(const Tensor& x, const Offsets& offsets);

}  // namespace tapegrad::kernels
