#pragma once

#include <cstdint>

#include "autograd/src/tape/packed_layout.h"
#include "tensor/src/memory/ref.h"

namespace tapegrad {

struct DeferredSave;

void destroy(Node* node) noexcept;

/// Where a gradient goes. Null for an input that is not tracked.
using Edge = Ref<Node>;

/// A tensor kept for backward, as PyTorch's SavedVariable: its storage, layout, version and edge,
/// but never its handle. In `h[t + 1] = f(h[t])` a handle would close a cycle through h.
class SavedTensor {
 public:
  SavedTensor() = default;
  SavedTensor(const SavedTensor&) = delete;
  SavedTensor& operator=(const SavedTensor&) = delete;
  ~SavedTensor();

  /// Saves an input or an intermediate value.
  void save(const Tensor& x);
  /// Saves the op's own result. An edge to its node would be a cycle, so it keeps none.
  void save_result(const Tensor& result);
  /// Saves x's values, with `edge` as their history.
  void save(const Tensor& x, Edge edge);
  /// Saves the values that `other` holds or has deferred, without their history.
  void share_values(const SavedTensor& other);
  /// Lets go of the values, which `source` will compute again: see Note [Recompute].
  void defer_to(DeferredSave& source) noexcept;
  void release() noexcept;

  /// Stays true once it is released.
  bool was_saved() const { return role_ != Role::Unused; }
  bool is_result() const { return role_ == Role::Result; }
  Node* edge() const { return edge_.get(); }
  /// Both are null if it is unused or released.
  const Storage* storage() const { return storage_.get(); }
  DeferredSave* deferred() const { return storage_ ? nullptr : deferred_; }

  /// The values as they were saved, tracked through `edge` if ops are being recorded. Throws
  /// AutogradError if they were released or overwritten.
  Tensor unpack(const char* saved_by, Node* edge) const;

 private:
  enum class Role : uint8_t { Unused, Input, Result };

  void drop_values() noexcept;

  Ref<Storage> storage_;
  union {
    /// While there is a storage.
    int64_t version_;
    /// Otherwise. It holds a reference to its segment.
    DeferredSave* deferred_ = nullptr;
  };
  Edge edge_;
  [[no_unique_address]] PackedLayout layout_;
  Role role_ = Role::Unused;
};

}  // namespace tapegrad
