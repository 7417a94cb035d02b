#include <tapegrad/optim/schedules.h>

#include <cmath>
#include <numbers>

#include "nn/src/checks.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::optim {

double warmup_schedule(int64_t step, int64_t warmup_steps) {
  const OpScope scope("warmup_schedule");
  if (step < 0 || warmup_steps < 0) {
    fail<ValueError>("step is ", step, " and warmup_steps ", warmup_steps,
                     "; each needs at least 0");
  }
  if (step >= warmup_steps) return 1;
  return static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
}

double cosine_schedule(int64_t step, int64_t total_steps, const CosineScheduleOptions& options) {
  const OpScope scope("cosine_schedule");
  const double warmup = warmup_schedule(step, options.warmup_steps);
  const double last = check_not_negative("final_factor", options.final_factor);
  if (total_steps < options.warmup_steps) {
    fail<ValueError>("total_steps is ", total_steps, "; it needs at least warmup_steps, ",
                     options.warmup_steps);
  }
  if (step < options.warmup_steps) return warmup;
  if (step >= total_steps) return last;
  const double progress = static_cast<double>(step - options.warmup_steps) /
                          static_cast<double>(total_steps - options.warmup_steps);
  return last + (1 - last) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace tapegrad::optim
