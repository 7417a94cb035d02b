// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

#include <atomic>
#include <initializer_list>
#include <span>

#include "tensor/src/threads/thread_state.h"

namespace tapegrad {

/// An op's argument in a braced list, without touching its reference count. A number is null.
struct Argument {
  const Tensor* tensor = nullptr;

  Argument() = default;
  Argument(const Tensor& x) : tensor(&x) {}
  Argument(const Operand& operand) : tensor(operand.is_tensor() ? &operand.tensor() : nullptr) {}
};

using Arguments = std::initializer_list<Argument>;

/// The number of running profilers, plus one if the log is at trace level. It starts at one, until
/// the first op has read the log level.
inline constinit std::atomic<int> op_tracer_count{1};

/// Opens every public op. It refuses undefined arguments, sets the op name used by errors, nodes
/// and writes, and reports the op to the log, the profiler and anomaly detection. Ops called by
/// another op use the outer one's name. `name` must live as long as the program.
class OpScope {
 public:
  explicit OpScope(const char* name, Arguments arguments = {}) {
    if (thread_state.op != nullptr) {
      for (const Argument argument : arguments) {
        if (argument.tensor != nullptr && !argument.tensor->defined()) detail::fail_undefined();
      }
      return;
    }
    bool needs_slow_path =
        thread_state.detect_anomaly || op_tracer_count.load(std::memory_order_relaxed) != 0;
    for (const Argument argument : arguments) {
      needs_slow_path =
          needs_slow_path || (argument.tensor != nullptr && !argument.tensor->defined());
    }
    if (needs_slow_path) watch_ = enter_slow_path(name, {arguments.begin(), arguments.size()});
    thread_state.op = name;
    outermost_ = true;
  }
  OpScope(const char* name, const std::vector<Tensor>& arguments);
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;
  ~OpScope() {
    if (outermost_) thread_state.op = nullptr;
    if (watch_ != nullptr) leave_slow_path(watch_);
  }

  /// Under anomaly detection: whether an argument of the running op has a NaN.
  static bool was_given_nan();

 private:
  struct Watch;

  /// Null if neither the profiler nor anomaly detection is on.
  static Watch* enter_slow_path(const char* name, std::span<const Argument> arguments);
  static void leave_slow_path(Watch* watch) noexcept;

  bool outermost_ = false;
  Watch* watch_ = nullptr;
};

/// Wraps a call to users' code, such as a hook, so that the ops it calls use their own names.
class CallbackScope {
  ScopedValue<const char*> op_{thread_state.op, nullptr};
};

}  // namespace tapegrad
