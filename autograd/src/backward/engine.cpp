#include "autograd/src/backward/engine.h"

#include <algorithm>

#include "autograd/src/recompute/recomputed_values.h"
#include "autograd/src/recompute/runs.h"
#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/tape_walk.h"
#include "autograd/src/views/view_node.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/log.h"
#include "tensor/src/diagnostics/profile_span.h"
#include "tensor/src/diagnostics/witness.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

void run_hooks(const Node& node, const HookList& hooks, Gradient& gradient) {
  // A copy, since a hook may remove itself.
  for (const auto& [number, hook] : HookList(hooks)) {
    Tensor value = gradient.take_owned();
    const Tensor before = witness != nullptr ? kernels::copy_of(value) : Tensor();
    Tensor replacement = hook->call(value);
    if (!replacement.defined()) replacement = std::move(value);
    if (replacement.shape() != gradient.shape() || replacement.dtype() != gradient.dtype()) {
      throw AutogradError(join("backward: a hook on the result of ", node.name(), " returned ",
                               replacement.dtype(), replacement.shape(), "; it must return ",
                               gradient.dtype(), gradient.shape(), " or nothing"));
    }
    if (before.defined()) witness->on_hook(node.name(), hook->site, before, replacement);
    gradient.add(std::move(replacement));
  }
}

void fail_if_nan_arrived(const InputBuffer& buffer) {
  if (!buffer.gradient.has_nan()) return;
  throw AutogradError(join("backward: the gradient of the result of ", buffer.node->name(),
                           " has a NaN that no op made (found by DetectAnomalyGuard); it came from "
                           "the seed, a hook, or a sum of opposite infinities"));
}

void release_saved(Node& node) {
  node.for_each_saved([](SavedTensor& saved) { saved.release(); });
}

}  // namespace

void BackwardPass::restrict_to(std::span<const Edge> roots, std::span<const Edge> targets) {
  restricted_ = true;
  uint64_t lowest = UINT64_MAX;
  for (const Edge& target : targets) {
    if (!target) continue;
    targets_.try_emplace(target->number());
    lowest = std::min(lowest, target->number());
    asks_for_views_ = asks_for_views_ || target->kind == Node::Kind::View;
  }
  const auto leads_to_target = [&](const Edge& edge) { return edge && is_needed(*edge); };
  for (Node* node : reachable_nodes(roots, lowest)) {
    const std::span<Edge> edges = node->edges();
    if (targets_.contains(node->number()) ||
        std::any_of(edges.begin(), edges.end(), leads_to_target)) {
      needed_nodes_.push_back(node->number());
    }
  }
}

void BackwardPass::free_early(std::span<const Edge> roots) {
  frees_early_ = true;
  if (restricted_) return;
  ByNumber<bool> leaves;
  for (Node* node : reachable_nodes(roots)) {
    for (const Edge& edge : node->edges()) {
      if (edge && edge->edges().empty() && leaves.try_emplace(edge->number()).second) {
        last_uses_.push_back({node->number(), edge->number()});
      }
    }
  }
}

bool BackwardPass::is_needed(const Node& node) const {
  return !restricted_ ||
         std::binary_search(needed_nodes_.begin(), needed_nodes_.end(), node.number());
}

bool BackwardPass::is_in_observed_view(Node& view) {
  if (bypasses_parents_ || (!asks_for_views_ && !Node::any_view_has_observers())) return false;
  bool observed = false;
  PoolVector<bool*> answers;
  for (Node* at = &view; at != nullptr && !observed; at = at->edges()[ViewNode::kParent].get()) {
    const auto [known, is_new] = in_observed_view_.try_emplace(at->number());
    if (!is_new) {
      observed = known->second;
      break;
    }
    answers.push_back(&known->second);
    const Observers* observers = at->observers();
    observed =
        targets_.contains(at->number()) ||
        (observers != nullptr && (observers->has_hooks() || observers->stores_gradient_of(*at)));
  }
  for (bool* answer : answers) *answer = observed;
  return observed;
}

InputBuffer& BackwardPass::buffer_for(Node& node) {
  return waiting_.try_emplace(node.number(), node).first->second;
}

void BackwardPass::seed(Node& root, Tensor gradient) {
  if (!is_needed(root)) return;
  if (gradient.dtype() != root.dtype()) gradient = gradient.to(root.dtype());
  // It may be a stored gradient, which the pass would change while still using it.
  if (frees_early_ && !restricted_ && !try_take_ownership(gradient)) gradient = gradient.clone();
  InputBuffer& buffer = buffer_for(root);
  buffer.gradient.add(std::move(gradient));
  if (thread_state.detect_anomaly) fail_if_nan_arrived(buffer);
}

void BackwardPass::run() {
  const CallbackScope ops_keep_their_names;
  RecomputedValues recomputed;
  while (!waiting_.empty()) {
    recomputed.drop_after(waiting_.begin()->first);
    const auto next = next_to_visit();
    visit(next->second);
    waiting_.erase(next);
    if (frees_early_) store_pending_grads();
    check_for_interrupt();
  }
}

/// The latest node, unless a leaf is whole. Leaves are the oldest nodes, and would all run last.
auto BackwardPass::next_to_visit() -> ByNumber<InputBuffer>::iterator {
  const auto latest = waiting_.begin();
  while (!last_uses_.empty() && last_uses_.back().user > latest->first) {
    const auto leaf = waiting_.find(last_uses_.back().leaf);
    last_uses_.pop_back();
    if (leaf != waiting_.end()) return leaf;
  }
  return latest;
}

void BackwardPass::visit(InputBuffer& buffer) {
  Node& node = *buffer.node;
  if (node.observers() != nullptr) notify_observers(buffer);
  // A loop of writes hands one large gradient on from step to step.
  const bool may_have_changed = node.kind != Node::Kind::Write || node.observers() != nullptr;
  if (thread_state.detect_anomaly && may_have_changed) fail_if_nan_arrived(buffer);
  if (restricted_) {
    const auto target = targets_.find(node.number());
    if (target != targets_.end()) {
      target->second = buffer.shown ? buffer.observed().take() : buffer.gradient.dense();
    }
  }

  bool any_needed = false;
  inputs_.clear();
  for (const Edge& edge : node.edges()) {
    const bool is_parent = node.kind == Node::Kind::View && inputs_.size() == ViewNode::kParent;
    const bool needed = edge && is_needed(*edge) && (!is_parent || is_in_observed_view(*edge));
    inputs_.push_back(needed ? &buffer_for(*edge) : nullptr);
    any_needed = any_needed || needed;
  }
  if (!any_needed) return;

  if (op_tracer_count.load(std::memory_order_relaxed) != 0 && log_enabled(LogLevel::Trace)) {
    log_message(LogLevel::Trace, join(node.name(), " backward(", node.dtype(), node.shape(), ")"));
  }
  const BackwardSpan span(node.name());
  const ScopedValue in_rule(thread_state.in_backward_rule, true);
  BackwardStep step(buffer, inputs_, strong_zero_);
  node.backward(step);
  if (node.may_save) frees_early_ ? release_saved(node) : ran_with_saves_.push_back(&node);
}

void BackwardPass::notify_observers(InputBuffer& buffer) {
  Node& node = *buffer.node;
  const Observers& observers = *node.observers();
  const bool is_only_shown = buffer.shown && buffer.gradient.is_zero();
  if (observers.has_hooks() && !is_only_shown) run_hooks(node, *observers.hooks, buffer.gradient);
  if (restricted_ || !observers.stores_gradient_of(node)) return;
  WatchedRun::check_may_store_gradient_of(node);
  pending_grads_.push_back({observers.slot, buffer.observed()});
}

void BackwardPass::store_pending_grads() {
  if (pending_grads_.empty()) return;
  const BackwardSpan span("accumulate_grad");
  accumulate_grads(pending_grads_);
  pending_grads_.clear();
}

Tensor BackwardPass::gradient_of(const Node& target) {
  const Tensor& gradient = targets_.at(target.number());
  return !gradient.defined() || try_take_ownership(gradient) ? gradient : gradient.clone();
}

void BackwardPass::finish(bool retain_graph) {
  store_pending_grads();
  if (retain_graph) return;
  for (Node* node : ran_with_saves_) release_saved(*node);
}

}  // namespace tapegrad
