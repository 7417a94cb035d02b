#pragma once

#include "ops/src/softmax/kernels/softmax.h"

namespace tapegrad::kernels {

/// The backward kernels of SoftmaxKernels.
template <class T>
struct SoftmaxGradKernels {
  /// The band's x is the result y, and may be its `out`. They return false if y is NaN, or a sum of
  /// gradients is NaN or near overflow: see Note [Quick, then careful].
  bool (*softmax)(const Band<T>& band);
  bool (*log_softmax)(const Band<T>& band);

  /// `exp(x - largest) * factor - offset`. Where a slice's factor is zero, so is the product,
  /// whatever the slice holds. The offsets may be null. A NaN needs a factor that is NaN or huge.
  void (*scaled_exponentials)(const Band<T>& band, const T* largest, const T* factors,
                              const T* offsets);

  static SoftmaxGradKernels best();
};

}  // namespace tapegrad::kernels
