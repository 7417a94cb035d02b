#include "ops/src/graphs/edge_softmax.h"

#include "ops/src/common/operands.h"
#include "ops/src/graphs/nodes.h"
#include "ops/src/graphs/plans.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {

Terms softmax_terms(const Tensor& scores, const Edges& edges) {
  using enum Term::Op;
  const DType dtype = compute_dtype(float_if_integral(scores.dtype()));
  Terms terms{{Load, scores}};
  const auto reduce_by = [&](Reduce reduce) {
    return kernels::run_pass({edges, terms, Per::Destination, row_of(scores), dtype, reduce});
  };
  // The exponentials of such scores, and any sum of them, are well within Float32's range.
  constexpr kernels::Magnitudes kNeedNoShift{.most = 40};
  if (!is_floating(scores.dtype()) || !kernels::is_within(scores, kNeedNoShift)) {
    terms.push_back({Sub, reduce_by(Reduce::Amax), Per::Destination});
  }
  terms.push_back({Exp});
  terms.push_back({Div, reduce_by(Reduce::Add), Per::Destination});
  return terms;
}

Tensor softmax_over(const Tensor& scores, const Edges& edges) {
  const DType dtype = checked_softmax_dtype(scores, edges);
  Tensor out =
      kernels::run_pass({edges, softmax_terms(scores, edges), Per::Edge, row_of(scores), dtype});
  if (auto* node = record<EdgeSoftmaxNode>(out, {scores}, edges)) {
    is_half(dtype) ? node->saved.x.save(scores) : node->saved.result.save_result(out);
  }
  return out;
}

Tensor edge_softmax(const Tensor& scores, const Graph& graph) {
  const OpScope scope("edge_softmax", {scores});
  return softmax_over(scores, EdgeList::of(graph));
}

Tensor segment_softmax(const Tensor& x, const Tensor& ids, std::optional<int64_t> count) {
  const OpScope scope("segment_softmax", {x, ids});
  return softmax_over(x, segments_of(x, ids, count));
}

}  // namespace tapegrad
