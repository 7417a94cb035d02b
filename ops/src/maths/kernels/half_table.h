#pragma once

#include "ops/src/maths/kernels/element_loop.h"

namespace tapegrad::kernels {

/// `map` for a costly function of one 16-bit float, which has only 65,536 results: it looks them
/// up. The first large call makes the table with the loop itself, so the bits are the same. False,
/// with nothing written, for any other call.
bool try_look_up(const ElementLoop& loop, const Tensor& out, Inputs inputs);

}  // namespace tapegrad::kernels
