#pragma once

#include <tapegrad/runtime.h>

#include <cstdint>
#include <functional>

namespace test {

/// The most memory in use during `action`, above what was in use before it.
inline int64_t peak_bytes_of(const std::function<void()>& action) {
  const int64_t before = tapegrad::memory_stats().live_bytes;
  tapegrad::reset_peak_memory();
  action();
  return tapegrad::memory_stats().peak_bytes - before;
}

}  // namespace test
