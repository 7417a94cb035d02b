#pragma once

#include <cstdint>

#include "ops/src/softmax/kernels/softmax.h"

namespace tapegrad::kernels {

/// The backward kernels of SoftmaxKernels, which take the result y. They return false if y is NaN,
/// or a sum of gradients is NaN or near overflow: see Note [Quick, then careful].
template <class T>
struct SoftmaxGradKernels {
  bool (*softmax)(T* out, const T* y, const T* grad, int64_t rows, int64_t length);
  bool (*log_softmax)(T* out, const T* y, const T* grad, int64_t rows, int64_t length);
  bool (*columns)(T* out, const T* y, const T* grad, ColumnBand band, bool logarithmic);
  /// Take the gradient of each y above `limit`, a `kDominantShare`, from the rest of its softmax.
  void (*settle_rows)(T* out, const T* y, int64_t rows, int64_t length, T limit);
  void (*settle_columns)(T* out, const T* y, ColumnBand band, T limit);
  /// Turns one row of shares into the gradient of its logits, given that of its loss.
  void (*cross_entropy)(T* shares, int64_t length, int64_t label, T grad);

  static SoftmaxGradKernels best();
};

}  // namespace tapegrad::kernels
