#pragma once

#include <tapegrad/detail/tensor_header.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "tensor/src/memory/allocator.h"
#include "tensor/src/memory/ref.h"

namespace tapegrad {

struct WriteLog;

/// Memory that the caller of `from_blob` owns, and its deleter.
struct ExternalMemory : Pooled {
  std::function<void()> deleter;
  bool read_only = false;
};

/// A buffer and its version, shared by a base, its views and its `detach()`es, which all have one
/// dtype. Small buffers follow the header in the same block.
struct Storage {
  detail::RefCount refs;
  /// Saved tensors alive on this buffer. While there are none, writes are not tracked by element.
  std::atomic<uint32_t> saves{0};
  int64_t version = 0;
  std::byte* data = nullptr;
  size_t bytes = 0;
  /// Null until the first write.
  WriteLog* log = nullptr;
  /// Null if the buffer is ours.
  ExternalMemory* external = nullptr;

  bool read_only() const { return external != nullptr && external->read_only; }

  static Ref<Storage> allocate(size_t bytes);
  /// If this throws, `external.deleter` is not called.
  static Ref<Storage> borrow(std::byte* data, size_t bytes, ExternalMemory external);
};

void destroy(Storage* storage) noexcept;

}  // namespace tapegrad
