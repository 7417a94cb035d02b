// Internal interface, open to ops/, grad_ops/.
#pragma once

#include <vector>

#include "autograd/src/tape/history.h"
#include "autograd/src/tape/node.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

// How an op puts its result on the tape.
namespace tapegrad {

/// Whether an op on these arguments is recorded.
inline bool is_recorded(Arguments inputs) {
  if (!thread_state.grad_enabled) return false;
  bool any = false;
  for (const Argument input : inputs) any = any || (input.tensor && is_tracked(*input.tensor));
  return any;
}
bool is_recorded(const std::vector<Tensor>& inputs);

/// Sets the edges of `node`, one for each argument, and its metadata, under the running op's name.
void connect(Node& node, Arguments inputs, const Tensor& result);

void fail_if_made_nan(const Tensor& result);

/// For an op's result: the check behind DetectAnomalyGuard.
inline void check_for_anomaly(const Tensor& result) {
  if (thread_state.detect_anomaly) fail_if_made_nan(result);
}

/// Ends an op whose `result` is new. If any input is tracked, gives the result a `NodeType` built
/// from `fields`, and returns it so that the op can save tensors; otherwise returns null.
template <class NodeType, class... Fields>
NodeType* record(const Tensor& result, Arguments inputs, Fields&&... fields) {
  check_for_anomaly(result);
  if (!is_recorded(inputs) || !is_differentiable(result.dtype())) return nullptr;
  Ref<NodeType> node = make_ref<NodeType>(std::forward<Fields>(fields)...);
  NodeType* recorded = node.get();
  connect(*node, inputs, result);
  set_history(result, std::move(node));
  return recorded;
}

/// The node of a tracked result that the running op has just made with another op.
template <class NodeType>
NodeType& node_of(const Tensor& result) {
  Node* node = edge_of(result).get();
  assert(dynamic_cast<NodeType*>(node) != nullptr);
  return static_cast<NodeType&>(*node);
}

/// `record` for a ListNode.
template <class NodeType, class... Fields>
NodeType* record_list(const Tensor& result, const std::vector<Tensor>& inputs, Fields&&... fields) {
  check_for_anomaly(result);
  if (!is_recorded(inputs) || !is_differentiable(result.dtype())) return nullptr;
  Ref<NodeType> node = make_ref<NodeType>(std::forward<Fields>(fields)...);
  NodeType* recorded = node.get();
  node->connect(inputs);
  node->set_metadata(current_op(), result.shape(), result.dtype());
  set_history(result, std::move(node));
  return recorded;
}

}  // namespace tapegrad
