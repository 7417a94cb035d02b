#pragma once

#include "ops/src/normalization/kernels/normalization.h"

namespace tapegrad::kernels {

/// The backward kernels of NormalizationKernels.
template <class T>
struct NormalizationGradKernels {
  /// Writes the gradient of x, unless the band has no `out`, and returns false if that may have
  /// overflowed. Adds those of weight and bias to sums that are laid out as one group. They and the
  /// weight may be null.
  bool (*layer_norm)(const Band<T>& band, Statistics<const T> statistics, const T* weight,
                     T* weight_sums, T* bias_sums, bool centres);

  /// The sums of `grad`, and of `grad * (x - centre)`.
  void (*sum_gradients)(const Band<T>& band, const T* centre, T* plain, T* weighted);

  static NormalizationGradKernels best();
};

}  // namespace tapegrad::kernels
