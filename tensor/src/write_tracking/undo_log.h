#pragma once

#include <tapegrad/tensor.h>

#include <array>
#include <cstdint>

#include "tensor/src/memory/storage.h"
#include "tensor/src/write_tracking/page_table.h"

namespace tapegrad {

/// The values that writes under PreserveSavedGuard replaced in one storage. A write keeps whichever
/// is cheapest: a snapshot of the storage, snapshots of the pages it touches, or single elements.
class UndoLog {
 public:
  /// Copies the values that the write which produces `version` will overwrite. Null `offsets` means
  /// the whole storage. If that write never happens the copy is harmless: it equals what is there.
  void save_old_values(const Storage& storage, DType dtype, const Offsets* offsets,
                       int64_t version);

  /// A copy of x, which lies in the storage, as it was at `version`; undefined if no logged write
  /// affects it. Costs x's elements times the logarithm of the writes to each.
  Tensor rebuild(const Tensor& x, int64_t version) const;

 private:
  /// One element's value before one write. An element's entries form a list from the newest to the
  /// oldest, with skew-binary jump pointers to search it in logarithmic time. Entry 0 ends every
  /// list.
  struct Entry {
    int64_t version = 0;
    uint32_t older = 0;
    uint32_t jump = 0;
    uint32_t depth = 0;
  };

  /// The storage, or one page of it, before the write that produced `version`.
  template <class Values>
  struct Snapshot {
    int64_t version;
    Values values;
  };

  struct Page {
    static constexpr int64_t kElements = 64;
    std::array<uint32_t, kElements> newest{};
    PoolVector<Entry> entries{1};
    /// The value of each entry after the first.
    PoolVector<std::byte> values;
    PoolVector<Snapshot<PoolVector<std::byte>>> snapshots;

    void push(int64_t element, int64_t version, const std::byte* value, size_t bytes);
    /// The entry of the first write after `version`, or 0.
    uint32_t first_after(int64_t element, int64_t version) const;
  };

  PageTable<Page> pages_;
  PoolVector<Snapshot<Ref<Storage>>> snapshots_;
};

}  // namespace tapegrad
