#pragma once

#include <cstdio>
#include <cstdlib>

namespace fuzz {

/// Makes a broken promise a crash, which is what libFuzzer reports.
inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "expected %s\n", promise);
  std::abort();
}

}  // namespace fuzz
