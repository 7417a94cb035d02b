#include "tensor/src/diagnostics/profile_recording.h"

#include <chrono>
#include <new>

#include "tensor/src/diagnostics/profile_span.h"
#include "tensor/src/memory/allocation_meter.h"
#include "tensor/src/threads/per_thread.h"

namespace tapegrad {
namespace {

using detail::ProfileRecording;

int64_t now() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

struct OpenSpan {
  const char* name;
  bool backward;
  int64_t start;
  int64_t bytes_before;
  int64_t inner_nanoseconds = 0;
  int64_t inner_bytes = 0;
};

struct ThreadProfile {
  /// Weak, so that a guard may end on any thread and in any order.
  std::vector<std::weak_ptr<ProfileRecording>> recordings;
  std::vector<OpenSpan> open;
};

}  // namespace

ProfileRecording::ProfileRecording(int64_t max_calls) : max_calls_(max_calls), origin_(now()) {}

std::shared_ptr<ProfileRecording> ProfileRecording::start(int64_t max_calls) {
  ThreadProfile* const profile = PerThread<ThreadProfile>::open();
  if (profile == nullptr) throw std::bad_alloc();
  auto recording = std::make_shared<ProfileRecording>(max_calls);
  profile->recordings.push_back(recording);
  op_tracer_count.fetch_add(1);
  return recording;
}

void ProfileRecording::stop() noexcept {
  if (!stopped_.exchange(true)) op_tracer_count.fetch_sub(1);
}

void ProfileRecording::add(ProfiledCall call, const ProfiledTotals& own) noexcept {
  call.start -= origin_;
  if (is_stopped() || call.start < 0) return;
  const std::lock_guard lock(mutex_);
  try {
    ProfiledTotals& totals = contents_.totals[{call.name, call.backward}];
    totals.calls += own.calls;
    totals.nanoseconds += own.nanoseconds;
    totals.bytes += own.bytes;
    if (std::ssize(contents_.calls) < max_calls_) return contents_.calls.push_back(call);
  } catch (const std::bad_alloc&) {
    // The op itself succeeded, so the call is only counted as dropped.
  }
  ++contents_.dropped;
}

bool begin_span(const char* name, bool backward) {
  ThreadProfile* const profile = PerThread<ThreadProfile>::get();
  if (profile == nullptr || thread_state.in_backward_rule) return false;
  std::erase_if(profile->recordings, [](const std::weak_ptr<ProfileRecording>& entry) {
    const auto recording = entry.lock();
    return !recording || recording->is_stopped();
  });
  if (profile->recordings.empty()) return false;
  profile->open.push_back({name, backward, now(), bytes_allocated_by_thread()});
  return true;
}

void end_span() noexcept {
  ThreadProfile* const profile = PerThread<ThreadProfile>::get();
  std::vector<OpenSpan>& open = profile->open;
  const OpenSpan span = open.back();
  const int64_t nanoseconds = now() - span.start;
  const int64_t bytes = bytes_allocated_by_thread() - span.bytes_before;
  open.pop_back();
  if (!open.empty()) {
    open.back().inner_nanoseconds += nanoseconds;
    open.back().inner_bytes += bytes;
  }
  for (const std::weak_ptr<ProfileRecording>& entry : profile->recordings) {
    if (const auto recording = entry.lock()) {
      recording->add({span.name, span.backward, span.start, nanoseconds, bytes},
                     {1, nanoseconds - span.inner_nanoseconds, bytes - span.inner_bytes});
    }
  }
}

}  // namespace tapegrad
