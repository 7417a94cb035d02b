#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// A new Int64 tensor of the first `count` positions along `axis` in a stable sort of x.
Tensor first_in_order(const Tensor& x, int64_t axis, int64_t count, bool descending);

}  // namespace tapegrad::kernels
