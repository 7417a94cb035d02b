#include "ops/src/graphs/edge_softmax.h"

#include <tapegrad/graphs_grad.h>
#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/indexing/out_grad.h"
#include "ops/src/graphs/nodes.h"
#include "ops/src/graphs/plans.h"
#include "tensor/src/loops/copy.h"

// The gradient is `y * (g - mean)`, where the mean of g over a node's edges is weighted by their
// shares y. Beside a share near 1 the mean is nearly that edge's g, and rounding would lose the
// difference. So the mean is taken twice: of g, then of what is left.
namespace tapegrad {
namespace {

constexpr int kCenteringRounds = 2;

/// `shares` is the formula of y.
Tensor edge_softmax_gradient(const Terms& shares, const Tensor& grad, const Edges& edges) {
  Terms centered{{Term::Op::Load, grad}};
  const auto times_shares = [&](Per per, DType dtype) {
    Pass pass{edges, centered, per, row_of(grad), dtype};
    pass.terms.insert(pass.terms.end(), shares.begin(), shares.end());
    pass.terms.push_back({Term::Op::MulAside});
    return kernels::run_pass(pass);
  };
  for (int round = 0; round < kCenteringRounds; ++round) {
    centered.push_back({Term::Op::Sub, times_shares(Per::Destination, compute_dtype(grad.dtype())),
                        Per::Destination});
  }
  return times_shares(Per::Edge, grad.dtype());
}

/// y broadcasts to `grad`.
Tensor recorded_edge_softmax_gradient(const Tensor& y, Tensor grad, const Edges& edges) {
  using enum Term::Op;
  const Shape row = row_of(grad);
  for (int round = 0; round < kCenteringRounds; ++round) {
    const Tensor mean =
        run_recorded({edges, {{Load, y}, {Mul, grad}}, Per::Destination, row, y.dtype()});
    grad = run_recorded(
        {edges, {{Load, grad}, {Sub, mean, Per::Destination}}, Per::Edge, row, y.dtype()});
  }
  return y * grad;
}

Tensor gradient_of_scores(const Tensor& scores, const Tensor& grad, const Edges& edges) {
  if (!is_recorded({scores, grad})) {
    return edge_softmax_gradient(softmax_terms(scores, edges), grad, edges);
  }
  const Tensor y = softmax_over(scores.to(compute_dtype(grad.dtype())), edges);
  return recorded_edge_softmax_gradient(y, grad, edges).to(grad.dtype());
}

Tensor checked_gradient_of_scores(const Tensor& scores, const Tensor& out_grad,
                                  const Edges& edges) {
  check_out_grad(out_grad, scores.shape(), checked_softmax_dtype(scores, edges));
  return gradient_of_scores(scores, out_grad, edges);
}

/// The Jacobian is symmetric, so this is both the VJP and the JVP. `incoming` has a row for each
/// edge, and for a batch of tangents that has the batch as a first axis.
Tensor times_softmax_jacobian(EdgeSoftmaxNode& node, const Tensor& incoming, bool strong_zero) {
  const Edges& edges = node.edge_list;
  Tensor x = node.unpack(node.saved.x.was_saved() ? node.saved.x : node.saved.result);
  if (incoming.ndim() > x.ndim()) x = unsqueeze(x, 1);
  Tensor result = [&] {
    if (node.saved.x.was_saved()) return gradient_of_scores(x, incoming, edges);
    if (is_recorded({x, incoming})) return recorded_edge_softmax_gradient(x, incoming, edges);
    return edge_softmax_gradient({{Term::Op::Load, x}}, incoming, edges);
  }();
  if (!strong_zero || !kernels::has_nan(result)) return result;
  const Tensor reached = kernels::run_pass(
      {edges, {{Term::Op::Load, incoming != 0}}, Per::Destination, row_of(incoming), DType::Bool});
  return cleared_by(index_select(reached, edges->ids(Per::Destination)), result);
}

}  // namespace

void EdgeSoftmaxNode::backward(BackwardStep& step) {
  step.send(0, times_softmax_jacobian(*this, step.grad(), step.strong_zero()));
}

void EdgeSoftmaxNode::jvp(ForwardStep& step) {
  const Tensor rows = swapaxes(step.tangents(0).to(dtype()), 0, 1);
  step.add(swapaxes(times_softmax_jacobian(*this, rows, step.is_careful()), 0, 1));
}

void EdgeSoftmaxNode::find_dependencies(PatternStep& step) {
  const Tensor ids = step.tangents(0)[0];
  const Tensor& destinations = edge_list->ids(Per::Destination);
  const Tensor united =
      kernels::filled(Shape{edge_list->rows(Per::Destination)} + row_of(ids), 0, DType::Int64);
  step.unite_into(
      united,
      Selection::of_slices(united.shape(), 0, 1, destinations)->offsets_in(layout_of(united)), ids);
  step.include(index_select(united, destinations));
}

Tensor edge_softmax_grad(const Tensor& scores, const Graph& graph, const Tensor& out_grad) {
  const OpScope scope("edge_softmax_grad", {scores, out_grad});
  return checked_gradient_of_scores(scores, out_grad, EdgeList::of(graph));
}

Tensor segment_softmax_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                            std::optional<int64_t> count) {
  const OpScope scope("segment_softmax_grad", {x, ids, out_grad});
  return checked_gradient_of_scores(x, out_grad, segments_of(x, ids, count));
}

}  // namespace tapegrad
