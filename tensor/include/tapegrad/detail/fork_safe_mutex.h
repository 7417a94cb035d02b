#pragma once

#include <atomic>
#include <mutex>

namespace tapegrad::detail {

// Note [Forks]
// A child has only the thread that forked, so a lock that another held would stay held, over data
// that is half changed. Every lock that outlives a call is therefore a ForkSafeMutex. `fork` waits
// for the threads that hold one, and meanwhile stops the others from taking their first. Those that
// hold one may take more, so the locks need no order beyond their own. A holder must not wait for
// users' code, which may be what is forking. A local static has a hidden lock: use `once`.

/// Must have static storage: declare it `constinit`.
class ForkSafeMutex {
 public:
  void lock() noexcept;
  void unlock() noexcept;

 private:
  friend class ForkGate;

  std::mutex mutex_;
  std::atomic<bool> is_listed_{false};
  ForkSafeMutex* next_ = nullptr;
};

}  // namespace tapegrad::detail
