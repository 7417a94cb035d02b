#pragma once

#include <cstdint>

#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// The cores this process may run on.
int hardware_threads();

/// The limit that the host program has put on TBB, or 1 if TBB cannot be used.
int allowed_threads();

inline constexpr int64_t kMostTasks = 1024;

/// Runs `task(0)` to `task(tasks - 1)` on up to `threads` threads, this one among them, and
/// rethrows the first exception. Nothing else can make it fail: it does without the threads that it
/// cannot start. All tasks run in this thread's floating-point modes.
void run_tasks(int threads, int64_t tasks, FunctionRef<void(int64_t)> task);

}  // namespace tapegrad
