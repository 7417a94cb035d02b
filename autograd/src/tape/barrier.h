#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// Stands on the tape for a custom backward that ran, or partly ran, unrecorded. It has edges to
/// all that the backward's results depend on, so that a pass knows when it would need their
/// derivative. Such a pass warns, or throws if `refuses`. No gradient flows along those edges.
Edge make_barrier(const char* op, bool refuses, PoolVector<Edge> inputs);

/// The same values and history as `gradient`, with an edge to `barrier` as well.
Tensor behind_barrier(const Tensor& gradient, const Edge& barrier);

}  // namespace tapegrad
