#pragma once

#include <cstddef>
#include <cstdint>

namespace tapegrad {

#if defined(__SANITIZE_ADDRESS__)
#define TAPEGRAD_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TAPEGRAD_ADDRESS_SANITIZER
#endif
#endif

/// AddressSanitizer can only catch overruns and stale pointers in blocks that are not reused.
#ifdef TAPEGRAD_ADDRESS_SANITIZER
inline constexpr bool kPoolBlocks = false;
#else
inline constexpr bool kPoolBlocks = true;
#endif

/// The process-wide cache of blocks too large for the per-thread ones.
namespace large_blocks {

/// Null if the system has no memory.
void* allocate(size_t bytes) noexcept;
void deallocate(void* block, size_t bytes) noexcept;
void release_cached() noexcept;
int64_t cached_bytes() noexcept;

}  // namespace large_blocks
}  // namespace tapegrad
