#pragma once

#include <tapegrad/tensor.h>

#include <span>

#include "ops/src/indexing/kernels/indexed_loop.h"

// `scatter_add` and other sums of the 16-bit floats: see Note [16-bit floats].
namespace tapegrad::kernels {

/// For offsets that are distinct.
IndexedKernel half_adding_kernel(DType half);

/// For offsets that may repeat. Its time and memory are proportional to them, not to x.
void add_halves_with_repeats(const Tensor& x, const Offsets& offsets, const Tensor& values);

/// Of two or more contiguous tensors of one shape.
Tensor sum_halves(std::span<const Tensor> terms);

}  // namespace tapegrad::kernels
