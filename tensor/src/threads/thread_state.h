// Internal interface, open to all higher layers.
#pragma once

#include <utility>

namespace tapegrad {

/// What the guards and the running op have set on this thread.
struct ThreadState {
  /// The outermost op now running. Errors, nodes and writes take their name from it.
  const char* op = nullptr;
  bool grad_enabled = true;
  bool preserve_saved = false;
  bool detect_anomaly = false;
  /// A backward rule is running; the ops it calls are counted as part of it.
  bool in_backward_rule = false;
};

inline constinit thread_local ThreadState thread_state;

/// Sets a variable until the end of the scope.
template <class T>
class ScopedValue {
 public:
  template <class Value>
  ScopedValue(T& variable, Value value)
      : variable_(variable), previous_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

}  // namespace tapegrad
