#pragma once

#include <tapegrad/gradcheck.h>

namespace tapegrad {

/// Where a failed check looks for the cause.
enum class Suspects {
  /// Among the function's custom ops, hooks and unrecorded values.
  OnTheTape,
  /// The function is one piece of users' code.
  None,
};

void check_options(const GradcheckOptions& options);

/// `gradcheck`, under the name of the running op.
GradcheckReport run_gradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                              const GradcheckOptions& options, Suspects suspects, int order = 1);

}  // namespace tapegrad
