#pragma once

#include <cstdint>

namespace tapegrad {

/// This thread's share of `MemoryStats::total_bytes`. Takes no lock.
int64_t bytes_allocated_by_thread() noexcept;

}  // namespace tapegrad
