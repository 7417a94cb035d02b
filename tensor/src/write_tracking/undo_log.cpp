#include "tensor/src/write_tracking/undo_log.h"

#include <algorithm>
#include <cstring>

#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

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
  if (offsets == nullptr) {
    Ref<Storage> values = Storage::allocate(storage.bytes);
    std::memcpy(values->data, storage.data, storage.bytes);
    snapshots_.push_back({version, std::move(values)});
    return;
  }
  const int64_t bytes = element_size(dtype);
  PageTable<Page>::for_each_span(*offsets, [&](const auto& span) {
    Page& page = pages_.find_or_create(span.page);
    const std::byte* page_start = storage.data + span.page * Page::kElements * bytes;
    for (int64_t i = 0; i < span.count; ++i) {
      const int64_t element = span.first + i * span.step;
      page.push(element, version, page_start + element * bytes, static_cast<size_t>(bytes));
    }
  });
}

Tensor UndoLog::rebuild(const Tensor& x, int64_t version) const {
  if (pages_.empty() && snapshots_.empty()) return {};
  // The first later snapshot holds every element that no write before it changed.
  const auto snapshot =
      std::partition_point(snapshots_.begin(), snapshots_.end(),
                           [&](const Snapshot& s) { return s.version <= version; });
  const bool has_snapshot = snapshot != snapshots_.end();
  const Tensor later = has_snapshot ? wrap_storage(snapshot->values, layout_of(x), x.dtype()) : x;

  Tensor rebuilt;
  const auto bytes = static_cast<size_t>(element_size(x.dtype()));
  size_t done = 0;
  PageTable<Page>::for_each_span(Offsets(layout_of(x)), [&](const auto& span) {
    const Page* page = pages_.find(span.page);
    for (int64_t i = 0; page != nullptr && i < span.count; ++i) {
      const uint32_t at = page->first_after(span.first + i * span.step, version);
      if (at == 0 || (has_snapshot && page->entries[at].version > snapshot->version)) continue;
      if (!rebuilt.defined()) rebuilt = kernels::copy_of(later);
      std::memcpy(bytes_of(rebuilt) + (done + static_cast<size_t>(i)) * bytes,
                  &page->values[(at - 1) * bytes], bytes);
    }
    done += static_cast<size_t>(span.count);
  });
  return rebuilt.defined() || !has_snapshot ? rebuilt : later;
}

}  // namespace tapegrad
