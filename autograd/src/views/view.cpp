#include "autograd/src/views/view.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/views/region.h"

namespace tapegrad {
namespace {

/// See Note [Regions].
class ViewNode final : public NodeOf<2> {
 public:
  static constexpr int kBase = 0;
  static constexpr int kParent = 1;

  explicit ViewNode(const Tensor& view) : in_base_(region_in_base(view, nullptr)) {
    is_view = true;
    edges()[kBase] = Edge::share(impl(base_of(view)).history.node);
  }

  void set_parent(Edge parent, Layout layout) {
    in_parent_.reset(new PooledLayout{std::move(layout), {}});
    edges()[kParent] = std::move(parent);
  }

  void backward(BackwardStep& step) override {
    Gradient& gradient = step.gradient();
    if (gradient.is_zero()) return;
    if (in_parent_ && (step.asks_for_views() || edges()[kBase]->has_observed_view)) {
      return step.send(kParent, {*in_parent_, nullptr}, gradient.take());
    }
    if (!can_forward_pieces(gradient.pieces())) return step.send(kBase, in_base_, gradient.take());
    for (Piece& piece : gradient.take_pieces()) {
      step.send(kBase, {in_base_.layout, piece.region.selection}, std::move(piece.values));
    }
    if (!gradient.is_zero()) step.send(kBase, in_base_, gradient.take());
  }

 private:
  struct PooledLayout : Layout, Pooled {};

  /// Whether each piece selects from the whole view, so that its Selection applies unchanged to the
  /// view's region of the base.
  bool can_forward_pieces(const PoolVector<Piece>& pieces) const {
    return !pieces.empty() && !in_base_.selection && !overlaps_itself(in_base_.layout) &&
           std::all_of(pieces.begin(), pieces.end(), [&](const Piece& piece) {
             return is_whole(piece.region.layout, in_base_.layout.shape);
           });
  }

  Region in_base_;
  std::unique_ptr<PooledLayout> in_parent_;
};

void extend_route(PoolVector<Layout>& route, const Shape& shape, ViewTransform transform) {
  std::optional<Layout> stage;
  if (!route.empty()) stage = transform(route.back());
  if (stage) {
    route.back() = std::move(*stage);
  } else {
    route.push_back(transform(contiguous_layout(shape)).value());
  }
}

History::State state_of_view_of(const Tensor& x) {
  using enum History::State;
  const History& parent = impl(x).history;
  if (thread_state.grad_enabled) return parent.is_no_grad_view() ? parent.state : View;
  return parent.state == DetachedView || is_tracked(x) ? DetachedView : NoGradView;
}

/// A view's node is up to date while these two agree.
std::atomic_ref<int64_t> cached_base_node(const Tensor& view) {
  return std::atomic_ref(impl(view).history.valid_for);
}
int64_t current_base_node(const Tensor& view) {
  return static_cast<int64_t>(impl(base_of(view)).history.node->number()) + 1;
}

/// Returns the node that the view had.
Edge attach(const Tensor& view, Edge node) noexcept {
  Edge previous = exchange_node(view, std::move(node));
  cached_base_node(view).store(current_base_node(view), std::memory_order_release);
  return previous;
}

}  // namespace

Tensor make_destination_view(const Tensor& x, ViewTransform transform) {
  const TensorImpl& parent = impl(x);
  std::optional<Layout> layout = transform(parent.layout);
  if (!layout) return {};
  Tensor result = alias(x, std::move(*layout));
  TensorImpl& view = impl(result);
  view.base = base_of(x);
  view.history.state = state_of_view_of(x);
  const bool may_be_tracked =
      view.history.state != History::State::DetachedView && is_differentiable(view.dtype);
  if (may_be_tracked && !view.base.is_contiguous()) {
    view.route = parent.route;
    extend_route(view.route, x.shape(), transform);
  }
  return result;
}

Tensor make_view(const Tensor& x, ViewTransform transform) {
  Tensor view = make_destination_view(x, transform);
  // A stale tensor can still be looked at through views; using one in an op is what fails.
  if (!view.defined() || !is_tracked(view) || is_stale(base_of(view))) return view;
  auto node = make_ref<ViewNode>(view);
  if (impl(x).base.defined()) {
    node->set_parent(edge_of(x), transform(contiguous_layout(x.shape())).value());
  }
  node->set_metadata(current_op(), view.shape(), view.dtype());
  attach(view, std::move(node));
  return view;
}

void refresh_view(const Tensor& view) {
  const int64_t wanted = current_base_node(view);
  if (cached_base_node(view).load(std::memory_order_acquire) == wanted) return;

  // Threads that only read a view may all find it out of date. Dropping its old node can run users'
  // code, so that waits until the lock is gone.
  static constinit std::mutex mutex;
  Edge previous;
  const std::lock_guard lock(mutex);
  if (cached_base_node(view).load(std::memory_order_relaxed) == wanted) return;
  const Node* cached = impl(view).history.node;
  auto node = make_ref<ViewNode>(view);
  node->set_metadata(cached != nullptr ? cached->name() : "view", view.shape(), view.dtype());
  carry_retain_grad(view, *node);
  previous = attach(view, std::move(node));
}

Tensor view_region(const Tensor& gradient, const Layout& layout) {
  if (is_whole(layout, gradient.shape())) return gradient;
  return make_view(gradient, [&](const Layout& whole) {
    return Layout{layout.shape, layout.strides, whole.offset + layout.offset};
  });
}

Tensor reshape_or_copy(const Tensor& x, const Shape& shape) {
  const auto transform = [&](const Layout& layout) { return reshaped(layout, shape); };
  Tensor view = make_view(x, transform);
  return view.defined() ? view : make_view(x.clone(), transform);
}

}  // namespace tapegrad
