// Internal interface, open to nn/.
#pragma once

#include <tapegrad/tensor.h>

// The losses of a real floating difference. `delta` is a positive 0-d tensor without a gradient.
namespace tapegrad {

/// `d^2 / 2` within delta of zero, and straight lines beyond.
Tensor huber(const Operand& d, const Operand& delta);

/// The same over delta. It divides first, so that no square overflows.
Tensor smooth_l1(const Operand& d, const Operand& delta);

}  // namespace tapegrad
