// Internal interface, open to grad_ops/src/softmax/.
#pragma once

#include "ops/src/common/bands.h"

namespace tapegrad::kernels {

/// Beside a share above this, the others would be rounded away in a gradient. The gradients of a
/// softmax's inputs sum to zero, so that one is taken from the others instead.
inline constexpr float kDominantShare = 1 - 0x1p-5F;

/// The rough cost of an element, forward or backward.
template <class T>
inline constexpr double kSoftmaxNanoseconds = 0.1 * sizeof(T);

/// The sum of a slice's exponentials is `exp(largest) * (1 + rest)`. Kept apart from that one, a
/// small rest keeps its digits. It is NaN if the slice holds a NaN, but not for an infinity.
template <class T>
struct ExponentialSums {
  T* largest;
  T* rest;
};

/// Vector kernels for one band: see Note [Bands]. Their arrays have a value for each of its slices.
template <class T>
struct SoftmaxKernels {
  void (*softmax)(const Band<T>& band);
  void (*log_softmax)(const Band<T>& band);
  void (*sum_exponentials)(const Band<T>& band, ExponentialSums<T> sums);
  /// The mean of `largest - x`.
  void (*mean_gaps)(const Band<T>& band, const T* largest, T* gaps);
  /// `log(1 + rest)`, or NaN where the largest is not finite.
  void (*log_totals)(T* out, ExponentialSums<T> sums, int64_t count);

  static SoftmaxKernels best();
};

}  // namespace tapegrad::kernels
