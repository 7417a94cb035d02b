#include "tensor/src/diagnostics/op_scope.h"

#include <algorithm>
#include <memory>

#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/log.h"
#include "tensor/src/diagnostics/op_interceptor.h"
#include "tensor/src/diagnostics/profile_span.h"
#include "tensor/src/diagnostics/witness.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/once.h"

namespace tapegrad {
namespace {

bool tracing() {
  return once([] {
    const bool enabled = log_enabled(LogLevel::Trace);
    if (!enabled) op_tracer_count.fetch_sub(1);
    return enabled;
  });
}

void trace(const char* name, std::span<const Argument> arguments) {
  std::string line = join(name, "(");
  for (const Argument& argument : arguments) {
    if (&argument != arguments.data()) line += ", ";
    const Tensor* x = argument.tensor;
    line += x != nullptr ? join(x->dtype(), x->shape()) : "number";
  }
  log_message(LogLevel::Trace, line + ")");
}

}  // namespace

OpScope::OpScope(const char* name, const std::vector<Tensor>& arguments) {
  // A custom op's kernel reads its inputs through `data()`, which reports nothing.
  if (may_be_watched()) std::ranges::for_each(arguments, report_read);
  if (thread_state.op == nullptr) {
    const PoolVector<Argument> list(arguments.begin(), arguments.end());
    watch_ = enter_slow_path(name, list);
    thread_state.op = name;
    outermost_ = true;
    return;
  }
  for (const Tensor& argument : arguments) {
    if (!argument.defined()) detail::fail_undefined();
  }
}

struct OpScope::Watch : Pooled {
  static inline constinit thread_local Watch* innermost = nullptr;

  /// An op runs inside another when a custom op calls it.
  Watch* outer = nullptr;
  bool profiled = false;
  /// Searched only if the result has a NaN, since an op may touch one row of a large argument.
  PoolVector<Tensor> arguments;
};

OpScope::Watch* OpScope::enter_slow_path(const char* name, std::span<const Argument> arguments) {
  if (op_interceptor != nullptr) op_interceptor->refuse(name);
  const ScopedValue op(thread_state.op, name);
  for (const Argument argument : arguments) {
    if (argument.tensor != nullptr && !argument.tensor->defined()) detail::fail_undefined();
  }
  if (tracing()) trace(name, arguments);
  if (witness != nullptr && !thread_state.grad_enabled) {
    for (const auto& [x] : arguments) {
      if (x != nullptr && x->requires_grad()) witness->on_unrecorded_op(name, *x);
    }
  }
  if (!thread_state.detect_anomaly && op_tracer_count.load(std::memory_order_relaxed) == 0) {
    return nullptr;
  }
  auto watch = std::make_unique<Watch>();
  for (const Argument argument : arguments) {
    if (argument.tensor == nullptr || !thread_state.detect_anomaly) continue;
    watch->arguments.push_back(*argument.tensor);
  }
  watch->profiled = begin_span(name, false);
  watch->outer = std::exchange(Watch::innermost, watch.get());
  return watch.release();
}

void OpScope::leave_slow_path(Watch* watch) noexcept {
  if (watch->profiled) end_span();
  Watch::innermost = watch->outer;
  delete watch;
}

bool OpScope::was_given_nan() {
  return Watch::innermost != nullptr &&
         std::ranges::any_of(Watch::innermost->arguments, kernels::has_nan);
}

}  // namespace tapegrad
