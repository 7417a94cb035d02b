#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// Saves each operand if the other is tracked.
struct MatmulBackward final : NodeOf<2, 2> {
  void backward(BackwardStep& step) override;
};

/// The inputs are x, weight and bias. Saves each of the first two if the other is tracked.
struct LinearBackward final : NodeOf<3, 2> {
  void backward(BackwardStep& step) override;
};

/// For a node whose first two inputs are multiplied, so that each one's gradient uses the other.
inline void save_factors(Node& node, const Tensor& first, const Tensor& second) {
  if (node.tracks(1)) node.save(0, first);
  if (node.tracks(0)) node.save(1, second);
}

}  // namespace tapegrad
