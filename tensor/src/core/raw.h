// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

#include <atomic>
#include <cassert>

#include "tensor/src/core/layout.h"

// What ops and kernels need of a tensor's memory. Nothing here is recorded.
namespace tapegrad {

struct detail::TensorAccess {
  static TensorHeader& header(const Tensor& x) {
    if (x.header_ == nullptr) fail_undefined();
    return *x.header_;
  }

  static Tensor adopt(TensorHeader* header) noexcept {
    Tensor x;
    x.header_ = header;
    return x;
  }
};

/// The number of AccessWatchers at work, on all threads.
inline constinit std::atomic<int> access_watcher_count{0};
inline bool may_be_watched() { return access_watcher_count.load(std::memory_order_relaxed) != 0; }
/// Tells this thread's AccessWatcher, if it has one.
[[gnu::cold]] void report_read(const Tensor& x);

/// Every handle to one tensor gives the same object, so its address identifies the tensor. Kernels
/// reach elements only through here, which is how `recompute` learns what a function reads.
inline const detail::TensorHeader& header_of(const Tensor& x) {
  if (may_be_watched()) report_read(x);
  return detail::TensorAccess::header(x);
}
inline bool is_same_tensor(const Tensor& a, const Tensor& b) {
  return &detail::TensorAccess::header(a) == &detail::TensorAccess::header(b);
}

inline const Layout& layout_of(const Tensor& x) { return detail::TensorAccess::header(x).layout; }
inline std::byte* bytes_of(const Tensor& x) { return header_of(x).data; }

/// The first element, for kernels that have already dispatched on the dtype. For a complex x, `T`
/// may be the type of its parts.
template <class T>
T* elements(const Tensor& x) {
  assert(element_size(x.dtype()) == sizeof(T) ||
         (is_complex(x.dtype()) && element_size(x.dtype()) == 2 * sizeof(T)));
  return reinterpret_cast<T*>(bytes_of(x));
}

template <class T>
T* elements_or_null(const Tensor& x) {
  return x.defined() ? elements<T>(x) : nullptr;
}

/// A new contiguous tensor whose elements are not set. Every op's result starts here.
Tensor allocate(const Shape& shape, DType dtype);

/// x's storage under another layout, like `as_strided` but with no history or base: a view for
/// kernels.
Tensor alias(const Tensor& x, Layout layout);

/// Whether the address ranges of two tensors overlap. Never false when they share an element.
bool may_share_memory(const Tensor& a, const Tensor& b);

/// Whether another tensor, or the tape, holds x's storage.
bool is_storage_shared(const Tensor& x);

/// Throws ValueError if x is read-only or overlaps itself.
void check_writable(const Tensor& x);

}  // namespace tapegrad
