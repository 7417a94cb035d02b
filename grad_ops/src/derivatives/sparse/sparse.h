#pragma once

#include "grad_ops/src/derivatives/recorded_call.h"

namespace tapegrad {

/// The map's values at a sorted pattern, from one product for each colour.
SparseDerivative entries_of(JacobianMap& map, const SparsityPattern& pattern, bool checks_pattern);

}  // namespace tapegrad
