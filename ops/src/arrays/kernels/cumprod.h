// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// A new tensor of the running products along `axis`, which are rounded but never leave the range
/// on the way. Bool and integers give Int64, which wraps.
Tensor running_product(const Tensor& x, int64_t axis);

/// x, contiguous and of this dtype, with `axis` and the last one swapped. It is its own inverse.
Tensor swapped_with_last(const Tensor& x, int64_t axis, DType dtype);

}  // namespace tapegrad::kernels
