// Internal interface, open to grad_ops/src/attention/.
#pragma once

#include "autograd/src/tape/node.h"
#include "ops/src/attention/kernels/attention.h"

namespace tapegrad {

struct AttentionSaved {
  SavedTensor query, key, value;
  /// Added to the scores. Only if there is one.
  SavedTensor mask;
};

struct AttentionNode final : NodeOf<4, AttentionSaved> {
  enum Input { kQuery, kKey, kValue, kMask };

  explicit AttentionNode(const kernels::AttentionRules& given) : rules(given) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  kernels::AttentionRules rules;
};

}  // namespace tapegrad
