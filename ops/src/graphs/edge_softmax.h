// Internal interface, open to grad_ops/src/graphs/.
#pragma once

#include "ops/src/graphs/pass.h"

namespace tapegrad {

/// The formula of each edge's share of its destination, after a pass for the sums of the
/// exponentials, and first one for the largest scores if any is large.
Terms softmax_terms(const Tensor& scores, const Edges& edges);

/// The recorded op.
Tensor softmax_over(const Tensor& scores, const Edges& edges);

}  // namespace tapegrad
