#pragma once

#include "autograd/src/tape/node.h"
#include "grad_ops/src/derivatives/strong_zeros.h"

// What the rules of functions of matrices share.
namespace tapegrad {

inline Coupling coupling_of_determinants(const Shape& matrices) {
  const int64_t count = subshape(matrices, 0, matrices.ndim() - 2).numel();
  return Coupling().pair(count, count).pair(matrices[-2] * matrices[-1], 1);
}

/// Adds tangents of a one-input node that were found with plain products.
inline void add_plain_tangents(const Node& node, ForwardStep& step, const Tensor& tangents) {
  step.add(step.is_careful() ? clear_unreached_tangents(tangents, step.tangents(0),
                                                        node.coupling(0, node.shape()))
                             : tangents);
}

}  // namespace tapegrad
