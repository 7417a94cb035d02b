#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/indexing/offsets.h"

namespace tapegrad::kernels {

/// Like `add_in_order`, with a product for the sum. x is Float32 or Float64. False, with useless
/// results, unless all partial products stay in range: see Note [Quick, then careful].
bool try_put_products(const Tensor& x, const Offsets& offsets, const Tensor& values);

}  // namespace tapegrad::kernels
