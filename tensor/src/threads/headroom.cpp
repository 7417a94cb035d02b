#include "tensor/src/threads/headroom.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#ifdef __linux__
#include <sys/syscall.h>
#endif

namespace tapegrad {
namespace {

constexpr size_t kSchedulerBytes = size_t{16} << 20;

/// The addresses that glibc's malloc takes, if it can, at a new thread's first call. They would be
/// missing for the next thread's stack.
constexpr size_t kMallocBytesPerThread = size_t{128} << 20;

bool can_map(size_t bytes, int protection) {
  void* block = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return block != MAP_FAILED && munmap(block, bytes) == 0;
}

/// A chain of threads, each alive until the next has ended.
struct Trial {
  const pthread_attr_t* attributes;
  int threads;
  bool passed = false;
  long thread_id = 0;

  bool run() {
    if (threads == 0) return has_memory_to_spare();
    pthread_t thread{};
    if (pthread_create(&thread, attributes, run_rest, this) != 0) return false;
    pthread_join(thread, nullptr);
#ifdef __linux__
    // A thread counts against the limits for a little longer than it takes to join.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (syscall(SYS_tgkill, getpid(), thread_id, 0) == 0 &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
#endif
    return passed;
  }

  static void* run_rest(void* argument) {
    Trial& trial = *static_cast<Trial*>(argument);
#ifdef __linux__
    trial.thread_id = syscall(SYS_gettid);
#endif
    trial.passed = Trial{trial.attributes, trial.threads - 1}.run();
    return nullptr;
  }
};

}  // namespace

bool has_memory_to_spare() noexcept { return can_map(kSchedulerBytes, PROT_READ | PROT_WRITE); }

bool can_start_threads(int count, size_t stack_bytes) noexcept {
  const size_t addresses = static_cast<size_t>(count) * (stack_bytes + kMallocBytesPerThread);
  pthread_attr_t attributes;
  if (!can_map(addresses + kSchedulerBytes, PROT_NONE) || pthread_attr_init(&attributes) != 0) {
    return false;
  }
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const bool passed = Trial{&attributes, count}.run();
  pthread_attr_destroy(&attributes);
  return passed;
}

}  // namespace tapegrad
