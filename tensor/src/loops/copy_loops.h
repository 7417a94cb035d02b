// Internal interface, open to ops/.
#pragma once

#include "tensor/src/loops/half_casts.h"
#include "tensor/src/loops/strided_loop.h"

// The inner loops of `copy`, for kernels that pass elements through buffers of their own.
namespace tapegrad::kernels {

/// Copies a tile's second operand to its first.
using CopyLoop = void (*)(const Tile& tile);
CopyLoop copy_loop_for(DType dtype);

CastLoop cast_loop_for(DType to, DType from);

}  // namespace tapegrad::kernels
