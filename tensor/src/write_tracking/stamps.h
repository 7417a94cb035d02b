// Internal interface, open to autograd/.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tensor/src/write_tracking/page_table.h"
#include "tensor/src/write_tracking/write_site.h"

namespace tapegrad {

/// For each element of a storage, the last write that destroyed its value.
///
/// A stamp holds the write's version in its high bits and the id of its call site in the low ones,
/// so later writes have larger stamps. Memory is bounded by the elements and source lines touched,
/// however many writes follow.
class Stamps {
 public:
  /// Makes room for `mark`, which then cannot fail. Null `offsets` means the whole storage.
  void reserve(const Offsets* offsets, const WriteSite& site);
  void mark(const Offsets* offsets, const WriteSite& site, int64_t version) noexcept;

  /// A write after `version` to one of `offsets`, if there was any.
  std::optional<WriteSite> write_after(int64_t version, const Offsets& offsets) const;

 private:
  static constexpr int kSiteBits = 16;
  static constexpr size_t kUnknownSite = (size_t{1} << kSiteBits) - 1;

  struct Page {
    static constexpr int64_t kElements = 512;
    int64_t newest = 0;
    std::array<int64_t, kElements> stamps{};
  };

  size_t site_id(const WriteSite& site) const noexcept;

  PoolVector<WriteSite> sites_;
  int64_t whole_storage_ = 0;
  PageTable<Page> pages_;
};

}  // namespace tapegrad
