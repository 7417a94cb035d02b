#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/path.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tapegrad {
namespace detail {

class ProfileRecording;

}  // namespace detail

/// The totals of one op in one direction. Time in a nested op, as inside a custom op, counts for
/// the inner one only, so the totals add up.
struct OpProfile {
  std::string name;
  bool backward = false;
  int64_t calls = 0;
  double seconds = 0;
  /// Allocated by the calling thread: results, scratch space and tape.
  int64_t bytes = 0;
};

struct ProfilerOptions {
  /// The trace keeps this many calls, at 40 bytes each. The totals count them all.
  int64_t max_trace_events = 1'000'000;
};

/// Times every op and backward rule on this thread, until `stop()` or the end of the scope.
class ProfilerGuard {
 public:
  TAPEGRAD_NAMED_GUARD
  explicit ProfilerGuard(const ProfilerOptions& options = {});
  ProfilerGuard(const ProfilerGuard&) = delete;
  ProfilerGuard& operator=(const ProfilerGuard&) = delete;
  ~ProfilerGuard();

  /// Ends the recording and keeps the results, which can be read before or after.
  void stop() noexcept;

  /// The totals so far, the longest time first.
  std::vector<OpProfile> ops() const;

  /// `ops()` as aligned text.
  std::string table() const;

  /// Each call, as JSON in the Trace Event format that Perfetto and chrome://tracing read.
  std::string chrome_trace() const;
  void save_chrome_trace(const Path& path) const;

 private:
  std::shared_ptr<detail::ProfileRecording> recording_;
};

}  // namespace tapegrad
