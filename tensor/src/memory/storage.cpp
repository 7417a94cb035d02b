#include "tensor/src/memory/storage.h"

#include <memory>
#include <new>

#include "tensor/src/write_tracking/access_watcher.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {
namespace {

static_assert(sizeof(Storage) % 16 == 0, "inline elements must be aligned");

// From this size on, inline elements are worth the padding that aligns them to a cache line.
constexpr size_t kAlignedBytes = 256;
constexpr size_t kLargestPadding = kCacheLine - 16;

bool fits_inline(size_t bytes) {
  return bytes <= kLargestSmallBlock - sizeof(Storage) - kLargestPadding;
}

size_t inline_block_bytes(size_t bytes) {
  return sizeof(Storage) + bytes + (bytes >= kAlignedBytes ? kLargestPadding : 0);
}

Ref<Storage> new_header(size_t block_bytes) {
  return Ref<Storage>::adopt(new (allocate_bytes(block_bytes)) Storage);
}

void report_new(const Storage& storage) {
  if (is_watched()) access_watcher->on_new_storage(storage);
}

}  // namespace

Ref<Storage> Storage::allocate(size_t bytes) {
  if (!fits_inline(bytes)) {
    // Until its size is set, the header is a valid empty storage that unwinding can free.
    Ref<Storage> storage = new_header(sizeof(Storage));
    storage->data = static_cast<std::byte*>(allocate_bytes(bytes));
    storage->bytes = bytes;
    report_new(*storage);
    return storage;
  }
  Ref<Storage> storage = new_header(inline_block_bytes(bytes));
  storage->data = reinterpret_cast<std::byte*>(storage.get() + 1);
  if (bytes >= kAlignedBytes) {
    storage->data += -reinterpret_cast<uintptr_t>(storage->data) % kCacheLine;
  }
  storage->bytes = bytes;
  report_new(*storage);
  return storage;
}

Ref<Storage> Storage::borrow(std::byte* data, size_t bytes, ExternalMemory external) {
  Ref<Storage> storage = new_header(sizeof(Storage));
  report_new(*storage);
  storage->external = new ExternalMemory(std::move(external));
  storage->data = data;
  storage->bytes = bytes;
  return storage;
}

void destroy(Storage* storage) noexcept {
  delete storage->log;
  size_t block_bytes = sizeof(Storage);
  if (storage->external != nullptr) {
    if (storage->external->deleter) storage->external->deleter();
    delete storage->external;
  } else if (fits_inline(storage->bytes)) {
    block_bytes = inline_block_bytes(storage->bytes);
  } else {
    free_bytes(storage->data, storage->bytes);
  }
  free_bytes(storage, block_bytes);
}

}  // namespace tapegrad
