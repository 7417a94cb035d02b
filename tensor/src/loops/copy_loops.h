// Internal interface, open to ops/.
#pragma once

#include "tensor/src/loops/strided_loop.h"

// The inner loops of `copy`, for kernels that pass elements through buffers of their own.
namespace tapegrad::kernels {

/// Copies a tile's second operand to its first.
using Mover = void (*)(const Tile& tile);
Mover mover_for(DType dtype);

/// Converts elements that lie side by side.
using Converter = void (*)(std::byte* to, const std::byte* from, int64_t count);
Converter converter_for(DType to, DType from);

}  // namespace tapegrad::kernels
