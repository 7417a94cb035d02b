#pragma once

#include "ops/src/normalization/kernels/normalization.h"

namespace tapegrad::kernels {

/// The backward kernels of NormalizationKernels. Batch norm's backward reuses the forward ones.
template <class T>
struct NormalizationGradKernels {
  /// Writes the gradient of x, and adds to those of weight and bias. Each may be null. Returns
  /// false if the first may have overflowed.
  bool (*layer_norm)(T* x_grad, T* weight_grad, T* bias_grad, NormalizedRows<T> rows,
                     const T* grad);

  static NormalizationGradKernels best();
};

}  // namespace tapegrad::kernels
