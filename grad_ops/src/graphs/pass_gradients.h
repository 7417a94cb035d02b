#pragma once

#include "ops/src/graphs/pass.h"

namespace tapegrad {

/// The gradients of the inputs of a pass, each as a pass: see Note [Passes over edges].
class PassGradients {
 public:
  /// `pass` needs only those operands that the gradients use, and must outlive this.
  PassGradients(const Pass& pass, const Tensor& out_grad);

  /// `row` and `dtype` are the input's own.
  Pass of_input(size_t input, Shape row, DType dtype) const;

 private:
  const Pass& pass_;
  /// The gradient of each message that takes part in a row of the result.
  Tensor share_;
  /// The terms that leave out the messages that take no part.
  Terms ties_;
};

}  // namespace tapegrad
