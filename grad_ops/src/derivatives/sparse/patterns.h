#pragma once

#include <tapegrad/derivatives.h>

#include <optional>

#include "grad_ops/src/derivatives/recorded_call.h"

// The patterns here are contiguous, Int64, sorted, and without repeats.
namespace tapegrad {

/// See Note [Sparsity patterns].
SparsityPattern find_pattern(const JacobianMap& map);

/// The same, or nothing as soon as any element may depend on more than `most` of the input's.
std::optional<SparsityPattern> find_thin_pattern(const JacobianMap& map, int64_t most);

/// A copy of a user's pattern. Throws unless it is two lists of positions in the matrix.
SparsityPattern checked_pattern(const SparsityPattern& given, const JacobianMap& map);

/// Throws ValueError if the sparse matrix and the map differ along a random direction.
void check_pattern_is_whole(const SparseDerivative& sparse, JacobianMap& map, JacobianMode mode);

}  // namespace tapegrad
