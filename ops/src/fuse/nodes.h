// Internal interface, open to grad_ops/src/fuse/.
#pragma once

#include <memory>
#include <optional>

#include "autograd/src/tape/record.h"
#include "ops/src/common/node_bases.h"
#include "ops/src/fuse/recipe.h"
#include "ops/src/fuse/recurrence.h"

namespace tapegrad {

/// A call of a fused function. Its backward computes again what it needs, so it saves only inputs,
/// and of those only the ones that the gradients depend on.
struct FusedNode final : Elementwise<ListNode> {
  explicit FusedNode(size_t inputs) : saved(inputs) { may_save = true; }

  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void for_each_saved(SavedVisitor visit) override {
    for (SavedTensor& input : saved) visit(input);
  }

  std::shared_ptr<const Recipe> recipe;
  /// For the gradients of all the tracked inputs.
  Goal goal;
  /// What the inputs broadcast to.
  Shape elements;
  /// What a summed result was divided by.
  double divisor = 1;
  PoolVector<SavedTensor> saved;
};

/// The recipe's output, recorded as one node. With a divisor, its sum over that instead.
Tensor call_fused(const std::shared_ptr<const Recipe>& recipe, const std::vector<Tensor>& inputs,
                  std::optional<double> divisor = std::nullopt);

/// A call of `recur`. Its backward computes the gates' activations again.
struct RecurrenceNode final : ListNode {
  enum Input { kFromInput, kWeight, kBias, kStates };

  RecurrenceNode(const RecurrentCell& type, bool reversed) : cell(&type), reverse(reversed) {
    may_save = true;
  }

  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  Tensor per_sample_grad(const SampleStep& step) override;
  void for_each_saved(SavedVisitor visit) override {
    for (SavedTensor& input : inputs) visit(input);
    for (SavedTensor& state : states) visit(state);
    visit(from_hidden);
  }

  const RecurrentCell* cell;
  bool reverse;
  /// The bias and the states are copies.
  SavedTensor inputs[kStates + RecurrentCell::kMostStates];
  /// As in SequenceBuffers.
  SavedTensor from_hidden, states[RecurrentCell::kMostStates];
};

/// `recur` in recorded ops, on the inputs of its node.
Tensor recur_op_by_op(const RecurrentCell& cell, const std::vector<Tensor>& inputs, bool reverse);

}  // namespace tapegrad
