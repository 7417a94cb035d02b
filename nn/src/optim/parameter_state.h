#pragma once

#include <tapegrad/tensor.h>

#include <array>
#include <vector>

#include "nn/src/optim/updates.h"

namespace tapegrad::detail {

/// What an optimizer keeps for one parameter.
struct ParameterState {
  Tensor parameter;
  size_t group;
  std::vector<const char*> moment_names;
  /// The steps taken so far. Until the first, the moments mean nothing and are not saved.
  int64_t steps = 0;
  std::array<Tensor, 2> moments = {};
  /// It takes part in the step that is being made.
  bool stepping = false;

  /// The next step's update, with the moments ready. `allows_row_grad` says that the rule leaves a
  /// row alone when its gradient is zero.
  Update prepare_update(const kernels::UpdateRule& rule, bool allows_row_grad,
                        double initial_moment = 0);
};

}  // namespace tapegrad::detail
