#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::nn {

/// PyTorch's initial values for most weights and biases: uniform within `1 / sqrt(fan)` of zero.
Tensor default_init(const Shape& shape, int64_t fan);

}  // namespace tapegrad::nn
