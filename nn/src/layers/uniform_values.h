#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::nn {

/// Draws values that lie in [low, high) once they are cast to `dtype`; each part does, if it is
/// complex. The bounds are finite and in order.
Tensor uniform_values(const Shape& shape, DType dtype, double low, double high);

}  // namespace tapegrad::nn
