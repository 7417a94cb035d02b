#pragma once

#include "grad_ops/src/gradcheck/probe.h"

namespace tapegrad {

/// A function's backward, as a function to check: from its inputs, then a gradient for each of its
/// floating outputs, to the inputs' gradients.
struct BackwardFunction {
  GradcheckFunction function;
  std::vector<Tensor> arguments;
};

/// The result refers to `function`.
BackwardFunction backward_of(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                             const GradcheckOptions& options);

}  // namespace tapegrad
