#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <unordered_map>

#include "tensor/src/indexing/offsets.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// A `Page` for each run of kElements elements of a storage that has been touched.
template <class Page>
class PageTable {
 public:
  static constexpr int64_t kElements = Page::kElements;

  /// The part of a run of offsets that lies in one page. `first` counts from the page's start.
  struct Span {
    int64_t page;
    int64_t first;
    int64_t count;
    int64_t step;
  };

  /// Visits `offsets` page by page, in row-major order.
  template <class Visit>
  static void for_each_span(const Offsets& offsets, const Visit& visit) {
    offsets.for_each_run([&](int64_t offset, int64_t count, int64_t step) {
      while (count > 0) {
        const int64_t first = offset % kElements;
        const int64_t room = step > 0 ? kElements - 1 - first : first;
        const int64_t taken = step == 0 ? count : std::min(count, room / std::abs(step) + 1);
        visit(Span{offset / kElements, first, taken, step});
        offset += taken * step;
        count -= taken;
      }
    });
  }

  Page& find_or_create(int64_t page) { return pages_[page]; }

  const Page* find(int64_t page) const {
    const auto found = pages_.find(page);
    return found != pages_.end() ? &found->second : nullptr;
  }

  bool empty() const { return pages_.empty(); }

 private:
  std::unordered_map<int64_t, Page, std::hash<int64_t>, std::equal_to<>,
                     PoolAllocator<std::pair<const int64_t, Page>>>
      pages_;
};

}  // namespace tapegrad
