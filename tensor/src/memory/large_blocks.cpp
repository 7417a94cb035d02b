#include "tensor/src/memory/large_blocks.h"

#include <sys/mman.h>
#include <tapegrad/detail/fork_safe_mutex.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>

#include "tensor/src/memory/allocator.h"

namespace tapegrad::large_blocks {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestBlock = size_t{1} << 56;
constexpr int kStepBits = 3;  // Eight size classes for each power of two waste at most an eighth.

struct SizeClass {
  size_t index;
  size_t bytes;
};

SizeClass size_class(size_t bytes) {
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 1 - kStepBits;
  const size_t steps = ((bytes - 1) >> shift) + 1;
  return {(static_cast<size_t>(shift) << kStepBits) + steps, steps << shift};
}

/// When mmap fails, malloc may still have space that small blocks freed. Such a block starts at an
/// odd cache line, which tells it from a mapped one.
void* allocate_on_heap(size_t bytes) {
  void* block = nullptr;
  if (posix_memalign(&block, 2 * kCacheLine, bytes + kCacheLine) != 0) return nullptr;
  return static_cast<std::byte*>(block) + kCacheLine;
}

void* system_allocate(size_t bytes) {
  if (!kPoolBlocks || bytes < kHugePage) {
    void* block = nullptr;
    return posix_memalign(&block, kCacheLine, bytes) == 0 ? block : nullptr;
  }
  // Huge pages need an aligned range: map too much, then trim both ends.
  void* mapped =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return allocate_on_heap(bytes);
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  std::byte* block = static_cast<std::byte*>(mapped) + head;
  if (head > 0) munmap(mapped, head);
  munmap(block + bytes, kHugePage - head);
#ifdef MADV_HUGEPAGE
  madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

void system_free(void* block, size_t bytes) {
  if (!kPoolBlocks || bytes < kHugePage) {
    std::free(block);
  } else if (reinterpret_cast<uintptr_t>(block) % kHugePage != 0) {
    std::free(static_cast<std::byte*>(block) - kCacheLine);
  } else {
    munmap(block, bytes);
  }
}

/// The header written into a cached block. It is on two lists, newest first: that of its size
/// class, and that of all blocks.
struct FreeBlock {
  struct Links {
    FreeBlock* newer = nullptr;
    FreeBlock* older = nullptr;
  };
  SizeClass size;
  Links by_size;
  Links by_age;
};

template <FreeBlock::Links FreeBlock::*links>
struct BlockList {
  FreeBlock* newest = nullptr;
  FreeBlock* oldest = nullptr;

  void push(FreeBlock* block) {
    block->*links = {nullptr, newest};
    (newest != nullptr ? (newest->*links).newer : oldest) = block;
    newest = block;
  }

  void remove(FreeBlock* block) {
    const auto [newer, older] = block->*links;
    (newer != nullptr ? (newer->*links).older : newest) = older;
    (older != nullptr ? (older->*links).newer : oldest) = newer;
  }
};

class Cache {
 public:
  void* allocate(SizeClass size) {
    const std::lock_guard lock(mutex_);
    void* block = by_size_[size.index].newest;
    if (block != nullptr) {
      unlink(static_cast<FreeBlock*>(block));
    } else {
      // Growing: make room first, so that changing shapes cannot pile up unused blocks.
      const size_t needed = in_use_ + size.bytes;
      const size_t peak = std::max(peak_in_use_, needed);
      shrink_to(peak + peak / 4 + kSlack - needed);
      block = system_allocate(size.bytes);
      if (block == nullptr) return nullptr;
    }
    in_use_ += size.bytes;
    peak_in_use_ = std::max(peak_in_use_, in_use_);
    return block;
  }

  void deallocate(void* memory, SizeClass size) {
    const std::lock_guard lock(mutex_);
    in_use_ -= size.bytes;
    if (size.bytes > capacity()) return system_free(memory, size.bytes);
    auto* block = new (memory) FreeBlock{size, {}, {}};
    by_size_[size.index].push(block);
    by_age_.push(block);
    cached_ += size.bytes;
    shrink_to(capacity());
  }

  void release() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
    peak_in_use_ = in_use_;
  }

  size_t cached() {
    const std::lock_guard lock(mutex_);
    return cached_;
  }

 private:
  static constexpr size_t kSlack = size_t{16} << 20;

  /// An eighth of the machine's memory, up to 4 GiB.
  static size_t capacity() { return std::min(size_t{4} << 30, machine_memory() / 8); }

  void unlink(FreeBlock* block) {
    by_size_[block->size.index].remove(block);
    by_age_.remove(block);
    cached_ -= block->size.bytes;
  }

  void shrink_to(size_t bytes) {
    while (cached_ > bytes) {
      FreeBlock* block = by_age_.oldest;
      unlink(block);
      system_free(block, block->size.bytes);
    }
  }

  detail::ForkSafeMutex mutex_;
  std::array<BlockList<&FreeBlock::by_size>, 64 << kStepBits> by_size_{};
  BlockList<&FreeBlock::by_age> by_age_;
  size_t cached_ = 0;
  size_t in_use_ = 0;
  size_t peak_in_use_ = 0;
};

constinit Cache cache;

}  // namespace

void* allocate(size_t bytes) noexcept {
  if (bytes > kLargestBlock) return nullptr;
  return kPoolBlocks ? cache.allocate(size_class(bytes)) : system_allocate(bytes);
}

void deallocate(void* block, size_t bytes) noexcept {
  if (!kPoolBlocks) return system_free(block, bytes);
  cache.deallocate(block, size_class(bytes));
}

void release_cached() noexcept { cache.release(); }

int64_t cached_bytes() noexcept { return static_cast<int64_t>(cache.cached()); }

}  // namespace tapegrad::large_blocks
