#include "ops/src/graphs/plans.h"

#include "ops/src/common/operands.h"
#include "ops/src/graphs/ids.h"

namespace tapegrad {
namespace {

/// A term whose operand has the rows that it needs.
Term checked_term(Term::Op op, const char* name, const Tensor& x, Per per, const Edges& edges) {
  if (x.ndim() == 0 || x.size(0) != edges->rows(per)) {
    constexpr const char* kRows[] = {"source nodes", "destination nodes", "edges"};
    fail<ShapeError>(name, " has shape ", x.shape(), "; it needs a row for each of the graph's ",
                     edges->rows(per), " ", kRows[static_cast<size_t>(per)]);
  }
  return {op, x, per};
}

Pass reduced(Pass pass, Reduce reduce) {
  if (!is_extreme(reduce) && reduce != Reduce::Add && reduce != Reduce::Mean) {
    fail<ValueError>("reduce is ",
                     reduce == Reduce::Assign ? "Assign"
                     : reduce == Reduce::Mul  ? "Mul"
                                              : join(static_cast<int>(reduce)),
                     "; it needs Add, Mean, Amax or Amin");
  }
  check_reducible(pass.dtype, reduce);
  pass.reduce = reduce;
  return pass;
}

/// The pass whose message combines x, at the sources, with another operand.
Pass plan_message(const Tensor& x, Message message, const char* name, const Tensor& other,
                  Per other_per, Per per, const Edges& edges) {
  using enum Term::Op;
  constexpr Term::Op kOps[] = {Add, Sub, Mul, Div};
  if (static_cast<size_t>(message) >= std::size(kOps)) {
    fail<ValueError>("message is ", static_cast<int>(message), "; use one of Message's names");
  }
  Terms terms{checked_term(Load, "x", x, Per::Source, edges),
              checked_term(kOps[static_cast<size_t>(message)], name, other, other_per, edges)};
  std::optional<Shape> row = try_broadcast_shapes(row_of(x), row_of(other));
  if (!row) {
    fail<ShapeError>("x has shape ", x.shape(), " and ", name, " ", other.shape(),
                     ", whose axes after the first do not broadcast. They align from the last, so "
                     "one number for each head needs unsqueeze(…, -1)");
  }
  DType dtype = promoted_dtype({x, other});
  if (message == Message::Div) dtype = float_if_integral(dtype);
  if (message == Message::Sub && dtype == DType::Bool) {
    fail<DTypeError>("got Bool, which has no Sub; convert with to()");
  }
  return {edges, std::move(terms), per, std::move(*row), dtype};
}

}  // namespace

Pass plan_send_u_recv(const Tensor& x, const Edges& edges, Reduce reduce) {
  const Term term = checked_term(Term::Op::Load, "x", x, Per::Source, edges);
  return reduced({edges, {term}, Per::Destination, row_of(x), x.dtype()}, reduce);
}

Pass plan_send_ue_recv(const Tensor& x, const Tensor& e, const Edges& edges,
                       const SendUeRecvOptions& options) {
  return reduced(plan_message(x, options.message, "e", e, Per::Edge, Per::Destination, edges),
                 options.reduce);
}

Pass plan_send_uv(const Tensor& x, const Tensor& y, const Edges& edges, Message message) {
  return plan_message(x, message, "y", y, Per::Destination, Per::Edge, edges);
}

Pass plan_edge_dot(const Tensor& x, const Tensor& y, const Edges& edges) {
  Pass pass = plan_send_uv(x, y, edges, Message::Mul);
  pass.drops_last_axis = !pass.row.empty();
  if (pass.drops_last_axis) pass.row[-1] = 1;
  return pass;
}

Edges segments_of(const Tensor& x, const Tensor& ids, std::optional<int64_t> count) {
  check_id_list("ids", ids);
  if (x.ndim() == 0 || x.size(0) != ids.numel()) {
    fail<ShapeError>("x has shape ", x.shape(), "; it needs a row for each of the ", ids.numel(),
                     " ids");
  }
  return EdgeList::make({}, grouped_if_sorted(checked_ids("ids", ids, count, "segments")));
}

Pass plan_segment_reduction(const Tensor& x, const Edges& segments, Reduce reduce) {
  return reduced({segments, {{Term::Op::Load, x}}, Per::Destination, row_of(x), x.dtype()}, reduce);
}

DType checked_softmax_dtype(const Tensor& scores, const Edges& edges) {
  checked_term(Term::Op::Load, "scores", scores, Per::Edge, edges);
  return float_if_integral(checked_real(scores.dtype()));
}

}  // namespace tapegrad
