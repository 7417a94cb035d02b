#include "autograd/src/backward/engine.h"

#include <algorithm>

#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/tape_walk.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/log.h"
#include "tensor/src/diagnostics/profile_span.h"

namespace tapegrad {
namespace {

void run_hooks(const Node& node, const HookList& hooks, Gradient& gradient) {
  // A copy, since a hook may remove itself.
  for (const auto& hook : HookList(hooks)) {
    Tensor value = gradient.take_owned();
    Tensor replacement = (*hook)(value);
    if (!replacement.defined()) replacement = std::move(value);
    if (replacement.shape() != gradient.shape() || replacement.dtype() != gradient.dtype()) {
      throw AutogradError(join("backward: a hook on the result of ", node.name(), " returned ",
                               replacement.dtype(), replacement.shape(), "; it must return ",
                               gradient.dtype(), gradient.shape(), " or nothing"));
    }
    gradient.add(std::move(replacement));
  }
}

void fail_if_nan_arrived(const Arrivals& arrivals) {
  if (!arrivals.gradient.has_nan()) return;
  throw AutogradError(join("backward: the gradient of the result of ", arrivals.node->name(),
                           " has a NaN that no op made (found by DetectAnomalyGuard); it came from "
                           "the seed, a hook, or a sum of opposite infinities"));
}

}  // namespace

void BackwardPass::aim_at(std::span<const Edge> roots, std::span<const Edge> targets) {
  aimed_ = true;
  uint64_t lowest = UINT64_MAX;
  for (const Edge& target : targets) {
    if (!target) continue;
    targets_.try_emplace(target->number());
    lowest = std::min(lowest, target->number());
    asks_for_views_ = asks_for_views_ || target->is_view;
  }
  const auto leads_on = [&](const Edge& edge) { return edge && is_wanted(*edge); };
  for (Node* node : nodes_behind(roots, lowest)) {
    const std::span<Edge> edges = node->edges();
    if (targets_.contains(node->number()) || std::any_of(edges.begin(), edges.end(), leads_on)) {
      wanted_.push_back(node->number());
    }
  }
}

bool BackwardPass::is_wanted(const Node& node) const {
  return !aimed_ || std::binary_search(wanted_.begin(), wanted_.end(), node.number());
}

Arrivals& BackwardPass::arrivals_for(Node& node) {
  return waiting_.try_emplace(node.number(), node).first->second;
}

void BackwardPass::seed(Node& root, Tensor gradient) {
  if (is_wanted(root)) arrivals_for(root).gradient.add(std::move(gradient));
}

void BackwardPass::run() {
  const CallbackScope ops_keep_their_names;
  while (!waiting_.empty()) {
    const auto latest = waiting_.begin();
    visit(latest->second);
    waiting_.erase(latest);
  }
}

void BackwardPass::visit(Arrivals& arrivals) {
  Node& node = *arrivals.node;
  if (node.observers() != nullptr) notify_observers(arrivals);
  if (thread_state.detect_anomaly) fail_if_nan_arrived(arrivals);
  if (aimed_) {
    const auto target = targets_.find(node.number());
    if (target != targets_.end()) target->second = arrivals.gradient.dense();
  }

  bool any_needed = false;
  inputs_.clear();
  for (const Edge& edge : node.edges()) {
    const bool needed = edge && is_wanted(*edge);
    inputs_.push_back(needed ? &arrivals_for(*edge) : nullptr);
    any_needed = any_needed || needed;
  }
  if (!any_needed) return;

  if (op_tracer_count.load(std::memory_order_relaxed) != 0 && log_enabled(LogLevel::Trace)) {
    log_message(LogLevel::Trace, join(node.name(), " backward(", node.dtype(), node.shape(), ")"));
  }
  const BackwardSpan span(node.name());
  const ScopedValue in_rule(thread_state.in_backward_rule, true);
  BackwardStep step(arrivals, inputs_, asks_for_views_);
  node.backward(step);
  if (node.may_save) ran_with_saves_.push_back(&node);
}

void BackwardPass::notify_observers(Arrivals& arrivals) {
  Node& node = *arrivals.node;
  const Observers& observers = *node.observers();
  if (observers.hooks) run_hooks(node, *observers.hooks, arrivals.gradient);
  if (aimed_ || !observers.slot || observers.slot->source() != &node) return;
  deliveries_.push_back({observers.slot, arrivals.gradient});
}

Tensor BackwardPass::gradient_of(const Node& target) {
  const Tensor& gradient = targets_.at(target.number());
  return try_take_ownership(gradient) ? gradient : gradient.clone();
}

void BackwardPass::finish(bool retain_graph) {
  if (!deliveries_.empty()) {
    const BackwardSpan span("accumulate_grad");
    deliver(deliveries_);
  }
  if (retain_graph) return;
  for (Node* node : ran_with_saves_) {
    node->for_each_saved([](SavedTensor& saved) { saved.release(); });
  }
}

}  // namespace tapegrad
