#include "autograd/src/tape/history.h"

#include <algorithm>

#include "autograd/src/tape/observers.h"
#include "autograd/src/views/view.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {

void release(History& history) noexcept {
  const auto slot = Ref<GradSlot>::adopt(std::exchange(history.slot, nullptr));
  // The tape may keep the slot alive, and a gradient made with create_graph keeps the tape alive.
  if (slot) slot->close();
  const Edge node = Edge::adopt(std::exchange(history.node, nullptr));
}

bool is_recorded(const std::vector<Tensor>& inputs) {
  return thread_state.grad_enabled && std::any_of(inputs.begin(), inputs.end(), is_tracked);
}

Edge edge_of(const Tensor& x) {
  if (!is_tracked(x)) return nullptr;
  const Tensor& base = base_of(x);
  if (is_stale(base)) {
    const WriteSite& write = impl(base).storage->log->last_write;
    fail<AutogradError>("the result of ", impl(base).history.node->name(), " was changed by ",
                        write.op, " at ", write.call,
                        ", a write that its history does not record (under NoGradGuard, through "
                        "detach(), or declared), so its gradient would be wrong; let the write be "
                        "recorded, write to a clone(), or go on from detach()");
  }
  if (&base != &x) refresh_view(x);
  return Edge::share(impl(x).history.node);
}

void pass_on_retention(const Tensor& x, Node& node) {
  GradSlot* slot = impl(x).history.slot;
  if (slot != nullptr && slot->source() != nullptr) {
    node.open_observers().slot = Ref<GradSlot>::share(slot);
  }
}

Edge exchange_node(const Tensor& x, Edge node) noexcept {
  History& history = impl(x).history;
  if (history.slot != nullptr && history.slot->source() != nullptr) {
    history.slot->set_source(node.get());
  }
  return Edge::adopt(std::exchange(history.node, node.release()));
}

void set_history(const Tensor& x, Edge node) noexcept {
  TensorImpl& self = impl(x);
  const Edge previous = exchange_node(x, std::move(node));
  self.history.version = self.storage->version;
  self.history.tracked = true;
  self.history.leaf = false;
}

void connect(Node& node, Arguments inputs, const Tensor& result) {
  Edge* edge = node.edges().data();
  for (const Argument input : inputs) {
    if (input.tensor != nullptr) *edge = edge_of(*input.tensor);
    ++edge;
  }
  node.seal(current_op(), result.shape(), result.dtype());
}

void fail_if_made_nan(const Tensor& result) {
  if (thread_state.in_backward_rule || thread_state.op_was_given_nan) return;
  if (kernels::has_nan(result)) {
    fail<AutogradError>("made a NaN in a result of shape ", result.shape(),
                        " from inputs without one (found by DetectAnomalyGuard); check that they "
                        "are finite and within the op's domain");
  }
}

}  // namespace tapegrad
