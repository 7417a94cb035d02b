#pragma once

#include <atomic>
#include <utility>

namespace tapegrad {

/// A short list that threads search and extend without a lock, so that a fork cannot leave it half
/// changed. Two threads may add the same item. It has no destructor, so that it can be static.
template <class T>
class AppendOnly {
 public:
  /// Null if no item matches.
  template <class Matches>
  const T* find(const Matches& matches) const {
    for (const Link* link = first_.load(std::memory_order_acquire); link; link = link->next) {
      if (matches(link->item)) return &link->item;
    }
    return nullptr;
  }

  const T& add(T item) {
    auto* link = new Link{std::move(item), first_.load()};
    while (!first_.compare_exchange_weak(link->next, link)) {
    }
    return link->item;
  }

  /// No other thread may be using it.
  void clear() {
    for (Link* link = first_.exchange(nullptr); link;) delete std::exchange(link, link->next);
  }

 private:
  struct Link {
    T item;
    Link* next;
  };

  std::atomic<Link*> first_{nullptr};
};

}  // namespace tapegrad
