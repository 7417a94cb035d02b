#include <tapegrad/autograd.h>

#include <algorithm>
#include <string_view>

#include "autograd/src/tape/record.h"
#include "autograd/src/tape/tape_walk.h"
#include "autograd/src/views/view_node.h"

namespace tapegrad {
namespace {

/// A custom op's name is the user's text, and must stay text inside a quoted label.
std::string escaped(std::string_view text) {
  std::string label;
  for (const char letter : text) {
    if (letter == '&') {
      label += "&amp;";
    } else if (static_cast<unsigned char>(letter) < ' ') {
      label += ' ';
    } else {
      if (letter == '"' || letter == '\\') label += '\\';
      label += letter;
    }
  }
  return label;
}

}  // namespace

std::string to_graphviz(const TensorList& outputs) {
  const OpScope scope("to_graphviz", outputs.tensors());
  PoolVector<Edge> roots;
  for (const Tensor& output : outputs.tensors()) roots.push_back(edge_of(output));
  const PoolVector<Node*> nodes = reachable_nodes(roots);
  const auto id_of = [&](const Node* node) {
    const auto earlier = [](const Node* a, const Node* b) { return a->number() < b->number(); };
    return join("n", std::lower_bound(nodes.begin(), nodes.end(), node, earlier) - nodes.begin());
  };

  std::string dot = "digraph tape {\n  node [shape=box];\n";
  for (Node* node : nodes) {
    std::span<Edge> edges = node->edges();
    dot += join("  ", id_of(node), " [label=\"", escaped(node->name()), "\\n", node->dtype(),
                node->shape(), edges.empty() ? "\", style=filled];\n" : "\"];\n");
    // A view of a view is drawn from its parent, not from the base as well.
    if (node->kind == Node::Kind::View) {
      edges = static_cast<ViewNode*>(node)->has_parent() ? edges.last(1) : edges.first(1);
    }
    for (const Edge& edge : edges) {
      if (edge) dot += join("  ", id_of(edge.get()), " -> ", id_of(node), ";\n");
    }
  }
  return dot + "}\n";
}

}  // namespace tapegrad
