#pragma once

#include <pthread.h>

#include <new>
#include <optional>

#include "tensor/src/threads/once.h"

namespace tapegrad {

/// A T for each thread that asks for one. A `thread_local` with a destructor would not do: it is
/// dead in static destructors, is never destroyed if first used in a pthread key's destructor, and
/// lies in memory that a forked child gives to its own threads.
template <class T>
class PerThread {
 public:
  /// Null if this thread has none.
  static T* get() noexcept { return current_; }

  /// Makes one if need be. Null if the system has no room for it.
  static T* open() noexcept {
    if (current_ != nullptr) return current_;
    const std::optional<pthread_key_t> key = once([] {
      pthread_key_t made{};
      return pthread_key_create(&made, close) == 0 ? std::optional(made) : std::nullopt;
    });
    current_ = new (std::nothrow) T();
    // If this fails the T outlives its thread, which only wastes it.
    if (key) pthread_setspecific(*key, current_);
    return current_;
  }

 private:
  /// On macOS `current_` has been reset by now.
  static void close(void* value) {
    current_ = nullptr;
    delete static_cast<T*>(value);
  }

  static inline constinit thread_local T* current_ = nullptr;
};

}  // namespace tapegrad
