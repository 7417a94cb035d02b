#include "tensor/src/threads/workers.h"

#include <tbb/blocked_range.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/partitioner.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <map>
#include <mutex>

namespace tapegrad {
namespace {

/// Our own arenas, so that our thread count puts no limit on the host program's.
tbb::task_arena& arena_of_width(int threads) {
  static std::mutex mutex;
  // Never destroyed: another thread, or a static destructor, may still be running an op.
  static auto& arenas = *new std::map<int, tbb::task_arena>();
  const std::lock_guard lock(mutex);
  return arenas.try_emplace(threads, threads).first->second;
}

}  // namespace

int hardware_threads() { return tbb::info::default_concurrency(); }

int allowed_threads() {
  return static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

void run_tasks(int threads, int64_t tasks, FunctionRef<void(int64_t)> task) {
  const auto body = [&](const tbb::blocked_range<int64_t>& range) {
    for (int64_t index = range.begin(); index < range.end(); ++index) task(index);
  };
  arena_of_width(threads).execute([&] {
    // Two kinds of isolation: this thread must not pick up another caller's work while it waits,
    // and cancelling a host task that called us must not leave a kernel half done.
    tbb::this_task_arena::isolate([&] {
      tbb::task_group_context context(tbb::task_group_context::isolated);
      tbb::parallel_for(tbb::blocked_range<int64_t>(0, tasks), body, tbb::simple_partitioner(),
                        context);
    });
  });
}

}  // namespace tapegrad
