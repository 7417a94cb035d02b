// Internal interface, open to grad_ops/src/attention/.
#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

struct AttentionSaved {
  SavedTensor query, key, value;
  /// Added to the scores. Only if there is one.
  SavedTensor mask;
};

struct AttentionNode final : NodeOf<4, AttentionSaved> {
  enum Input { kQuery, kKey, kValue, kMask };

  AttentionNode(double factor, bool causal) : scale(factor), is_causal(causal) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  double scale;
  bool is_causal;
};

}  // namespace tapegrad
