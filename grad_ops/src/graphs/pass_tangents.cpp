// The forward rules of a pass. A batch of tangents is one more axis of the rows.

#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/graphs/pass_gradients.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// The formula of the tangent of a message, given that of one input.
Terms tangent_terms(const Pass& pass, size_t input, const Tensor& tangents) {
  using enum Term::Op;
  const Term& own = pass.terms[input];
  const Tensor signed_tangents = own.op == Sub || own.op == Div ? -tangents : tangents;
  if (adds_operands(pass)) return {{Load, signed_tangents, own.per, own.conjugated}};
  Terms terms(pass.terms.begin(), pass.terms.begin() + static_cast<ptrdiff_t>(count_inputs(pass)));
  if (own.op == Div) {
    terms.insert(terms.end(), {{Mul, signed_tangents, own.per, own.conjugated}, own});
  } else {
    terms[input].operand = signed_tangents;
  }
  return terms;
}

}  // namespace

void PassNode::jvp(ForwardStep& step) {
  const Pass whole = unpacked_pass(*this, [&](int64_t input) { return step.has(input); });
  // A gradient of ones gives each message's weight in the result.
  const PassGradients weights(whole, broadcast_view(kernels::filled({}, 1, dtype()), shape()));
  int64_t rank = pass.row.ndim();
  for (const Term& term : whole.terms) {
    if (term.operand.defined()) rank = std::max(rank, term.operand.ndim() - 1);
  }
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (!step.has(input)) continue;
    const Shape operand = step.input_shape(input);
    const int64_t axes = std::max(rank, operand.ndim() - 1);
    const auto with_batch = [&](const Shape& row) {
      return step.batched(filled_shape(axes - row.ndim(), 1) + row);
    };
    const Shape own_row = subshape(operand, 1, operand.ndim());
    Tensor tangents =
        reshape(swapaxes(step.tangents(input), 0, 1), Shape{operand[0]} + with_batch(own_row));
    if (adds_operands(pass))
      tangents = broadcast_to(tangents, Shape{operand[0]} + with_batch(pass.row));

    Pass moved{pass.edges, tangent_terms(whole, static_cast<size_t>(input), tangents), pass.per,
               with_batch(pass.row), dtype()};
    moved.terms.insert(moved.terms.end(), weights.ties().begin(), weights.ties().end());
    const auto is_factor = [](const Term& term) { return term.op != Term::Op::Div; };
    const Tensor sums =
        step.is_careful() ? run_with_strong_zeros(moved, is_factor) : run_recorded(moved);
    const Tensor term = reshape(swapaxes(sums, 0, 1), step.shape());
    step.add(pass.reduce == Reduce::Add ? term : term * weights.share());
  }
}

void PassNode::find_dependencies(PatternStep& step) {
  const EdgeList& edge_list = *pass.edges;
  const Tensor united =
      kernels::filled(Shape{edge_list.rows(pass.per)} + pass.row, 0, DType::Int64);
  const Ref<Selection> receivers =
      Selection::of_slices(united.shape(), 0, 1, edge_list.ids(pass.per));
  for (int64_t input = 0; input < step.inputs() && edge_list.size() > 0; ++input) {
    if (!step.has(input)) continue;
    const Tensor sent = index_select(step.tangents(input)[0], edge_list.ids(pass.terms[input].per));
    const Coupling coupling =
        Coupling().pair(sent.size(0), sent.size(0)).align(row_of(sent), pass.row);
    step.unite_into(united, receivers->offsets_in(layout_of(united)),
                    reshape(step.coupled(sent, coupling), receivers->shape));
  }
  step.include(united);
}

}  // namespace tapegrad
