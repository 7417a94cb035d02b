#pragma once

#include <cstdint>
#include <functional>

namespace tapegrad {

/// Sets how many threads an op may use. Results do not depend on it. The host program's own use
/// of TBB is not affected.
void set_num_threads(int count);

/// The last value set; before that `TAPEGRAD_NUM_THREADS`, or else the number of cores.
int get_num_threads();

/// Calls `body(begin, end)` on tapegrad's threads for each run of `grain` items in [0, count).
/// The runs depend on `count` and `grain` alone. The body should work on raw pointers: other
/// threads do not share the caller's guards. An exception from it reaches the caller.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

/// Memory held for elements, tensor headers, the tape and scratch space, over all threads.
struct MemoryStats {
  /// In use now.
  int64_t live_bytes = 0;
  /// The most in use at once since `reset_peak_memory`, sampled at each allocation above 4 KiB.
  int64_t peak_bytes = 0;
  /// Freed, and kept for reuse.
  int64_t cached_bytes = 0;
  /// Allocated so far, counting each reuse of a cached block.
  int64_t total_bytes = 0;
  /// How many blocks made up `total_bytes`.
  int64_t total_allocations = 0;
  /// Tape nodes alive now.
  int64_t live_nodes = 0;
};

MemoryStats memory_stats();

/// Starts `MemoryStats::peak_bytes` again from what is in use now.
void reset_peak_memory();

/// Gives cached memory back to the system: all large blocks, and this thread's small ones.
void empty_cache();

}  // namespace tapegrad
