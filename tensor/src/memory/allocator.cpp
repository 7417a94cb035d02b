#include "tensor/src/memory/allocator.h"

#include <tapegrad/detail/fork_safe_mutex.h>
#include <tapegrad/runtime.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <new>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/memory/allocation_meter.h"
#include "tensor/src/memory/large_blocks.h"
#include "tensor/src/system/cgroup.h"
#include "tensor/src/threads/once.h"
#include "tensor/src/threads/per_thread.h"

namespace tapegrad {
namespace {

// Small sizes are 8 more than a multiple of 16, which is what glibc's malloc holds without waste.
constexpr size_t kLargestFineBlock = 520;
constexpr size_t kFineClasses = kLargestFineBlock / 16 + 1;
constexpr int64_t kThreadCacheBytes = int64_t{8} << 20;

constexpr size_t class_of(size_t bytes) {
  return bytes <= kLargestFineBlock ? (bytes + 7) / 16
                                    : kFineClasses + (bytes - kLargestFineBlock - 1) / 256;
}

constexpr int64_t class_bytes(size_t index) {
  return static_cast<int64_t>(
      index < kFineClasses ? index * 16 + 8 : kLargestFineBlock + (index - kFineClasses + 1) * 256);
}

/// Written by one thread at a time and read by any, so it needs no locked instruction.
class Counter {
 public:
  void add(int64_t change) { value_.store(get() + change, std::memory_order_relaxed); }
  int64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_{0};
};

struct Counters {
  Counter freed_bytes, total_bytes, allocations, cached_bytes, nodes;

  void count_allocation(size_t bytes) {
    total_bytes.add(static_cast<int64_t>(bytes));
    allocations.add(1);
  }
};

struct ThreadCache {
  Counters counters;
  std::array<void*, class_of(kLargestSmallBlock) + 1> free_lists{};
  ThreadCache* next = nullptr;

  /// These put it on the registry and take it off.
  ThreadCache();
  ThreadCache(const ThreadCache&) = delete;
  ThreadCache& operator=(const ThreadCache&) = delete;
  ~ThreadCache();

  void* pop(size_t index) {
    void* block = free_lists[index];
    if (block == nullptr) return nullptr;
    free_lists[index] = *static_cast<void**>(block);
    counters.cached_bytes.add(-class_bytes(index));
    return block;
  }

  bool push(void* block, size_t index) {
    if (!kPoolBlocks || counters.cached_bytes.get() > kThreadCacheBytes) return false;
    *static_cast<void**>(block) = free_lists[index];
    free_lists[index] = block;
    counters.cached_bytes.add(class_bytes(index));
    return true;
  }

  void release() {
    for (size_t index = 0; index < free_lists.size(); ++index) {
      while (void* block = pop(index)) std::free(block);
    }
  }
};

/// Every thread's counters. `shared` stands in for threads that have ended.
struct Registry {
  detail::ForkSafeMutex mutex;
  ThreadCache* threads = nullptr;
  Counters shared;
  int64_t peak_bytes = 0;

  MemoryStats sample() {
    MemoryStats stats;
    const auto add = [&](const Counters& counters) {
      stats.live_bytes += counters.total_bytes.get() - counters.freed_bytes.get();
      stats.cached_bytes += counters.cached_bytes.get();
      stats.total_bytes += counters.total_bytes.get();
      stats.total_allocations += counters.allocations.get();
      stats.live_nodes += counters.nodes.get();
    };
    add(shared);
    for (const ThreadCache* cache = threads; cache != nullptr; cache = cache->next) {
      add(cache->counters);
    }
    stats.peak_bytes = peak_bytes = std::max(peak_bytes, stats.live_bytes);
    return stats;
  }
};

constinit Registry registry;
constinit std::atomic<int64_t> allocations_until_failure{-1};

ThreadCache* this_cache() { return PerThread<ThreadCache>::get(); }

ThreadCache::ThreadCache() {
  const std::lock_guard lock(registry.mutex);
  next = registry.threads;
  registry.threads = this;
}

ThreadCache::~ThreadCache() {
  release();
  const std::lock_guard lock(registry.mutex);
  ThreadCache** link = &registry.threads;
  while (*link != this) link = &(*link)->next;
  *link = next;
  for (Counter Counters::*counter :
       {&Counters::freed_bytes, &Counters::total_bytes, &Counters::allocations, &Counters::nodes}) {
    (registry.shared.*counter).add((counters.*counter).get());
  }
}

/// Applies `update` to this thread's counters, or to the shared ones if it has no cache.
template <class Update>
void update_counters(Update update) {
  if (ThreadCache* cache = this_cache()) return update(cache->counters);
  const std::lock_guard lock(registry.mutex);
  update(registry.shared);
}

void* try_allocate(size_t bytes) {
  if (bytes > kLargestSmallBlock) return large_blocks::allocate(bytes);
  return std::malloc(kPoolBlocks ? static_cast<size_t>(class_bytes(class_of(bytes)))
                                 : std::max<size_t>(bytes, 1));
}

/// For when even a message cannot be allocated: copying it allocates nothing.
const OutOfMemoryError& preallocated_error() {
  return once(
      [] { return OutOfMemoryError("tapegrad: out of memory; drop some tensors or their tape"); });
}

[[gnu::constructor(101)]] void preallocate_error() { preallocated_error(); }

[[noreturn]] void fail_out_of_memory(size_t bytes) {
  try {
    fail<OutOfMemoryError>("could not allocate ", bytes, " bytes with ", memory_stats().live_bytes,
                           " in use; use smaller tensors or drop some");
  } catch (const std::bad_alloc&) {
    throw OutOfMemoryError(preallocated_error());
  }
}

[[gnu::noinline]] void* allocate_uncached(size_t bytes) {
  PerThread<ThreadCache>::open();
  const bool injects_failure = allocations_until_failure.load(std::memory_order_relaxed) >= 0 &&
                               allocations_until_failure.fetch_sub(1) == 0;
  void* block = injects_failure ? nullptr : try_allocate(bytes);
  if (block == nullptr && !injects_failure) {
    empty_cache();
    block = try_allocate(bytes);
  }
  if (block == nullptr) fail_out_of_memory(bytes);
  update_counters([&](Counters& counters) { counters.count_allocation(bytes); });
  if (bytes > kLargestSmallBlock) {
    const std::lock_guard lock(registry.mutex);
    registry.sample();
  }
  return block;
}

[[gnu::noinline]] void free_uncached(void* block, size_t bytes) {
  update_counters(
      [&](Counters& counters) { counters.freed_bytes.add(static_cast<int64_t>(bytes)); });
  if (bytes > kLargestSmallBlock) return large_blocks::deallocate(block, bytes);
  std::free(block);
}

}  // namespace

void* allocate_bytes(size_t bytes) {
  ThreadCache* cache = this_cache();
  if (bytes <= kLargestSmallBlock && cache != nullptr &&
      allocations_until_failure.load(std::memory_order_relaxed) < 0) {
    if (void* block = cache->pop(class_of(bytes))) {
      cache->counters.count_allocation(bytes);
      return block;
    }
  }
  return allocate_uncached(bytes);
}

void free_bytes(void* block, size_t bytes) noexcept {
  ThreadCache* cache = this_cache();
  if (bytes <= kLargestSmallBlock && cache != nullptr && cache->push(block, class_of(bytes))) {
    cache->counters.freed_bytes.add(static_cast<int64_t>(bytes));
  } else {
    free_uncached(block, bytes);
  }
}

size_t machine_memory() noexcept {
  return once([] {
    const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return static_cast<size_t>(std::min(installed, cgroup_limits().bytes));
  });
}

void count_nodes(int64_t change) noexcept {
  update_counters([&](Counters& counters) { counters.nodes.add(change); });
}

int64_t fail_allocation_after(int64_t count) noexcept {
  return allocations_until_failure.exchange(count);
}

int64_t bytes_allocated_by_thread() noexcept {
  const ThreadCache* cache = this_cache();
  return cache != nullptr ? cache->counters.total_bytes.get() : 0;
}

MemoryStats memory_stats() {
  const int64_t large_cached = large_blocks::cached_bytes();
  const std::lock_guard lock(registry.mutex);
  MemoryStats stats = registry.sample();
  stats.cached_bytes += large_cached;
  return stats;
}

void reset_peak_memory() {
  const std::lock_guard lock(registry.mutex);
  registry.peak_bytes = 0;
  registry.sample();
}

void empty_cache() {
  if (ThreadCache* cache = this_cache()) cache->release();
  large_blocks::release_cached();
}

}  // namespace tapegrad
