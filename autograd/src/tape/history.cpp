#include "autograd/src/tape/history.h"

#include <cassert>

#include "autograd/src/tape/observers.h"
#include "autograd/src/views/recorded_writes.h"
#include "autograd/src/views/view_node.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/write_tracking/access_watcher.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {

void release(History& history) noexcept {
  delete std::exchange(history.writes, nullptr);
  const auto slot = Ref<GradSlot>::adopt(std::exchange(history.slot, nullptr));
  // The tape may keep the slot alive, and a gradient made with create_graph keeps the tape alive.
  if (slot) slot->close();
  const Edge node = Edge::adopt(std::exchange(history.node, nullptr));
}

bool is_seen_as_tracked(const Tensor& x) {
  return access_watcher == nullptr || access_watcher->sees_as_tracked(x);
}

void check_shares_storage(const Tensor& x) {
  if (impl(x).storage.get() == impl(base_of(x)).storage.get()) return;
  fail<AutogradError>("this ", x.dtype(), " view was taken before Module::to converted its base, ",
                      "so a tracked write to one does not reach the other; take the view again");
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

bool retains_grad(const Tensor& x) {
  const GradSlot* slot = impl(x).history.slot;
  return slot != nullptr && slot->source() != nullptr;
}

void carry_retain_grad(const Tensor& x, Node& node) {
  if (retains_grad(x)) node.ensure_observers().slot = Ref<GradSlot>::share(impl(x).history.slot);
}

Edge exchange_node(const Tensor& x, Edge node) noexcept {
  History& history = impl(x).history;
  if (retains_grad(x)) history.slot->set_source(node.get());
  return Edge::adopt(std::exchange(history.node, node.release()));
}

void set_history(const Tensor& x, Edge node) noexcept {
  TensorImpl& self = impl(x);
  assert(!self.base.defined() && is_differentiable(self.dtype));
  const Edge previous = exchange_node(x, std::move(node));
  self.history.valid_for = self.storage->version;
  self.history.state = History::State::NonLeaf;
}

void detach_from_base(const Tensor& x) noexcept {
  assert(!is_tracked(x));
  TensorImpl& self = impl(x);
  self.base = Tensor();
  self.route.clear();
  self.history.state = History::State::Untracked;
}

}  // namespace tapegrad
