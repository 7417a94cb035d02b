#pragma once

#include "ops/src/maths/kernels/element_loop.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {

/// Takes the place of the kernels while a recipe is lowered: see Note [Fusion].
class LoopRecorder {
 public:
  virtual bool is_variable(const Tensor& x) const = 0;
  /// Returns false if the inputs are all constants, and then the loop should run as usual.
  virtual bool record_loop(const kernels::ElementLoop& loop, const Tensor& out,
                           kernels::Inputs inputs) = 0;
  virtual void record_cast(const Tensor& out, const Tensor& x) = 0;
  virtual void record_check(const Tensor& flags) = 0;

 protected:
  ~LoopRecorder() = default;
};

/// Whoever sets it also raises `op_tracer_count`, which is quicker to read.
inline constinit thread_local LoopRecorder* loop_recorder = nullptr;

inline bool is_lowering() {
  return op_tracer_count.load(std::memory_order_relaxed) != 0 && loop_recorder != nullptr;
}

}  // namespace tapegrad
