#include <tapegrad/creation.h>
#include <tapegrad/graphs_grad.h>
#include <tapegrad/views.h>

#include <array>

#include "grad_ops/src/graphs/pass_gradients.h"
#include "grad_ops/src/indexing/out_grad.h"
#include "ops/src/common/operands.h"
#include "ops/src/graphs/plans.h"

namespace tapegrad {
namespace {

/// The dense gradient of each operand of an op's pass.
std::array<Tensor, 2> operand_gradients(const Pass& pass, const Tensor& out_grad) {
  check_out_grad(out_grad, pass.shape(), pass.dtype);
  if (!is_differentiable(pass.dtype)) {
    fail<DTypeError>("got ", pass.dtype,
                     ", which has no gradient; use a floating or complex dtype");
  }
  const PassGradients gradients(pass, out_grad);
  std::array<Tensor, 2> found;
  for (size_t input = 0; input < pass.terms.size(); ++input) {
    const Tensor& x = pass.terms[input].operand;
    if (!is_differentiable(x.dtype())) continue;
    found[input] = run_recorded(gradients.of_input(input, row_of(x), x.dtype()));
  }
  return found;
}

/// Without a count, there are as many segments as `out_grad` has rows.
Tensor segments_gradient(const char* op, const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                         std::optional<int64_t> count, Reduce reduce) {
  const OpScope scope(op, {x, ids, out_grad});
  if (!count && out_grad.ndim() > 0) count = out_grad.size(0);
  return operand_gradients(plan_segment_reduction(x, segments_of(x, ids, count), reduce),
                           out_grad)[0];
}

}  // namespace

Tensor send_u_recv_grad(const Tensor& x, const Graph& graph, const Tensor& out_grad,
                        const SendURecvOptions& options) {
  const OpScope scope("send_u_recv_grad", {x, out_grad});
  return operand_gradients(plan_send_u_recv(x, EdgeList::of(graph), options.reduce), out_grad)[0];
}

SendGrads send_ue_recv_grad(const Tensor& x, const Tensor& e, const Graph& graph,
                            const Tensor& out_grad, const SendUeRecvOptions& options) {
  const OpScope scope("send_ue_recv_grad", {x, e, out_grad});
  const auto [x_grad, e_grad] =
      operand_gradients(plan_send_ue_recv(x, e, EdgeList::of(graph), options), out_grad);
  return {x_grad, e_grad};
}

EdgeGrads send_uv_grad(const Tensor& x, const Tensor& y, const Graph& graph, const Tensor& out_grad,
                       const SendUvOptions& options) {
  const OpScope scope("send_uv_grad", {x, y, out_grad});
  const auto [x_grad, y_grad] =
      operand_gradients(plan_send_uv(x, y, EdgeList::of(graph), options.message), out_grad);
  return {x_grad, y_grad};
}

EdgeGrads edge_dot_grad(const Tensor& x, const Tensor& y, const Graph& graph,
                        const Tensor& out_grad) {
  const OpScope scope("edge_dot_grad", {x, y, out_grad});
  const auto [x_grad, y_grad] =
      operand_gradients(plan_edge_dot(x, y, EdgeList::of(graph)), out_grad);
  return {x_grad, y_grad};
}

Tensor segment_sum_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                        std::optional<int64_t> count) {
  return segments_gradient("segment_sum_grad", x, ids, out_grad, count, Reduce::Add);
}

Tensor segment_mean_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                         std::optional<int64_t> count) {
  return segments_gradient("segment_mean_grad", x, ids, out_grad, count, Reduce::Mean);
}

Tensor segment_max_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                        std::optional<int64_t> count) {
  return segments_gradient("segment_max_grad", x, ids, out_grad, count, Reduce::Amax);
}

Tensor segment_min_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                        std::optional<int64_t> count) {
  return segments_gradient("segment_min_grad", x, ids, out_grad, count, Reduce::Amin);
}

BagGrads embedding_bag_grad(const Tensor& index, const Tensor& table, const Tensor& out_grad,
                            const EmbeddingBagOptions& options) {
  const OpScope scope("embedding_bag_grad", {index, table, out_grad, if_defined(options.offsets),
                                             if_defined(options.weights)});
  const BagsPlan plan = plan_embedding_bag(index, table, options);
  auto [table_grad, weights_grad] = operand_gradients(plan.pass, out_grad);
  if (!weights_grad.defined()) return {table_grad, {}};
  if (plan.kept.defined()) {
    weights_grad =
        index_copy(zeros({index.numel()}, weights_grad.dtype()), plan.kept, 0, weights_grad);
  }
  return {table_grad, reshape(weights_grad, index.shape())};
}

}  // namespace tapegrad
