// Internal interface, open to grad_ops/.
#pragma once

#include <memory>

#include "autograd/src/gradients/gradient.h"
#include "autograd/src/tape/node.h"
#include "autograd/src/views/region.h"

namespace tapegrad {

// Note [Observed views]
// A view is *observed* if it has a hook, retains its gradient or is an input of grad(). The views
// nested in it then send their gradients from parent to parent, rather than straight to the base.
//
// Any recorded write gives a base a new node, and its views new ones when they are next used. If
// the write missed a view, all its nodes stand for the same values, and each links to the one
// before. Each runs the hooks on its own gradient and sends that to its own base. It also *shows*
// it to the earlier node, so the oldest has the whole sum for `retain_grad` and grad().
//
// Unless something may be observing the view, a link is made without asking what was written. That
// is safe, since observers are only ever put on nodes whose elements have not been written since.
class ViewNode final : public NodeOf<2> {
 public:
  static constexpr int kBase = 0;
  /// The node of the view that this one was taken from, or else an earlier node of this view.
  static constexpr int kParent = 1;

  explicit ViewNode(const Tensor& view);

  void set_parent(Edge parent, Layout layout);
  bool has_parent() const { return in_parent_ != nullptr; }
  /// Takes over the reference to `earlier`.
  void link_to(ViewNode* earlier) noexcept;
  /// Whether it has a parent, or links to a node that has.
  bool is_nested() const { return is_nested_; }
  const Region& in_base() const { return in_base_; }

  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

 private:
  struct PooledLayout : Layout, Pooled {};

  void send_to_parent(BackwardStep& step);
  bool can_forward_pieces(const PoolVector<Piece>& pieces) const;

  Region in_base_;
  std::unique_ptr<PooledLayout> in_parent_;
  bool is_nested_ = false;
};

/// Gives a new, tracked view of `parent` its first node. `layout` is its place in a contiguous
/// parent, and is needed only if the parent is itself a view.
void record_view(const Tensor& view, const Tensor& parent, FunctionRef<Layout()> layout);

/// Gives a tracked view a new node if its base's history has been rewritten.
void refresh_view(const Tensor& view);

/// The nodes that stand for the tracked x's present values, from the newest to the oldest.
PoolVector<Node*> nodes_of_values(const Tensor& x);

}  // namespace tapegrad
