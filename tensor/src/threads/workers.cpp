#include "tensor/src/threads/workers.h"

#include <pthread.h>
#include <tapegrad/detail/fork_safe_mutex.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <climits>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "tensor/src/threads/headroom.h"
#include "tensor/src/threads/once.h"
#include "tensor/src/threads/thread_state.h"

// Note [Starting threads]
// A kernel that has begun to write must finish. But TBB starts its workers when it first needs
// them, and if that or one of its allocations fails, it ends the process or waits for ever. So TBB
// is entered only once a trial has shown that there is room, its workers are then started at once,
// and whatever it leaves undone is done by the caller.

namespace tapegrad {
namespace {

using Clock = std::chrono::steady_clock;

/// How long to wait for workers that the host may be keeping busy, and between failed trials.
constexpr std::chrono::milliseconds kPatience{100};

/// Calls `work(0)` to `work(count - 1)`, which must not throw, in this thread's floating-point
/// modes. The workers allocate nothing for it, and the caller reuses what it did the first time.
void spread(tbb::task_arena& arena, int count, FunctionRef<void(int)> work) {
  // Two kinds of isolation: cancelling a host task that called us must not leave a kernel half
  // done, and this thread must not pick up another caller's work while it waits.
  tbb::task_group_context context(tbb::task_group_context::isolated,
                                  tbb::task_group_context::fp_settings);
  arena.execute([&] {
    tbb::this_task_arena::isolate([&] {
      tbb::task_group group(context);
      for (int share = 1; share < count; ++share) group.run([&work, share] { work(share); });
      group.run_and_wait([&] { work(0); });
    });
  });
}

void start_workers(tbb::task_arena& arena, int threads) {
  std::atomic<int> arrived{0};
  const auto deadline = Clock::now() + kPatience;
  spread(arena, threads, [&](int /*share*/) {
    // In a library that was loaded at run time, a thread's first use of our thread-local variables
    // or of the C++ runtime's allocates, and aborts if it cannot.
    [[maybe_unused]] const volatile bool used = thread_state.grad_enabled;
    [[maybe_unused]] const volatile int also_used = std::uncaught_exceptions();
    ++arrived;
    while (arrived < threads && Clock::now() < deadline) std::this_thread::yield();
  });
}

bool is_known_to_tbb() {
  return tbb::this_task_arena::current_thread_index() != tbb::task_arena::not_initialized;
}

/// At exit TBB takes its locks to sign off the thread, unless the thread's value of a pthread key
/// is null. It does not say which key, so each is tried. For a process with one thread only.
void hide_from_tbb() {
#ifdef __linux__
  for (pthread_key_t key = 0; key < PTHREAD_KEYS_MAX && is_known_to_tbb(); ++key) {
    void* value = pthread_getspecific(key);
    if (value == nullptr) continue;
    pthread_setspecific(key, nullptr);
    if (is_known_to_tbb()) pthread_setspecific(key, value);
  }
#endif
}

/// All our dealings with TBB's shared state. TBB has locks of its own, which a fork must not find
/// held, so even a question to it is asked under ours.
class Scheduler {
 public:
  int cores() {
    const std::lock_guard lock(mutex_);
    return tbb::info::default_concurrency();
  }

  int limit() {
    const std::lock_guard lock(mutex_);
    // Even the first question allocates.
    was_asked_ = was_asked_ || has_memory_to_spare();
    if (is_lost_ || !was_asked_) return 1;
    return static_cast<int>(
        tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  }

  /// The widest arena of up to `threads` whose workers are running, or null if there is none.
  tbb::task_arena* arena_for(int threads) {
    const std::lock_guard lock(mutex_);
    if (is_lost_) return nullptr;
    // Even a narrower arena may need new workers, while the old one still has some.
    if (threads != wanted_) width_ = 1;
    if (threads != wanted_ || (width_ < threads && Clock::now() > next_trial_)) widen(threads);
    if (width_ == 1) return nullptr;
    // TBB allocates for each thread that enters it.
    static constinit thread_local int widest_entered = 0;
    if (widest_entered < width_ && !has_memory_to_spare()) return nullptr;
    widest_entered = std::max(widest_entered, width_);
    return arena_;
  }

  /// A child has none of TBB's workers, but TBB would count on them, and on the locks they held.
  void after_fork() {
    is_lost_ = is_lost_ || arena_ != nullptr || is_known_to_tbb();
    if (arena_ != nullptr) hide_from_tbb();
  }

 private:
  void widen(int threads) {
    wanted_ = threads;
    const size_t stack = tbb::global_control::active_value(tbb::global_control::thread_stack_size);
    while (threads > width_ && !can_start_threads(threads - 1, stack)) threads -= threads / 2;
    next_trial_ = Clock::now() + kPatience;
    if (threads <= width_) return;
    // Our own arenas, so that our thread count puts no limit on the host program's.
    auto& arenas = once([] { return std::map<int, tbb::task_arena>(); });
    arena_ = &arenas.try_emplace(threads, threads).first->second;
    // This stays set if TBB throws, since it does not recover.
    is_lost_ = true;
    start_workers(*arena_, threads);
    is_lost_ = false;
    width_ = threads;
  }

  detail::ForkSafeMutex mutex_;
  bool was_asked_ = false;
  bool is_lost_ = false;
  int wanted_ = 1;
  int width_ = 1;
  tbb::task_arena* arena_ = nullptr;
  Clock::time_point next_trial_;
};

constinit Scheduler scheduler;

[[gnu::constructor(101)]] void tell_scheduler_of_forks() {
  pthread_atfork(nullptr, nullptr, [] { scheduler.after_fork(); });
}

/// Tasks that any number of threads may work through, each task once.
class TaskList {
 public:
  TaskList(int64_t count, FunctionRef<void(int64_t)> task) : count_(count), task_(task) {
    assert(count <= kMostTasks);
  }

  /// Runs one share of the tasks, and then what is left of the others, from their ends. So from op
  /// to op a thread mostly meets the elements that are in its cache.
  void work(int share, int shares) noexcept {
    const int64_t begin = count_ * share / shares;
    const int64_t end = count_ * (share + 1) / shares;
    try {
      for (int64_t index = begin; index < end; ++index) run_if_free(index);
      for (int64_t index = begin + count_ - 1; index >= end; --index) run_if_free(index % count_);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void run_if_free(int64_t index) {
    std::atomic<bool>& taken = taken_[static_cast<size_t>(index)];
    if (!failed_ && !taken && !taken.exchange(true)) task_(index);
  }

  const int64_t count_;
  const FunctionRef<void(int64_t)> task_;
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  std::array<std::atomic<bool>, kMostTasks> taken_{};
};

}  // namespace

int hardware_threads() { return scheduler.cores(); }

int allowed_threads() { return scheduler.limit(); }

void run_tasks(int threads, int64_t tasks, FunctionRef<void(int64_t)> task) {
  TaskList list(tasks, task);
  try {
    if (tbb::task_arena* arena = scheduler.arena_for(threads)) {
      const auto shares = static_cast<int>(std::min<int64_t>(arena->max_concurrency(), tasks));
      spread(*arena, shares, [&](int share) { list.work(share, shares); });
    }
  } catch (const std::exception&) {
    // TBB's own failure: the list keeps those of the tasks.
  }
  list.work(0, 1);
  list.rethrow();
}

}  // namespace tapegrad
