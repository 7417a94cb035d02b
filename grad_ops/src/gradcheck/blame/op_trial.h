#pragma once

#include <string>

#include "grad_ops/src/gradcheck/blame/survey.h"

namespace tapegrad {

struct OpFault {
  /// To follow the op's name, and perhaps further lines.
  std::string description;
  /// It is wrong along the way that its inputs move in the function, so the function's gradient is.
  bool is_confirmed;
};

/// Checks one call of a custom op by itself, at `inputs`. `seen` has that call's gradients in the
/// function's own backward, and `moved` its inputs after a step of the function's, if it is known.
/// Nothing if the op is right, or cannot be checked alone.
std::optional<OpFault> try_custom_call(const CustomOp& op, const std::vector<Tensor>& inputs,
                                       const CustomCall& seen, const CustomCall* moved,
                                       GradcheckOptions options);

}  // namespace tapegrad
