// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// A new tensor of the running products along `axis`, which are rounded but never leave the range
/// on the way. Bool and integers give Int64, which wraps.
Tensor running_product(const Tensor& x, int64_t axis);

}  // namespace tapegrad::kernels
