// Internal interface, open to autograd/, grad_ops/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "tensor/src/diagnostics/witness.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {

/// How often users' code on this thread has gone around the tape, with a NoGradGuard, a pointer
/// to write through or a tracked tensor's plain values. It shows if a custom backward was recorded.
inline constinit thread_local uint64_t raw_access_count = 0;

/// Returns the tensor to read instead of x, which is undefined unless a Witness has one.
inline Tensor note_unrecorded_read(const char* how, const Tensor& x) {
  if (thread_state.op != nullptr || !x.defined() || !x.requires_grad()) return {};
  ++raw_access_count;
  return witness != nullptr ? witness->on_unrecorded_read(how, x) : Tensor();
}

}  // namespace tapegrad
