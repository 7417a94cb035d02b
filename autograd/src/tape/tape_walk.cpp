#include "autograd/src/tape/tape_walk.h"

#include <algorithm>

namespace tapegrad {

PoolVector<Node*> reachable_nodes(std::span<const Edge> roots, uint64_t lowest) {
  const auto earlier = [](const Node* a, const Node* b) { return a->number() < b->number(); };
  PoolVector<Node*> heap;
  const auto visit = [&](std::span<const Edge> edges) {
    for (const Edge& edge : edges) {
      if (!edge || edge->number() < lowest) continue;
      heap.push_back(edge.get());
      std::push_heap(heap.begin(), heap.end(), earlier);
    }
  };

  // Highest number first, so all duplicates of a node leave the heap together.
  PoolVector<Node*> nodes;
  for (visit(roots); !heap.empty();) {
    std::pop_heap(heap.begin(), heap.end(), earlier);
    Node* node = heap.back();
    heap.pop_back();
    if (!nodes.empty() && nodes.back() == node) continue;
    nodes.push_back(node);
    visit(node->edges());
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

}  // namespace tapegrad
