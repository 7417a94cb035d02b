#include <pthread.h>
#include <tapegrad/detail/fork_safe_mutex.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>

namespace tapegrad::detail {

/// See Note [Forks].
class ForkGate {
 public:
  static bool is_closed() { return is_closed_.load(std::memory_order_relaxed); }

  static void wait_until_open() { const std::lock_guard lock(fork_mutex_); }

  static void list(ForkSafeMutex& mutex) {
    const std::lock_guard lock(list_mutex_);
    if (mutex.is_listed_) return;
    mutex.next_ = newest_;
    newest_ = &mutex;
    mutex.is_listed_ = true;
  }

  static void close() {
    for (std::chrono::milliseconds patience{20};; patience *= 2) {
      fork_mutex_.lock();
      is_closed_ = true;
      const bool is_clear = wait_for_holders(std::chrono::steady_clock::now() + patience);
      list_mutex_.lock();
      if (is_clear) return;
      // A holder may be waiting for a thread at the gate, such as one that runs part of its kernel.
      open();
      std::this_thread::sleep_for(patience / 4);
    }
  }

  static void open() {
    list_mutex_.unlock();
    is_closed_ = false;
    fork_mutex_.unlock();
  }

  static void open_in_child() {
    // A thread may have had one for the moment that it took to find the gate closed.
    for (ForkSafeMutex* listed = newest_; listed != nullptr; listed = listed->next_) {
      std::construct_at(&listed->mutex_);
    }
    open();
  }

 private:
  static bool wait_for_holders(std::chrono::steady_clock::time_point deadline) {
    list_mutex_.lock();
    ForkSafeMutex* listed = newest_;
    list_mutex_.unlock();
    for (; listed != nullptr; listed = listed->next_) {
      while (!listed->mutex_.try_lock()) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
      listed->mutex_.unlock();
    }
    return true;
  }

  static inline constinit std::atomic<bool> is_closed_{false};
  static inline constinit std::mutex fork_mutex_;
  static inline constinit std::mutex list_mutex_;
  static inline constinit ForkSafeMutex* newest_ = nullptr;
};

namespace {

constinit thread_local int locks_held = 0;

/// Before the host's static objects are made, so that its own fork handlers may call the library.
[[gnu::constructor(101)]] void close_gate_at_forks() {
  pthread_atfork(ForkGate::close, ForkGate::open, ForkGate::open_in_child);
}

}  // namespace

void ForkSafeMutex::lock() noexcept {
  if (!is_listed_.load(std::memory_order_acquire)) ForkGate::list(*this);
  const bool is_first = locks_held++ == 0;
  mutex_.lock();
  while (is_first && ForkGate::is_closed()) {
    mutex_.unlock();
    ForkGate::wait_until_open();
    mutex_.lock();
  }
}

void ForkSafeMutex::unlock() noexcept {
  mutex_.unlock();
  --locks_held;
}

}  // namespace tapegrad::detail
