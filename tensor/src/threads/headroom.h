#pragma once

#include <cstddef>

namespace tapegrad {

/// Whether the system would now give a scheduler the memory for its own records.
bool has_memory_to_spare() noexcept;

/// Whether it would also let this many more threads start, and allocate.
bool can_start_threads(int count, size_t stack_bytes) noexcept;

}  // namespace tapegrad
