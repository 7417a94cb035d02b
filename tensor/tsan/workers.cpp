// Stands in for tensor/src/threads/workers.cpp under ThreadSanitizer, which cannot see how an
// uninstrumented TBB orders its tasks. The same tasks run here on plain threads.

#include "tensor/src/threads/workers.h"

#include <tbb/global_control.h>

#include <algorithm>
#include <exception>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace tapegrad {

int hardware_threads() {
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int allowed_threads() {
  return static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

void run_tasks(int threads, int64_t tasks, FunctionRef<void(int64_t)> task) {
  std::mutex mutex;
  std::exception_ptr first_error;
  // Dealt out in turn, so that neighbouring tasks always run on different threads.
  const auto work = [&](int64_t first) {
    try {
      for (int64_t index = first; index < tasks; index += threads) task(index);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!first_error) first_error = std::current_exception();
    }
  };
  {
    std::vector<std::future<void>> workers;
    for (int64_t first = 1; first < std::min<int64_t>(threads, tasks); ++first) {
      workers.push_back(std::async(std::launch::async, work, first));
    }
    work(0);
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace tapegrad
