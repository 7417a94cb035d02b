#pragma once

#include <tapegrad/tensor.h>

#include <vector>

#include "ops/src/linalg/contraction/equation.h"

// Note [Contractions]
// `einsum`, `tensordot` and `vecdot` each state an Equation. Views take the diagonals and drop the
// axes of size one, so that nothing broadcasts any more. Each operand is summed over the labels
// that it alone has. The rest are contracted two at a time, mostly by `matmul` of views.
namespace tapegrad::contraction {

/// In the promoted dtype, with whatever strides the last product gave it. It is a view of a single
/// operand if no label is summed.
Tensor contract(const Equation& equation, const std::vector<Tensor>& operands);

}  // namespace tapegrad::contraction
