#include <tapegrad/graphs.h>

#include "ops/src/graphs/ids.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Edges checked_edges(const Tensor& source, const Tensor& destination, int64_t sources,
                    int64_t destinations) {
  const OpScope scope("Graph", {source, destination});
  check_id_list("source", source);
  check_id_list("destination", destination);
  if (source.numel() != destination.numel()) {
    fail<ShapeError>("source has ", source.numel(), " ids and destination ", destination.numel(),
                     "; each needs one for every edge");
  }
  EdgeList::End from = checked_ids("source", source, sources, "nodes");
  return EdgeList::make(std::move(from),
                        checked_ids("destination", destination, destinations, "nodes"));
}

}  // namespace

Graph::Graph(const Tensor& source, const Tensor& destination, int64_t nodes)
    : Graph(source, destination, nodes, nodes) {}

Graph::Graph(const Tensor& source, const Tensor& destination, int64_t sources, int64_t destinations)
    : edges_(checked_edges(source, destination, sources, destinations)) {}

int64_t Graph::num_edges() const noexcept { return edges_->size(); }
int64_t Graph::num_sources() const noexcept { return edges_->rows(Per::Source); }
int64_t Graph::num_destinations() const noexcept { return edges_->rows(Per::Destination); }

Tensor Graph::source() const { return kernels::copy_of(edges_->ids(Per::Source), DType::Int64); }

Tensor Graph::destination() const {
  return kernels::copy_of(edges_->ids(Per::Destination), DType::Int64);
}

}  // namespace tapegrad
