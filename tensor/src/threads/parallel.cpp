#include "tensor/src/threads/parallel.h"

#include <tapegrad/runtime.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/log.h"
#include "tensor/src/system/cgroup.h"
#include "tensor/src/threads/thread_state.h"
#include "tensor/src/threads/workers.h"

namespace tapegrad {
namespace {

// Several tasks for each thread even out unequal speeds; more would only add overhead.
constexpr int64_t kTasksPerThread = 4;

constinit std::atomic<int> thread_count{0};
constinit thread_local bool inside_body = false;

/// With more threads than a quota has time for, all of them are paused for part of each period.
int usable_cores() {
  return static_cast<int>(std::min<int64_t>(hardware_threads(), cgroup_limits().cores));
}

int default_thread_count() {
  const char* text = std::getenv("TAPEGRAD_NUM_THREADS");
  if (text == nullptr || *text == '\0') return usable_cores();
  int count = 0;
  const char* end = text + std::strlen(text);
  if (std::from_chars(text, end, count).ptr == end && count > 0) return count;
  log_message(LogLevel::Warning, "TAPEGRAD_NUM_THREADS is '", text,
              "', not a positive integer; ignoring it");
  return usable_cores();
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1) throw ValueError(join("set_num_threads: got ", count, "; pass 1 or more"));
  thread_count.store(count);
}

int get_num_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) {
    thread_count.compare_exchange_strong(count, default_thread_count());
    count = thread_count.load();
  }
  return count;
}

int available_threads() {
  if (inside_body || thread_count.load(std::memory_order_relaxed) == 1) return 1;
  const int allowed = allowed_threads();
  return allowed == 1 ? 1 : std::min(allowed, get_num_threads());
}

void split_among_threads(int64_t count, double total_nanoseconds, RangeBody body) {
  const int threads = available_threads();
  if (threads == 1) return body(0, count);
  const int64_t most = std::min({count, threads * kTasksPerThread, kMostTasks});
  auto tasks = static_cast<int64_t>(
      std::clamp(2 * total_nanoseconds / kSerialNanoseconds, 1.0, static_cast<double>(most)));
  if (tasks > threads) tasks -= tasks % threads;
  const auto start = [&](int64_t task) {
    return task * (count / tasks) + std::min(task, count % tasks);
  };
  run_tasks(threads, tasks, [&](int64_t task) {
    const ScopedValue nested(inside_body, true);
    body(start(task), start(task + 1));
  });
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count < 0 || grain < 1 || !body) {
    throw ValueError(join("parallel_for: got count ", count, " and grain ", grain,
                          "; pass a count of 0 or more, a grain of 1 or more, and a body"));
  }
  split_work(ceil_div(count, grain), kSerialNanoseconds, [&](int64_t first, int64_t last) {
    for (int64_t run = first; run < last; ++run) {
      body(run * grain, run * grain + std::min(grain, count - run * grain));
    }
  });
}

}  // namespace tapegrad
