#pragma once

#include <cstdint>

// A schedule maps a step, counted from 0, to a factor for `Optimizer::set_lr_factor`. It has no
// state, so there is nothing to save.
namespace tapegrad::optim {

/// `(step + 1) / warmup_steps`, until that reaches 1.
double warmup_schedule(int64_t step, int64_t warmup_steps);

struct CosineScheduleOptions {
  /// The first steps follow `warmup_schedule`. They count towards the total.
  int64_t warmup_steps = 0;
  double final_factor = 0;
};

/// Half a cosine wave from 1 down to the final factor, which holds from `total_steps` on.
double cosine_schedule(int64_t step, int64_t total_steps,
                       const CosineScheduleOptions& options = {});

}  // namespace tapegrad::optim
