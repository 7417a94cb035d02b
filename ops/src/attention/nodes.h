#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// The inputs are query, key, value and the mask as a term of the scores. Saves all that there are.
struct AttentionBackward final : NodeOf<4, 4> {
  AttentionBackward(double factor, bool causal) : scale(factor), is_causal(causal) {}
  void backward(BackwardStep& step) override;

  double scale;
  bool is_causal;
};

}  // namespace tapegrad
