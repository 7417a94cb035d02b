// Internal interface, open to ops/, grad_ops/.
#pragma once

#include <tapegrad/detail/fork_safe_mutex.h>

#include <atomic>
#include <cstddef>
#include <mutex>
#include <new>

namespace tapegrad {

template <class Value, class Make>
[[gnu::cold, gnu::noinline]] Value& make_once(std::atomic<Value*>& made, Make make) {
  static constinit detail::ForkSafeMutex mutex;
  alignas(Value) static constinit std::byte space[sizeof(Value)]{};
  const std::lock_guard lock(mutex);
  if (made == nullptr) made = new (space) Value(make());
  return *made;
}

/// What the lambda `make` returned at the first call. Unlike a local static, it is never left half
/// made by a fork, and never destroyed: other threads and static destructors may still run ops.
template <class Make>
auto& once(Make make) {
  static constinit std::atomic<decltype(make())*> made{nullptr};
  auto* value = made.load(std::memory_order_acquire);
  return value != nullptr ? *value : make_once(made, make);
}

}  // namespace tapegrad
