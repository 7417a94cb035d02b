// Internal interface, open to ops/, grad_ops/src/gradcheck/.
#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {

/// What this layer sees of a function that `fuse` is tracing: see Note [Fusion] in ops/.
class OpInterceptor {
 public:
  /// For any op that has not handed itself to the trace by the time it opens its OpScope.
  [[noreturn]] virtual void refuse(const char* op) const = 0;
  virtual Tensor full_like(const Tensor& x, const Scalar& value, DType dtype) = 0;

 protected:
  ~OpInterceptor() = default;
};

/// Whoever sets it also raises `op_tracer_count`, which is quicker to read.
inline constinit thread_local OpInterceptor* op_interceptor = nullptr;

inline bool is_tracing() {
  return op_tracer_count.load(std::memory_order_relaxed) != 0 && op_interceptor != nullptr;
}

/// Counts as one in `op_tracer_count` until the end of the scope.
class CountedTracer {
 public:
  CountedTracer() { ++op_tracer_count; }
  CountedTracer(const CountedTracer&) = delete;
  CountedTracer& operator=(const CountedTracer&) = delete;
  ~CountedTracer() { --op_tracer_count; }
};

}  // namespace tapegrad
