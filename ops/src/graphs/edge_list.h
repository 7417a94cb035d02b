// Internal interface, open to grad_ops/src/graphs/.
#pragma once

#include <tapegrad/graphs.h>

#include <memory>

#include "ops/src/graphs/edge_order.h"
#include "tensor/src/threads/lazy.h"

namespace tapegrad {

using detail::EdgeList;
using Edges = std::shared_ptr<const EdgeList>;

/// What a tensor has a row for. The first two are the *ends* of the edges.
enum class Per : uint8_t { Source, Destination, Edge };

constexpr Per opposite(Per end) { return end == Per::Source ? Per::Destination : Per::Source; }

/// The same edges, from only those sources that have any.
struct UsedSources {
  /// For each source of `edges`, its number among all the sources.
  Tensor rows;
  Edges edges;
};

/// What a Graph holds. Segments and bags are edges too: each row leads to its segment. Whatever
/// is derived from the ids is made when it is first needed, and kept.
class detail::EdgeList {
 public:
  /// The tensors are checked, private, contiguous and Int32. Segments have no sources, and so
  /// neither.
  struct End {
    Tensor ids;
    int64_t nodes = 0;
    /// Only if the edges come in the order of these nodes: as in EdgeOrder. Then it needs no ids.
    Tensor starts = {};
  };

  EdgeList(End sources, End destinations)
      : size_((sources.ids.defined() ? sources : destinations).ids.numel()),
        sides_{{std::move(sources)}, {std::move(destinations)}} {}

  static Edges make(End sources, End destinations);
  static const Edges& of(const Graph& graph) { return graph.edges_; }

  int64_t size() const { return size_; }
  int64_t rows(Per per) const { return per == Per::Edge ? size_ : side(per).end.nodes; }
  /// For each edge, its row of a tensor with one `per` node or edge.
  const Tensor& ids(Per per) const;

  /// Whether an end's order is the one given, and so costs nothing.
  bool is_grouped(Per end) const { return side(end).end.starts.defined(); }
  bool has_order(Per end) const { return side(end).order.is_made(); }
  const EdgeOrder& order(Per end) const;
  /// `ids(per)`, in the order of one end.
  const Tensor& ids_in_order(Per end, Per per) const;
  /// Int32 [nodes].
  const Tensor& degrees(Per end) const;

  /// Undefined unless few sources have edges, so that their gradient is best kept as rows.
  const UsedSources& used_sources() const;

 private:
  struct Side {
    End end;
    Lazy<EdgeOrder> order = {};
    /// In that order, the nodes at this end and at the other.
    Lazy<Tensor> own_ids = {}, other_ids = {};
    Lazy<Tensor> degrees = {};
  };

  const Side& side(Per end) const { return sides_[static_cast<size_t>(end)]; }

  int64_t size_;
  Side sides_[2];
  Lazy<Tensor> edge_numbers_;
  Lazy<UsedSources> used_sources_;
};

/// The same end, with its `starts` if the ids never fall.
EdgeList::End grouped_if_sorted(EdgeList::End end);

}  // namespace tapegrad
