#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/convolution/kernels/windows.h"

// The operands have any strides, and the results are new tensors of the same dtype.
namespace tapegrad::kernels {

struct AvgPool {
  Windows windows;
  bool count_padding;
};

/// x is floating or complex.
Tensor average_pool(const Tensor& x, const AvgPool& pool);

/// The gradient of `average_pool`.
Tensor average_pool_transposed(const Tensor& grad, const AvgPool& pool);

struct MaxPooled {
  Tensor values;
  /// Where in its plane each came from: Int32 if x is compared in Float32, and otherwise Int64.
  Tensor positions;
};

/// x is real.
MaxPooled max_pool(const Tensor& x, const Windows& windows, bool with_positions);

}  // namespace tapegrad::kernels
