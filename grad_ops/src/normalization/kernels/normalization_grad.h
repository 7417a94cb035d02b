#pragma once

#include "ops/src/normalization/kernels/normalization.h"

namespace tapegrad::kernels {

/// The backward kernels of NormalizationKernels. Batch norm's backward reuses the forward ones.
template <class T>
struct NormalizationGradKernels {
  /// Writes the gradient of x, and adds to those of weight and bias. Each may be null.
  void (*layer_norm)(T* of_x, T* of_weight, T* of_bias, NormalizedRows<T> rows, const T* grad);

  static NormalizationGradKernels best();
};

}  // namespace tapegrad::kernels
