#pragma once

#include <tapegrad/tensor.h>

#include <string_view>
#include <vector>

#include "ops/src/linalg/contraction/equation.h"

namespace tapegrad::contraction {

/// Reads einsum's subscripts. Throws ValueError if they are malformed, and ShapeError if the
/// operands do not fit them.
Equation parse_subscripts(std::string_view text, const std::vector<Tensor>& operands);

}  // namespace tapegrad::contraction
