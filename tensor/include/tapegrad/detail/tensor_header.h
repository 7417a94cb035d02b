#pragma once

#include <tapegrad/dtype.h>
#include <tapegrad/shape.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tapegrad::detail {

/// An intrusive, thread-safe reference count that starts at one.
class RefCount {
 public:
  void add() const noexcept { count_.fetch_add(1, std::memory_order_relaxed); }

  /// True if that was the last reference. A sole owner skips the locked instruction.
  bool drop() const noexcept {
    return count() == 1 || count_.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

  uint32_t count() const noexcept { return count_.load(std::memory_order_acquire); }

 private:
  mutable std::atomic<uint32_t> count_{1};
};

/// Where a tensor's elements lie in a flat buffer. Strides and offset count elements.
struct Layout {
  Shape shape;
  Strides strides;
  int64_t offset = 0;
};

/// The part of a tensor that inline accessors read. The rest is private to the library.
struct TensorHeader {
  RefCount refs;
  DType dtype = DType::Float32;
  bool contiguous = true;
  int64_t numel = 0;
  std::byte* data = nullptr;
  Layout layout;
};

void destroy(TensorHeader* header) noexcept;
[[noreturn]] void fail_undefined();

struct TensorAccess;

}  // namespace tapegrad::detail
