// Internal interface, open to autograd/, grad_ops/src/derivatives/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "tensor/src/threads/thread_state.h"

namespace tapegrad {

/// How often users' code on this thread has gone around the tape, with a NoGradGuard, a pointer
/// to write through or a tracked tensor's plain values. It shows if a custom backward was recorded.
inline constinit thread_local uint64_t raw_access_count = 0;

inline void note_unrecorded_read(const Tensor& x) {
  if (thread_state.op == nullptr && x.defined() && x.requires_grad()) ++raw_access_count;
}

}  // namespace tapegrad
