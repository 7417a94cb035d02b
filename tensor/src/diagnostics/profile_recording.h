// Internal interface, open to io/.
#pragma once

#include <tapegrad/detail/fork_safe_mutex.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tapegrad::detail {

/// One call of an op or of a backward rule.
struct ProfiledCall {
  const char* name;
  bool backward;
  /// In nanoseconds since the recording began.
  int64_t start;
  int64_t nanoseconds;
  int64_t bytes;
};

/// Self time and bytes: nested calls are excluded.
struct ProfiledTotals {
  int64_t calls = 0;
  int64_t nanoseconds = 0;
  int64_t bytes = 0;
};

/// What a profiler has seen on the thread that started it. Any thread may read or stop it.
class ProfileRecording {
 public:
  struct Contents {
    /// By name and direction. Names are compared by address, so equal names may have several
    /// entries.
    std::map<std::pair<const char*, bool>, ProfiledTotals> totals;
    std::vector<ProfiledCall> calls;
    /// How many calls there was no room for.
    int64_t dropped = 0;
  };

  explicit ProfileRecording(int64_t max_calls);

  static std::shared_ptr<ProfileRecording> start(int64_t max_calls);
  void stop() noexcept;
  bool is_stopped() const noexcept { return stopped_.load(std::memory_order_relaxed); }

  /// `call.start` is the clock's reading; `own` is the call without those inside it.
  void add(ProfiledCall call, const ProfiledTotals& own) noexcept;

  /// `reader` should only copy: all recordings share the lock.
  template <class Reader>
  auto read(const Reader& reader) const {
    const std::lock_guard lock(mutex_);
    return reader(contents_);
  }

 private:
  const int64_t max_calls_;
  const int64_t origin_;
  std::atomic<bool> stopped_{false};
  static inline constinit ForkSafeMutex mutex_;
  Contents contents_;
};

}  // namespace tapegrad::detail
