// Internal interface, open to autograd/.
#pragma once

#include <atomic>

#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {

/// Starts timing if this thread is being profiled and is not inside a backward rule, whose ops
/// count as part of it. If it returns true, `end_span` must follow.
bool begin_span(const char* name, bool backward);
void end_span() noexcept;

/// Shows a step of a backward pass to the profiler, as OpScope does for an op.
class BackwardSpan {
 public:
  explicit BackwardSpan(const char* name)
      : open_(op_tracer_count.load(std::memory_order_relaxed) != 0 && begin_span(name, true)) {}
  BackwardSpan(const BackwardSpan&) = delete;
  BackwardSpan& operator=(const BackwardSpan&) = delete;
  ~BackwardSpan() {
    if (open_) end_span();
  }

 private:
  bool open_;
};

}  // namespace tapegrad
