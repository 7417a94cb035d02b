#pragma once

#include "autograd/src/tape/node.h"
#include "tensor/src/core/tensor_impl.h"

namespace tapegrad {

/// The tensor whose history x shares: its base, or x itself.
inline const Tensor& base_of(const Tensor& x) { return impl(x).base.defined() ? impl(x).base : x; }

/// False for a tensor that was not yet tracked when `recompute` first ran the running function.
[[gnu::cold]] bool is_seen_as_tracked(const Tensor& x);

inline bool is_tracked(const Tensor& x) {
  return impl(base_of(x)).history.is_tracked_base() &&
         impl(x).history.state != History::State::DetachedView &&
         (!may_be_watched() || is_seen_as_tracked(x));
}

/// Whether an unrecorded write has changed this base since its node computed it.
inline bool is_stale(const Tensor& base) {
  const TensorImpl& self = impl(base);
  return self.history.state == History::State::NonLeaf &&
         self.history.valid_for != self.storage->version;
}

/// Throws AutogradError for a view that `Module::to` has left behind on its base's old elements.
void check_shares_storage(const Tensor& x);

/// Where x's gradient goes now, or null. Throws AutogradError if x's base is stale.
Edge edge_of(const Tensor& x);

/// Whether backward stores x's gradient.
bool retains_grad(const Tensor& x);

/// Makes `retain_grad()` on x apply to `node` too. It may throw, so call it before `set_history`.
void carry_retain_grad(const Tensor& x, Node& node);

/// Replaces x's node, from which a retained gradient then comes. Returns the old one.
Edge exchange_node(const Tensor& x, Edge node) noexcept;

/// Makes `node` the `grad_fn` of x at its current version. x is not a view.
void set_history(const Tensor& x, Edge node) noexcept;

/// Makes the untracked x an Untracked base over the same elements.
void detach_from_base(const Tensor& x) noexcept;

}  // namespace tapegrad
