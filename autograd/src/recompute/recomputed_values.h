// Internal interface, open to grad_ops/src/derivatives/.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// The values that one walk over the tape has had computed again: see Note [Recompute]. Whatever
/// unpacks saved tensors makes one on its stack, and tells it of each node that it comes to.
class RecomputedValues {
 public:
  // Inlined, g++ 12 takes `innermost_` for a dangling pointer.
  [[gnu::noinline]] RecomputedValues();

  /// For a walk backwards that has come to the node of this number: drops those of later nodes.
  void drop_after(uint64_t node) {
    while (!values_.empty() && values_.rbegin()->first.first > node) values_.erase(--values_.end());
  }
  /// The same for a walk forwards: drops those of earlier nodes.
  void drop_before(uint64_t node) {
    while (!values_.empty() && values_.begin()->first.first < node) values_.erase(values_.begin());
  }

  /// `SavedTensor::unpack` for a deferred save, from the innermost walk on this thread.
  static Tensor unpack(DeferredSave& save, const char* saved_by, Node* edge);

 private:
  using Key = std::pair<uint64_t, const DeferredSave*>;
  struct Value {
    /// Keeps the key's address from being used again.
    SavedTensor deferred;
    SavedTensor computed;
  };

  const SavedTensor& find_or_compute(DeferredSave& save);

  static inline constinit thread_local RecomputedValues* innermost_ = nullptr;

  std::map<Key, Value, std::less<>, PoolAllocator<std::pair<const Key, Value>>> values_;
  ScopedValue<RecomputedValues*> in_use_;
};

}  // namespace tapegrad
