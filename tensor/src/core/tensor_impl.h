// Internal interface, open to autograd/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "tensor/src/core/raw.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/memory/ref.h"
#include "tensor/src/memory/storage.h"

namespace tapegrad {

class Node;
class GradSlot;
class RecordedWrites;

/// A tensor's autograd metadata. This layer only carries it.
struct History {
  /// A base is in one of the first four states, and a view in one of the last three.
  ///
  ///     Untracked, FrozenLeaf, any untracked view  -- requires_grad_() -------->  Leaf
  ///     Leaf                                       -- requires_grad_(false) --->  FrozenLeaf
  ///     Untracked, FrozenLeaf, NonLeaf             -- recorded op or write ---->  NonLeaf
  enum class State : uint8_t {
    /// Ops on it are not recorded.
    Untracked,
    /// Untracked, but it keeps its node, so its hooks return with `requires_grad_()`.
    FrozenLeaf,
    /// Tracked because the user asked.
    Leaf,
    /// Tracked because a recorded op made it or wrote to it.
    NonLeaf,
    /// Tracked whenever its base is.
    View,
    /// Made under NoGradGuard from an untracked tensor: like View, but it refuses recorded writes.
    NoGradView,
    /// Made under NoGradGuard from a tracked tensor: never tracked, and it refuses recorded writes.
    DetachedView,
  };

  /// Owned. Where the gradient goes, PyTorch's `grad_fn`. A view's is a cache: use `edge_of`.
  Node* node = nullptr;
  /// Owned. Holds `grad()`; null until there is a use for it.
  GradSlot* slot = nullptr;
  /// Owned. Null until someone asks which of this base's views a write has reached.
  RecordedWrites* writes = nullptr;
  /// Tells whether `node` is current. For a base, the storage version that `node` produced; for a
  /// view, one more than the number of the base's node when `node` was made.
  int64_t valid_for = 0;
  State state = State::Untracked;

  bool is_tracked_base() const { return state == State::Leaf || state == State::NonLeaf; }
  bool is_no_grad_view() const {
    return state == State::NoGradView || state == State::DetachedView;
  }
};

/// Upcall, defined in autograd/: frees what `history` owns.
void release(History& history) noexcept;

struct TensorImpl : detail::TensorHeader, Pooled {
  Ref<Storage> storage;
  /// For a view, the root of its chain of views, as PyTorch's `_base`.
  Tensor base;
  /// For a view of a base that is not contiguous: see Note [Regions] in autograd/.
  PoolVector<Layout> route;
  History history;
};

inline TensorImpl& impl(const Tensor& x) {
  return static_cast<TensorImpl&>(detail::TensorAccess::header(x));
}

/// A tensor over `storage`, without history and with no base.
Tensor wrap_storage(Ref<Storage> storage, Layout layout, DType dtype);

}  // namespace tapegrad
