// Internal interface, open to grad_ops/src/graphs/.
#pragma once

#include "autograd/src/tape/node.h"
#include "ops/src/graphs/pass.h"

namespace tapegrad {

/// A recorded Pass. Its inputs are the operands before any second Load; those after it only choose
/// among ties, and get no gradient.
struct PassNode final : ListNode {
  explicit PassNode(Pass recorded);

  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;
  void for_each_saved(SavedVisitor visit) override {
    for (SavedTensor& operand : saved) visit(operand);
  }

  /// Without its operands.
  Pass pass;
  /// For each term. An operand is saved only if a gradient uses it.
  PoolVector<SavedTensor> saved;
  PoolVector<DType> dtypes;
};

/// How many of a pass's operands get a gradient.
size_t count_inputs(const Pass& pass);

/// Whether the gradient of one input of a pass uses the values of one of its operands.
bool gradient_uses(const Pass& pass, size_t input, size_t operand);

/// The softmax over the edges into each node. Like SoftmaxNode, it saves the result, or x if that
/// is a 16-bit float.
struct EdgeSoftmaxNode final : NodeOf<1, SavedInputAndResult> {
  explicit EdgeSoftmaxNode(Edges over) : edge_list(std::move(over)) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

  Edges edge_list;
};

}  // namespace tapegrad
