#include "autograd/src/views/view_node.h"

#include <tapegrad/detail/fork_safe_mutex.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/views/recorded_writes.h"

namespace tapegrad {
namespace {

/// Threads that only read a view may all find its node out of date.
constinit detail::ForkSafeMutex view_history_mutex;

/// A view's node is up to date while these two agree. libc++ before 19 has no `std::atomic_ref`.
int64_t cached_base_node(const Tensor& view) {
  return __atomic_load_n(&impl(view).history.valid_for, __ATOMIC_ACQUIRE);
}
int64_t current_base_node(const Tensor& view) {
  return static_cast<int64_t>(impl(base_of(view)).history.node->number()) + 1;
}

void mark_up_to_date(const Tensor& view) {
  __atomic_store_n(&impl(view).history.valid_for, current_base_node(view), __ATOMIC_RELEASE);
}

bool may_be_observed(const Tensor& view, const ViewNode& node) {
  return retains_grad(view) || node.observers() != nullptr ||
         (node.is_nested() && Node::any_view_has_observers());
}

/// Whether the view still has the values that one of its nodes stands for. Needs the mutex.
bool has_values_of(const Tensor& view, Node& node) {
  History& base = impl(base_of(view)).history;
  if (base.node->kind != Node::Kind::Write) return false;
  if (base.writes == nullptr) base.writes = new RecordedWrites;
  return !base.writes->has_changed(static_cast<ViewNode&>(node).in_base(),
                                   *node.edges()[ViewNode::kBase], *base.node);
}

}  // namespace

ViewNode::ViewNode(const Tensor& view) : in_base_(region_in_base(view, nullptr)) {
  kind = Kind::View;
  edges()[kBase] = Edge::share(impl(base_of(view)).history.node);
}

void ViewNode::set_parent(Edge parent, Layout layout) {
  in_parent_.reset(new PooledLayout{std::move(layout), {}});
  edges()[kParent] = std::move(parent);
  is_nested_ = true;
}

void ViewNode::link_to(ViewNode* earlier) noexcept {
  edges()[kParent] = Edge::adopt(earlier);
  is_nested_ = earlier->is_nested_;
}

void ViewNode::backward(BackwardStep& step) {
  if (step.needs(kParent)) send_to_parent(step);
  Gradient& gradient = step.gradient();
  if (gradient.is_zero()) return;
  if (!can_forward_pieces(gradient.pieces())) return step.send(kBase, in_base_, gradient.take());
  for (Piece& piece : gradient.take_pieces()) {
    step.send(kBase, {in_base_.layout, piece.region.selection}, std::move(piece.values));
  }
  if (!gradient.is_zero()) step.send(kBase, in_base_, gradient.take());
}

void ViewNode::send_to_parent(BackwardStep& step) {
  const Region region{has_parent() ? *in_parent_ : contiguous_layout(shape()), nullptr};
  if (Gradient* shown = step.shown()) step.show(kParent, region, shown->take());
  if (step.gradient().is_zero()) return;
  if (has_parent()) {
    step.send(kParent, region, step.gradient().take());
  } else {
    step.show(kParent, region, step.grad());
  }
}

/// Whether each piece selects from the whole view, so that its Selection applies unchanged to the
/// view's region of the base.
bool ViewNode::can_forward_pieces(const PoolVector<Piece>& pieces) const {
  return !pieces.empty() && !in_base_.selection && !overlaps_itself(in_base_.layout) &&
         std::all_of(pieces.begin(), pieces.end(), [&](const Piece& piece) {
           return is_whole(piece.region.layout, in_base_.layout.shape);
         });
}

void record_view(const Tensor& view, const Tensor& parent, FunctionRef<Layout()> layout) {
  auto node = make_ref<ViewNode>(view);
  if (impl(parent).base.defined()) node->set_parent(edge_of(parent), layout());
  node->set_metadata(current_op(), view.shape(), view.dtype());
  impl(view).history.node = node.release();
  mark_up_to_date(view);
}

void refresh_view(const Tensor& view) {
  const int64_t wanted = current_base_node(view);
  if (cached_base_node(view) == wanted) return;
  if (impl(base_of(view)).history.state == History::State::NonLeaf) check_shares_storage(view);

  // Dropping the old node can run users' code, so that waits until the lock is gone.
  Edge previous;
  const std::lock_guard lock(view_history_mutex);
  if (cached_base_node(view) == wanted) return;
  auto* cached = static_cast<ViewNode*>(impl(view).history.node);
  auto node = make_ref<ViewNode>(view);
  node->set_metadata(cached != nullptr ? cached->name() : "view", view.shape(), view.dtype());
  if (cached != nullptr && (!may_be_observed(view, *cached) || has_values_of(view, *cached))) {
    const Observers* observers = cached->observers();
    if (observers != nullptr && observers->hooks) node->ensure_observers().hooks = observers->hooks;
    node->link_to(cached);
    impl(view).history.node = node.release();
  } else {
    carry_retain_grad(view, *node);
    previous = exchange_node(view, std::move(node));
  }
  mark_up_to_date(view);
}

PoolVector<Node*> nodes_of_values(const Tensor& x) {
  PoolVector<Node*> nodes = {edge_of(x).get()};
  if (!impl(x).base.defined()) return nodes;
  const std::lock_guard lock(view_history_mutex);
  while (!static_cast<ViewNode*>(nodes.back())->has_parent()) {
    Node* earlier = nodes.back()->edges()[ViewNode::kParent].get();
    if (earlier == nullptr || !has_values_of(x, *earlier)) break;
    nodes.push_back(earlier);
  }
  return nodes;
}

}  // namespace tapegrad
