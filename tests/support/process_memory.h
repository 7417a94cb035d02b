#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>

namespace test {

/// In bytes, or zeros on a system without /proc.
struct ProcessMemory {
  int64_t mapped = 0;
  int64_t resident = 0;
};

inline ProcessMemory process_memory() {
  ProcessMemory pages;
  std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident;
  return {pages.mapped * sysconf(_SC_PAGESIZE), pages.resident * sysconf(_SC_PAGESIZE)};
}

/// Whether RLIMIT_AS can be set just above what is mapped. qemu accepts a limit and ignores it.
inline bool can_cap_memory() {
  rlimit before{}, after{};
  getrlimit(RLIMIT_AS, &before);
  const rlimit trial{before.rlim_cur - 1, before.rlim_max};
  setrlimit(RLIMIT_AS, &trial);
  getrlimit(RLIMIT_AS, &after);
  setrlimit(RLIMIT_AS, &before);
  return after.rlim_cur == trial.rlim_cur && process_memory().mapped > 0;
}

}  // namespace test
