// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/random.h>
#include <tapegrad/tensor.h>

#include "tensor/src/core/raw.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {

struct Storage;

/// What this layer tells of a function that `recompute` is running on this thread: see
/// Note [Recompute] in autograd/.
class AccessWatcher {
 public:
  virtual void on_new_storage(const Storage& storage) = 0;
  /// x's elements are about to be used.
  virtual void on_read(const Tensor& x) = 0;
  /// Throws if x may not be written.
  virtual void on_write(const Tensor& x) = 0;
  /// The state that the next draw from `generator` starts from.
  virtual GeneratorState on_draw(Generator& generator) = 0;
  /// For an x that is tracked now: whether the function is to see it so.
  virtual bool sees_as_tracked(const Tensor& x) = 0;
  /// Whether an earlier run has already made the function's changes to this storage, or if it is
  /// null to the generators.
  virtual bool repeats_changes_to(const Storage* storage) const = 0;

 protected:
  ~AccessWatcher() = default;
};

/// Whoever sets it also raises `access_watcher_count`, which is quicker to read.
inline constinit thread_local AccessWatcher* access_watcher = nullptr;

inline bool is_watched() { return may_be_watched() && access_watcher != nullptr; }

/// Hides the library's own work from the watcher until the end of the scope.
class Unwatched {
  ScopedValue<AccessWatcher*> watcher_{access_watcher, nullptr};
};

/// Whether a change to x, or to its hooks or gradient, must be left out, because `recompute` is
/// running a function again that has already made it.
bool is_repeated_change(const Tensor& x);

/// For a side effect on x that no result depends on, such as on running statistics. In a function
/// that `recompute` runs, it is allowed, and happens in the first run only.
template <class Change>
void change_once(const Tensor& x, const Change& change) {
  if (is_repeated_change(x)) return;
  const Unwatched unwatched;
  change();
}

}  // namespace tapegrad
