#include "autograd/src/tape/record.h"

#include <algorithm>
#include <cassert>

#include "tensor/src/loops/copy.h"

namespace tapegrad {

bool is_recorded(const std::vector<Tensor>& inputs) {
  return thread_state.grad_enabled && std::any_of(inputs.begin(), inputs.end(), is_tracked);
}

void connect(Node& node, Arguments inputs, const Tensor& result) {
  assert(inputs.size() <= node.edges().size());
  Edge* edge = node.edges().data();
  for (const Argument input : inputs) {
    if (input.tensor != nullptr) *edge = edge_of(*input.tensor);
    ++edge;
  }
  node.set_metadata(current_op(), result.shape(), result.dtype());
}

void fail_if_made_nan(const Tensor& result) {
  if (thread_state.in_backward_rule || !kernels::has_nan(result) || OpScope::was_given_nan())
    return;
  fail<AutogradError>("made a NaN in a result of shape ", result.shape(),
                      " from inputs without one (found by DetectAnomalyGuard); check that they "
                      "are finite and within the op's domain");
}

}  // namespace tapegrad
