#include <tapegrad/graphs.h>

#include "ops/src/graphs/plans.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

Tensor reduce_segments(const char* op, const Tensor& x, const Tensor& ids,
                       std::optional<int64_t> count, Reduce reduce) {
  const OpScope scope(op, {x, ids});
  return run_recorded(plan_segment_reduction(x, segments_of(x, ids, count), reduce));
}

}  // namespace

Tensor send_u_recv(const Tensor& x, const Graph& graph, const SendURecvOptions& options) {
  const OpScope scope("send_u_recv", {x});
  return run_recorded(plan_send_u_recv(x, EdgeList::of(graph), options.reduce));
}

Tensor send_ue_recv(const Tensor& x, const Tensor& e, const Graph& graph,
                    const SendUeRecvOptions& options) {
  const OpScope scope("send_ue_recv", {x, e});
  return run_recorded(plan_send_ue_recv(x, e, EdgeList::of(graph), options));
}

Tensor send_uv(const Tensor& x, const Tensor& y, const Graph& graph, const SendUvOptions& options) {
  const OpScope scope("send_uv", {x, y});
  return run_recorded(plan_send_uv(x, y, EdgeList::of(graph), options.message));
}

Tensor edge_dot(const Tensor& x, const Tensor& y, const Graph& graph) {
  const OpScope scope("edge_dot", {x, y});
  return run_recorded(plan_edge_dot(x, y, EdgeList::of(graph)));
}

Tensor segment_sum(const Tensor& x, const Tensor& ids, std::optional<int64_t> count) {
  return reduce_segments("segment_sum", x, ids, count, Reduce::Add);
}

Tensor segment_mean(const Tensor& x, const Tensor& ids, std::optional<int64_t> count) {
  return reduce_segments("segment_mean", x, ids, count, Reduce::Mean);
}

Tensor segment_max(const Tensor& x, const Tensor& ids, std::optional<int64_t> count) {
  return reduce_segments("segment_max", x, ids, count, Reduce::Amax);
}

Tensor segment_min(const Tensor& x, const Tensor& ids, std::optional<int64_t> count) {
  return reduce_segments("segment_min", x, ids, count, Reduce::Amin);
}

}  // namespace tapegrad
