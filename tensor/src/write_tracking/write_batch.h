// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

#include <utility>

#include "tensor/src/memory/allocator.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {

/// Unrecorded writes to several tensors, which happen all together or not at all. Adding one does
/// everything that can throw, and changes nothing.
class WriteBatch {
 public:
  /// `expected` is how many writes to make room for.
  explicit WriteBatch(CallSite site, size_t expected = 0) : site_(site) {
    writes_.reserve(expected);
  }

  /// A write to the selected elements of x, or to all of them. The caller runs its kernel just
  /// before `commit`, and keeps x alive until then.
  void add(const Tensor& x, const Selection* selection = nullptr);

  /// A copy, which `commit` makes. `from` must not share memory with any destination.
  void add_copy(const Tensor& to, Tensor from);

  void commit();

 private:
  CallSite site_;
  /// Outlives `writes_`, which refer to the destinations' storages.
  PoolVector<std::pair<Tensor, Tensor>> copies_;
  PoolVector<PendingWrite> writes_;
};

}  // namespace tapegrad
