#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// Edges, grouped by the node at one end. Each node has a *slot*, and its edges keep the order in
/// which they were given. The tensors are contiguous and Int32.
struct EdgeOrder {
  /// A node with more edges is a *hub*, and is summed in pieces of this many.
  static constexpr int64_t kPiece = 256;

  struct Hub {
    int64_t slot;
    /// Among the pieces of all the hubs.
    int64_t first_piece;
    int64_t pieces;
  };

  /// For edges that come grouped, in the order of their nodes.
  static EdgeOrder as_given(Tensor starts);
  /// For edges whose nodes are `ids`. Nearby nodes of equal degree get neighbouring slots: a loop
  /// over a node's few edges is half again as quick if the processor foresees its end.
  static EdgeOrder by_sorting(const Tensor& ids, int64_t nodes);

  int64_t node_in(int64_t slot) const;
  /// For each place in this order, its node.
  Tensor ids() const;
  Tensor degrees() const;

  /// [nodes + 1]: the place at which each slot's edges start.
  Tensor starts;
  /// The node in each slot, and the edge at each place. Undefined for an order as given.
  Tensor nodes, edges;
  PoolVector<Hub> hubs;
};

}  // namespace tapegrad
