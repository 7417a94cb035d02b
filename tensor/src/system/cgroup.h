#pragma once

#include <cstdint>
#include <limits>

namespace tapegrad {

/// What a container or a service manager allows this process.
struct CgroupLimits {
  static constexpr int64_t kNone = std::numeric_limits<int64_t>::max();

  /// The quota of CPU time, rounded up to whole cores.
  int64_t cores = kNone;
  int64_t bytes = kNone;
};

/// The tightest limits on the process's cgroups, of version 1 or 2, and on their ancestors. What
/// cannot be read is no limit. `root` is the folder that holds /proc and /sys.
CgroupLimits read_cgroup_limits(const char* root) noexcept;

/// As they were at the first call.
const CgroupLimits& cgroup_limits() noexcept;

}  // namespace tapegrad
