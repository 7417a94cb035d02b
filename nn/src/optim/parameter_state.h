#pragma once

#include <tapegrad/optim/optimizer.h>
#include <tapegrad/tensor.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "nn/src/optim/updates.h"

namespace tapegrad::detail {

/// The entries of a parameter's state that belong to no rule.
inline constexpr std::string_view kStepEntry = "step";
inline constexpr std::string_view kMasterEntry = "master";

/// Keeps the kinds of users' optimizers apart from ours, present and future.
inline constexpr std::string_view kCustomKindPrefix = "custom ";

struct OptimizerAccess {
  static const std::string& kind(const optim::Optimizer& optimizer) { return optimizer.kind_; }
};

/// What an optimizer keeps for one parameter.
struct ParameterState {
  Tensor parameter;
  size_t group;
  std::vector<const char*> moment_names;
  bool master_weights;
  /// The steps taken so far. Until the first, the moments mean nothing and are not saved.
  int64_t steps = 0;
  std::array<Tensor, 2> moments = {};
  /// It takes part in the step that is being made.
  bool stepping = false;
  /// See Note [Master weights]. Undefined until a step needs it.
  Tensor master = {};
  /// A custom optimizer's entries, and the `updated_dtype` that they were made for.
  TensorMap custom = {};
  DType custom_dtype = DType::Float32;

  /// The dtype of what the rule writes to: the parameter, or its master copy.
  DType updated_dtype() const;
  bool needs_master() const { return updated_dtype() != parameter.dtype(); }
  /// Makes or drops `master`, as the parameter's present dtype asks. Returns whether there is one.
  bool prepare_master();

  /// The next step's update, with the moments ready. `allows_row_grad` says that the rule leaves a
  /// row alone when its gradient is zero.
  Update prepare_update(const kernels::UpdateRule& rule, bool allows_row_grad,
                        double initial_moment = 0);
};

}  // namespace tapegrad::detail
