#pragma once

#include "ops/src/graphs/nodes.h"
#include "ops/src/graphs/pass.h"

namespace tapegrad {

/// The gradients of the inputs of a pass, each as a pass: see Note [Passes over edges].
class PassGradients {
 public:
  /// `pass` needs only those operands that the gradients use, and must outlive this.
  PassGradients(const Pass& pass, const Tensor& out_grad);

  /// `row` and `dtype` are the input's own.
  Pass of_input(size_t input, Shape row, DType dtype) const;

  /// The gradient of each message that takes part in a row of the result.
  const Tensor& share() const { return share_; }
  /// The terms that leave out the messages that take no part.
  const Terms& ties() const { return ties_; }

 private:
  const Pass& pass_;
  Tensor share_;
  Terms ties_;
};

/// Whether the message of a recorded pass is a sum or a difference, rather than a product.
inline bool adds_operands(const Pass& pass) {
  return count_inputs(pass) > 1 &&
         (pass.terms[1].op == Term::Op::Add || pass.terms[1].op == Term::Op::Sub);
}

/// The node's pass, with the operands that the derivatives by the `wanted` inputs use.
Pass unpacked_pass(PassNode& node, FunctionRef<bool(int64_t)> wanted);

/// `run_recorded`, where the zeros of some factors are strong: see Note [Strong zeros]. Only if a
/// NaN comes out does it hold all the messages at once.
Tensor run_with_strong_zeros(const Pass& pass, FunctionRef<bool(const Term&)> is_strong);

}  // namespace tapegrad
