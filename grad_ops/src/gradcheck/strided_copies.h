#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad {

/// Zeros with these strides. The storage has room for a kernel that wrongly takes the elements for
/// contiguous, so that it gives a wrong answer instead of a crash.
Tensor strided_zeros(const Shape& shape, const Strides& strides, DType dtype);

/// Strides with the order, the directions and the gaps of x's, but no gap larger than it needs to
/// be. Contiguous if x's elements overlap.
Strides strides_like(const Tensor& x);

}  // namespace tapegrad
