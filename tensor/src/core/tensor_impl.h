#pragma once

#include <tapegrad/tensor.h>

#include <utility>

#include "tensor/src/core/layout.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/memory/ref.h"
#include "tensor/src/memory/storage.h"

namespace tapegrad {

class Node;
class GradSlot;

/// The autograd layer's part of a tensor. This layer only carries it.
struct History {
  /// Owned. Where the gradient goes; for a view, a cache that `edge_of` checks.
  Node* node = nullptr;
  /// Owned. The stored gradient, if this tensor has been given room for one.
  GradSlot* slot = nullptr;
  /// When `node` was last right: for a base the storage's version, for a view its base's node.
  int64_t version = 0;
  /// For a base: whether ops on it are recorded.
  bool tracked = false;
  /// For a base: tracked because the user asked, not because an op made it.
  bool leaf = false;
  /// For a view: made under NoGradGuard, so it takes no recorded write.
  bool made_without_grad = false;
  /// For a view: made under NoGradGuard from a tracked tensor, so it does not follow its base.
  bool cut_off = false;
};

/// Upcall, defined in autograd/: frees `node` and `slot`.
void release(History& history) noexcept;

struct TensorImpl : detail::TensorHeader, Pooled {
  Ref<Storage> storage;
  /// For a view, the tensor that is not a view from which it came, however many steps away.
  Tensor base;
  /// For a view of a base that is not contiguous: see Note [Regions] in autograd/.
  PoolVector<Layout> route;
  History history;
};

struct detail::TensorAccess {
  static TensorImpl& impl(const Tensor& x) {
    if (x.header_ == nullptr) fail_undefined();
    return *static_cast<TensorImpl*>(x.header_);
  }

  static Tensor adopt(TensorImpl* impl) noexcept {
    Tensor x;
    x.header_ = impl;
    return x;
  }
};

inline TensorImpl& impl(const Tensor& x) { return detail::TensorAccess::impl(x); }
inline const Layout& layout_of(const Tensor& x) { return impl(x).layout; }
inline std::byte* bytes_of(const Tensor& x) { return impl(x).data; }

/// The first element, for kernels that have already settled the dtype.
template <class T>
T* elements(const Tensor& x) {
  return reinterpret_cast<T*>(impl(x).data);
}

/// A new contiguous tensor whose elements are not set. Every op's result starts here.
Tensor allocate(const Shape& shape, DType dtype);

/// A tensor over `storage`, without history and with no base.
Tensor wrap_storage(Ref<Storage> storage, Layout layout, DType dtype);

/// Other elements of x's storage, without history and with no base: a view for kernels.
inline Tensor alias(const Tensor& x, Layout layout) {
  return wrap_storage(impl(x).storage, std::move(layout), x.dtype());
}

/// Whether the address ranges of two tensors meet. Never false when they share an element.
bool may_share_memory(const Tensor& a, const Tensor& b);

}  // namespace tapegrad
