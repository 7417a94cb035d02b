// Internal interface, open to autograd/.
#pragma once

#include <tapegrad/tensor.h>

#include <atomic>
#include <memory>
#include <optional>

#include "tensor/src/indexing/offsets.h"
#include "tensor/src/indexing/selection.h"
#include "tensor/src/memory/storage.h"
#include "tensor/src/write_tracking/write_site.h"

namespace tapegrad {

// Note [Write tracking]
// A saved tensor is valid if its storage's version counter is unchanged. Otherwise the storage's
// Overwrites decide, element by element. They are kept only while something is saved on the
// storage, and a write never looks at the saved tensors: it costs the elements it writes, and a
// check costs the elements that were saved.

struct Overwrites;

struct WriteLog : Pooled {
  WriteSite last_write;
  /// Owned. Atomic because any thread may drop the last save.
  std::atomic<Overwrites*> overwrites{nullptr};

  WriteLog() = default;
  WriteLog(const WriteLog&) = delete;
  WriteLog& operator=(const WriteLog&) = delete;
  ~WriteLog();

  void forget_overwrites() noexcept;
};

inline void add_save(Storage& storage) noexcept {
  storage.saves.fetch_add(1, std::memory_order_relaxed);
}

inline void drop_save(Storage& storage) noexcept {
  if (storage.saves.fetch_sub(1, std::memory_order_acq_rel) == 1 && storage.log != nullptr) {
    storage.log->forget_overwrites();
  }
}

/// Every change to existing elements is bracketed by one of these: construct it, run the kernel,
/// then `commit`. All that can fail happens in the constructor, which changes nothing.
class PendingWrite {
 public:
  /// A write to the selected elements of x, or to all of them if `selection` is null.
  PendingWrite(const Tensor& x, const Selection* selection, CallSite site);

  /// Bumps the version counter and stamps the elements. An empty write does neither.
  void commit() noexcept;

 private:
  struct DropSave {
    void operator()(Storage* storage) const noexcept { drop_save(*storage); }
  };

  /// Null for an empty write.
  Storage* storage_ = nullptr;
  /// Counts as a save, so that a thread that drops the last real one frees nothing in use here.
  std::unique_ptr<Storage, DropSave> pin_;
  WriteSite site_;
  bool stamped_ = false;
  /// Set for a stamped write that covers only part of the storage.
  std::optional<Offsets> offsets_;
};

/// x's values at the version at which it was saved, or else the write that destroyed them.
struct SavedValues {
  /// The values as they were: x itself, or a rebuilt copy. Undefined if they are lost.
  Tensor values;
  WriteSite overwritten_by;
};
SavedValues values_at_version(const Tensor& x, int64_t version);

}  // namespace tapegrad
