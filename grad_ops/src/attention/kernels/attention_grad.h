#pragma once

#include <cstdint>

#include "ops/src/attention/kernels/attention.h"

// See Note [Attention].
namespace tapegrad::kernels {

/// The gradients have the batch axes of `grad`. They are contiguous, or undefined if not wanted.
/// Each has the operands' dtype or their compute dtype.
void attend_grad(const Tensor& query_grad, const Tensor& key_grad, const Tensor& value_grad,
                 const Attention& operands, const Tensor& grad);

/// The backward kernel of AttentionKernels.
template <class T>
struct AttentionGradKernels {
  /// Turns the gradient of the weights into that of the scores, times `scale`.
  void (*softmax)(T* grad, const T* weights, int64_t keys, int64_t width, T scale);

  static AttentionGradKernels best();
};

}  // namespace tapegrad::kernels
