#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// For a real x of shape [outer, length, inner] that is not empty, the Int64 positions that a
/// stable sort along axis 1 puts in the middle: one or two. In a slice with a NaN they are a NaN's.
Tensor middle_positions(const Tensor& x);

}  // namespace tapegrad::kernels
