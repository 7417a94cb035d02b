// Internal interface, open to grad_ops/.
#pragma once

#include <cstdint>
#include <span>

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// The nodes made from now on have at least this number.
uint64_t next_node_number();

/// Every node that `roots` reach and whose number is at least `lowest`, inputs before their users.
PoolVector<Node*> reachable_nodes(std::span<const Edge> roots, uint64_t lowest = 0);

}  // namespace tapegrad
