// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// A new tensor of the running sums along `axis`, from its end if `backwards`. Floating sums are
/// carried in Float64; Bool and integers give Int64, which wraps.
Tensor running_sum(const Tensor& x, int64_t axis, bool backwards = false);

/// The same for products, which may leave the range of Float64 on the way.
Tensor plain_running_product(const Tensor& x, int64_t axis);

}  // namespace tapegrad::kernels
