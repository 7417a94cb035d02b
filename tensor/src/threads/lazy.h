// Internal interface, open to ops/.
#pragma once

#include <atomic>

#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// A member that is made at its first use, from any thread. It takes no lock, so a fork or an
/// exception cannot leave it half made. Threads that race each make one, and the first is kept.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete box_.load(); }

  bool is_made() const { return box_.load(std::memory_order_acquire) != nullptr; }

  template <class Make>
  const T& get(const Make& make) const {
    Box* kept = box_.load(std::memory_order_acquire);
    if (kept != nullptr) return kept->value;
    auto* made = new Box{{}, make()};
    if (box_.compare_exchange_strong(kept, made)) return made->value;
    delete made;
    return kept->value;
  }

 private:
  struct Box : Pooled {
    T value;
  };

  mutable std::atomic<Box*> box_{nullptr};
};

}  // namespace tapegrad
