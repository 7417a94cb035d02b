#include "tensor/src/diagnostics/op_scope.h"

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/log.h"
#include "tensor/src/diagnostics/profile_span.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {
namespace {

bool tracing() {
  static const bool on = [] {
    const bool enabled = log_enabled(LogLevel::Trace);
    if (!enabled) op_tracer_count.fetch_sub(1);
    return enabled;
  }();
  return on;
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
  if (thread_state.op == nullptr) {
    const PoolVector<Argument> list(arguments.begin(), arguments.end());
    profiled_ = enter_slow_path(name, list);
    thread_state.op = name;
    outermost_ = true;
    return;
  }
  for (const Tensor& argument : arguments) {
    if (!argument.defined()) detail::fail_undefined();
  }
}

bool OpScope::enter_slow_path(const char* name, std::span<const Argument> arguments) {
  const ScopedValue op(thread_state.op, name);
  bool given_nan = false;
  for (const Argument argument : arguments) {
    if (argument.tensor == nullptr) continue;
    if (!argument.tensor->defined()) detail::fail_undefined();
    given_nan = given_nan || (thread_state.detect_anomaly && kernels::has_nan(*argument.tensor));
  }
  thread_state.op_was_given_nan = given_nan;
  if (tracing()) trace(name, arguments);
  return begin_span(name, false);
}

void OpScope::end_profiled() noexcept { end_span(); }

}  // namespace tapegrad
