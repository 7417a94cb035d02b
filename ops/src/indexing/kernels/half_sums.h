#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/indexing/kernels/indexed_loop.h"

// `scatter_add` for the 16-bit floats: see Note [16-bit floats].
namespace tapegrad::kernels {

/// For offsets that are distinct.
IndexedKernel half_adding_kernel(DType half, const Offsets& offsets);

/// For offsets that may repeat. Its time and memory are proportional to them, not to x.
void add_halves_with_repeats(const Tensor& x, const Offsets& offsets, const Tensor& values);

}  // namespace tapegrad::kernels
