#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// A copy of x's matrices with zeros above the diagonal `[i, i + offset]`, or below it.
Tensor triangle_of(const Tensor& x, int64_t offset, bool lower);

}  // namespace tapegrad::kernels
