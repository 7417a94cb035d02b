// Internal interface, open to grad_ops/src/derivatives/.
#pragma once

#include <cstdint>
#include <span>

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// Every node that `roots` reach and whose number is at least `lowest`, inputs before their users.
PoolVector<Node*> reachable_nodes(std::span<const Edge> roots, uint64_t lowest = 0);

}  // namespace tapegrad
