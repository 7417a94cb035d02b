#include "tensor/src/write_tracking/undo_log.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Of entries or snapshots in order of version. Null if there is none.
template <class Item>
const Item* first_later(const PoolVector<Item>& items, int64_t version) {
  const auto first = std::partition_point(
      items.begin(), items.end(), [&](const Item& item) { return item.version <= version; });
  return first != items.end() ? &*first : nullptr;
}

}  // namespace

void UndoLog::Page::push(int64_t element, int64_t version, const std::byte* value, size_t bytes) {
  const uint32_t older = newest[element];
  const Entry parent = entries[older];
  const Entry skipped = entries[parent.jump];
  const bool equal_jumps =
      parent.depth - skipped.depth == skipped.depth - entries[skipped.jump].depth;
  values.resize(entries.size() * bytes);
  std::memcpy(&values[values.size() - bytes], value, bytes);
  entries.push_back({version, older, equal_jumps ? skipped.jump : older, parent.depth + 1});
  newest[element] = static_cast<uint32_t>(entries.size() - 1);
}

uint32_t UndoLog::Page::first_after(int64_t element, int64_t version) const {
  uint32_t at = newest[element];
  if (entries[at].version <= version) return 0;
  while (entries[entries[at].older].version > version) {
    at = entries[entries[at].jump].version > version ? entries[at].jump : entries[at].older;
  }
  return at;
}

void UndoLog::save_old_values(const Storage& storage, DType dtype, const Offsets* offsets,
                              int64_t version) {
  const auto bytes = static_cast<size_t>(element_size(dtype));
  const auto written = offsets != nullptr ? static_cast<size_t>(offsets->layout.shape.numel()) : 0;
  if (offsets == nullptr || 2 * written * bytes >= storage.bytes) {
    Ref<Storage> values = Storage::allocate(storage.bytes);
    std::memcpy(values->data, storage.data, storage.bytes);
    snapshots_.push_back({version, std::move(values)});
    return;
  }
  // Pages that are visited again count again, which errs on the side of single elements.
  size_t pages = 0;
  int64_t last_page = -1;
  PageTable<Page>::for_each_span(*offsets, [&](const auto& span) {
    if (std::exchange(last_page, span.page) != span.page) ++pages;
  });
  const size_t page_bytes = Page::kElements * bytes;
  // Pages are far quicker, and the lists of entries have up to as much again in reserve.
  const bool by_pages = pages * page_bytes <= 2 * written * (sizeof(Entry) + bytes);

  PageTable<Page>::for_each_span(*offsets, [&](const auto& span) {
    Page& page = pages_.find_or_create(span.page);
    const size_t start = static_cast<size_t>(span.page) * page_bytes;
    if (!by_pages) {
      for (int64_t i = 0; i < span.count; ++i) {
        const int64_t element = span.first + i * span.step;
        page.push(element, version, storage.data + start + element * bytes, bytes);
      }
    } else if (page.snapshots.empty() || page.snapshots.back().version != version) {
      PoolVector<std::byte> values(std::min(page_bytes, storage.bytes - start));
      std::memcpy(values.data(), storage.data + start, values.size());
      page.snapshots.push_back({version, std::move(values)});
    }
  });
}

Tensor UndoLog::rebuild(const Tensor& x, int64_t version) const {
  // The first later snapshot holds every element that no write before it changed.
  const auto* whole = first_later(snapshots_, version);
  Tensor later = whole != nullptr ? wrap_storage(whole->values, layout_of(x), x.dtype()) : Tensor();
  if (pages_.empty()) return later;

  Tensor rebuilt;
  const auto bytes = static_cast<size_t>(element_size(x.dtype()));
  const auto restore = [&](int64_t position, const std::byte* values, int64_t count) {
    if (!rebuilt.defined()) rebuilt = kernels::copy_of(whole != nullptr ? later : x);
    std::memcpy(bytes_of(rebuilt) + position * bytes, values, count * bytes);
  };
  int64_t done = 0;
  PageTable<Page>::for_each_span(Offsets(layout_of(x)), [&](const auto& span) {
    const int64_t position = std::exchange(done, done + span.count);
    const Page* page = pages_.find(span.page);
    if (page == nullptr) return;
    int64_t until = whole != nullptr ? whole->version : INT64_MAX;
    const auto* part = first_later(page->snapshots, version);
    if (part != nullptr && part->version < until) {
      until = part->version;
      const int64_t run = span.step == 1 ? span.count : 1;
      for (int64_t i = 0; i < span.count; i += run) {
        restore(position + i, part->values.data() + (span.first + i * span.step) * bytes, run);
      }
    }
    const Entry* entry = first_later(page->entries, version);
    if (entry == nullptr || entry->version > until) return;
    for (int64_t i = 0; i < span.count; ++i) {
      const uint32_t at = page->first_after(span.first + i * span.step, version);
      if (at == 0 || page->entries[at].version > until) continue;
      restore(position + i, &page->values[(at - 1) * bytes], 1);
    }
  });
  return rebuilt.defined() ? rebuilt : later;
}

}  // namespace tapegrad
