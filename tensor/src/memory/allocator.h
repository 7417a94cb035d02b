// Internal interface, open to all higher layers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace tapegrad {

/// Blocks up to this size come from a per-thread cache and are aligned to 16 bytes. Larger ones
/// come from a shared cache and are aligned to a cache line.
inline constexpr size_t kLargestSmallBlock = 4360;
inline constexpr size_t kCacheLine = 64;

/// Throws OutOfMemoryError.
[[gnu::malloc, gnu::returns_nonnull]] void* allocate_bytes(size_t bytes);

/// `bytes` is the size that was asked for. Any thread may free.
void free_bytes(void* block, size_t bytes) noexcept;

/// The size of the machine's memory in bytes, or the container's limit if that is less.
size_t machine_memory() noexcept;

/// Updates `MemoryStats::live_nodes`.
void count_nodes(int64_t change) noexcept;

/// For tests: lets `count` allocations succeed and makes the next one fail. -1 turns it off.
/// Returns what was left of the previous count, which is negative if that failure happened.
int64_t fail_allocation_after(int64_t count) noexcept;

/// Derive from this to have `new` use the pool.
struct Pooled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the pool needs the sized form of delete.
  static void* operator new(size_t bytes) { return allocate_bytes(bytes); }
  static void operator delete(void* block, size_t bytes) noexcept { free_bytes(block, bytes); }
};

template <class T>
struct PoolAllocator {
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;

  PoolAllocator() = default;
  template <class Other>
  PoolAllocator(const PoolAllocator<Other>& /*other*/) noexcept {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may well be a pointer.
  T* allocate(size_t count) { return static_cast<T*>(allocate_bytes(count * sizeof(T))); }
  void deallocate(T* items, size_t count) noexcept { free_bytes(items, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)

  bool operator==(const PoolAllocator&) const = default;
};

/// A vector that is counted by `memory_stats` and fails with OutOfMemoryError.
template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

/// Uninitialised working space for a kernel.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(static_cast<size_t>(count) > SIZE_MAX / sizeof(T)
                   ? SIZE_MAX
                   : static_cast<size_t>(count) * sizeof(T)),
        items_(static_cast<T*>(allocate_bytes(bytes_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { free_bytes(items_, bytes_); }

  T* data() const noexcept { return items_; }
  T& operator[](int64_t position) const noexcept { return items_[position]; }

 private:
  size_t bytes_;
  T* items_;
};

}  // namespace tapegrad
