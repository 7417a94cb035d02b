#pragma once

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/forward/forward_step.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// The slopes of a node's inputs that have tangents, from its `backward` of ones. That is the whole
/// derivative if no element of a slope gathers gradient from two elements of the result.
class SlopeTerms {
 public:
  /// `shape_of` gives the shape of an input's slope: its own, or one that it is broadcast to.
  SlopeTerms(Node& node, ForwardStep& step, FunctionRef<Shape(int64_t)> shape_of);

  /// Whether all are zero or normal numbers, so that nothing is lost by forming them first.
  bool are_in_range() const;

  /// Takes an input's tangents, and multiplies them by its slope. Undefined for zeros.
  Tensor take(int64_t input);

 private:
  ForwardStep& step_;
  /// For each input, its gradient from 1 and, if the result is complex, from i.
  PoolVector<Tensor> of_real_, of_imaginary_;
};

}  // namespace tapegrad
