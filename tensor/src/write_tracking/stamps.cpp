#include "tensor/src/write_tracking/stamps.h"

#include <algorithm>

namespace tapegrad {

size_t Stamps::site_id(const WriteSite& site) const noexcept {
  for (size_t id = sites_.size(); id-- > 0;) {
    const WriteSite& known = sites_[id];
    if (known.call.line == site.call.line && known.call.file == site.call.file &&
        known.op == site.op) {
      return id;
    }
  }
  return kUnknownSite;
}

void Stamps::reserve(const Offsets* offsets, const WriteSite& site) {
  if (site_id(site) == kUnknownSite && sites_.size() < kUnknownSite) sites_.push_back(site);
  if (offsets == nullptr) return;
  PageTable<Page>::for_each_span(*offsets,
                                 [&](const auto& span) { pages_.find_or_create(span.page); });
}

void Stamps::mark(const Offsets* offsets, const WriteSite& site, int64_t version) noexcept {
  const int64_t stamp = version << kSiteBits | static_cast<int64_t>(site_id(site));
  if (offsets == nullptr) {
    whole_storage_ = stamp;
    return;
  }
  PageTable<Page>::for_each_span(*offsets, [&](const auto& span) {
    Page& page = pages_.find_or_create(span.page);
    page.newest = stamp;
    for (int64_t i = 0; i < span.count; ++i) page.stamps[span.first + i * span.step] = stamp;
  });
}

std::optional<WriteSite> Stamps::write_after(int64_t version, const Offsets& offsets) const {
  const int64_t too_new = (version + 1) << kSiteBits;
  int64_t culprit = whole_storage_;
  if (culprit < too_new && !pages_.empty()) {
    PageTable<Page>::for_each_span(offsets, [&](const auto& span) {
      const Page* page = pages_.find(span.page);
      if (page == nullptr || page->newest < too_new) return;
      int64_t newest = culprit;
      for (int64_t i = 0; i < span.count; ++i) {
        newest = std::max(newest, page->stamps[span.first + i * span.step]);
      }
      culprit = newest;
    });
  }
  if (culprit < too_new) return std::nullopt;
  const size_t id = static_cast<size_t>(culprit) & kUnknownSite;
  return id < sites_.size() ? sites_[id] : WriteSite{"a write", {}};
}

}  // namespace tapegrad
