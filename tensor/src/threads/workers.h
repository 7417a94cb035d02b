#pragma once

#include <cstdint>

#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// The cores this process may run on.
int hardware_threads();

/// The limit that the host program has put on TBB.
int allowed_threads();

/// Runs `task(0)` to `task(tasks - 1)` on up to `threads` threads, this one among them, and
/// rethrows the first exception.
void run_tasks(int threads, int64_t tasks, FunctionRef<void(int64_t)> task);

}  // namespace tapegrad
