#pragma once

#include <cstdint>

#include "ops/src/softmax/kernels/softmax.h"

namespace tapegrad::kernels {

/// The backward kernels of SoftmaxKernels, which take the result y.
template <class T>
struct SoftmaxGradKernels {
  void (*softmax)(T* out, const T* y, const T* grad, int64_t rows, int64_t length);
  void (*log_softmax)(T* out, const T* y, const T* grad, int64_t rows, int64_t length);
  void (*columns)(T* out, const T* y, const T* grad, ColumnBand band, bool logarithmic);

  static SoftmaxGradKernels best();
};

}  // namespace tapegrad::kernels
