#include "grad_ops/src/graphs/pass_gradients.h"

#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/graphs/edge_list.h"
#include "ops/src/graphs/nodes.h"

namespace tapegrad {
namespace {

/// The same row, of one number throughout, for every edge.
Term constant_term(Term::Op op, int number, const Shape& row, const Pass& pass) {
  const Tensor values = kernels::filled(row, number, real_dtype(compute_dtype(pass.dtype)));
  return {op, alias(values, broadcast(layout_of(values), Shape{pass.edges->size()} + row))};
}

/// The same pass into, and from, only the sources that have edges.
Pass on_used_sources(Pass pass, const UsedSources& used) {
  pass.edges = used.edges;
  for (Term& term : pass.terms) {
    if (term.per == Per::Source) term.operand = index_select(term.operand, used.rows);
  }
  return pass;
}

}  // namespace

PassGradients::PassGradients(const Pass& pass, const Tensor& out_grad)
    : pass_(pass), share_(pass.drops_last_axis ? unsqueeze(out_grad, -1) : out_grad) {
  using enum Term::Op;
  const auto inputs = static_cast<ptrdiff_t>(count_inputs(pass));
  ties_.assign(pass.terms.begin() + inputs, pass.terms.end());
  const DType dtype = real_dtype(compute_dtype(pass.dtype));
  if (pass.reduce == Reduce::Mean) {
    const Shape column = Shape{share_.size(0)} + filled_shape(pass.row.ndim(), 1);
    share_ = share_ / reshape(mean_divisors(*pass.edges, pass.per, dtype), column);
  } else if (pass.reduce != Reduce::Add) {
    // The extremes are found again: the result may be rounded, or overwritten.
    Pass unrounded = pass;
    unrounded.dtype = dtype;
    ties_ = pass.terms;
    for (Term& term : ties_) term.operand = term.operand.detach();
    ties_.push_back({KeepAsideIfTied, kernels::run_pass(unrounded), pass.per});

    Pass counting{pass.edges, {constant_term(Load, 1, pass.row, pass)}, pass.per, pass.row, dtype};
    counting.terms.insert(counting.terms.end(), ties_.begin(), ties_.end());
    share_ = share_ / maximum(kernels::run_pass(counting), 1);
  }
}

Pass PassGradients::of_input(size_t input, Shape row, DType dtype) const {
  using enum Term::Op;
  const Term& own = pass_.terms[input];
  const size_t inputs = count_inputs(pass_);
  Pass gradient{pass_.edges, {}, own.per, std::move(row), dtype};
  Terms& terms = gradient.terms;
  // A complex gradient takes the other factors conjugated, and is conjugated where its input was.
  const auto as_factor = [&](Term term) {
    term.conjugated = term.conjugated == own.conjugated;
    return term;
  };
  const auto incoming = [&] {
    return Term{terms.empty() ? Load : Mul, share_, pass_.per, own.conjugated};
  };

  const bool is_sum = adds_operands(pass_);
  for (size_t i = 0; i < inputs; ++i) {
    if (i == input && own.op != Div) {
      terms.push_back(incoming());
    } else if (!is_sum) {
      terms.push_back(as_factor(pass_.terms[i]));
    }
  }
  if (own.op == Div) terms.insert(terms.end(), {incoming(), as_factor(own)});
  if (own.op == Div || own.op == Sub) terms.push_back(constant_term(Mul, -1, {}, pass_));
  terms.insert(terms.end(), ties_.begin(), ties_.end());
  return gradient;
}

Pass unpacked_pass(PassNode& node, FunctionRef<bool(int64_t)> wanted) {
  Pass whole = node.pass;
  for (size_t input = 0; input < count_inputs(whole); ++input) {
    for (size_t i = 0; wanted(static_cast<int64_t>(input)) && i < node.saved.size(); ++i) {
      if (gradient_uses(whole, input, i)) whole.terms[i].operand = node.unpack(node.saved[i]);
    }
  }
  return whole;
}

Tensor run_with_strong_zeros(const Pass& pass, FunctionRef<bool(const Term&)> is_strong) {
  Tensor plain = run_recorded(pass);
  if (!kernels::has_nan(plain)) return plain;
  Pass each{pass.edges, pass.terms, Per::Edge, pass.row, compute_dtype(plain.dtype())};
  for (const Term& term : pass.terms) {
    each.row = broadcast_shapes(each.row, row_of(term.operand));
    each.dtype = promote_types(each.dtype, term.operand.dtype());
  }
  Tensor messages = run_recorded(each);
  for (size_t i = 0; i < count_inputs(pass); ++i) {
    const Term& term = pass.terms[i];
    if (!is_strong(term)) continue;
    const Shape row = row_of(term.operand);
    const Tensor factors = index_select(term.operand.detach(), pass.edges->ids(term.per));
    messages = cleared_by(reshape(factors, Shape{factors.size(0)} +
                                               filled_shape(each.row.ndim() - row.ndim(), 1) + row),
                          messages);
  }
  Pass reduced = pass;
  reduced.terms = {{Term::Op::Load, messages}};
  return run_recorded(reduced);
}

void PassNode::backward(BackwardStep& step) {
  const Pass whole = unpacked_pass(*this, [&](int64_t input) { return step.needs(input); });
  const PassGradients gradients(whole, step.grad());
  for (size_t place = 0; place < count_inputs(pass); ++place) {
    const auto input = static_cast<int64_t>(place);
    if (!step.needs(input)) continue;
    const Shape& shape = step.input_shape(input);
    const Pass gradient =
        gradients.of_input(place, subshape(shape, 1, shape.ndim()), dtypes[place]);
    if (step.strong_zero()) {
      const auto is_incoming = [&](const Term& term) {
        return is_same_tensor(term.operand, gradients.share());
      };
      step.send(input, run_with_strong_zeros(gradient, is_incoming));
      continue;
    }
    if (gradient.per != Per::Source || !pass.edges->used_sources().edges) {
      step.send(input, run_recorded(gradient));
      continue;
    }
    const UsedSources& used = pass.edges->used_sources();
    Ref<Selection> rows = Selection::of_slices(shape, 0, 1, used.rows);
    rows->distinct = true;
    step.send(input, {contiguous_layout(shape), std::move(rows)},
              run_recorded(on_used_sources(gradient, used)));
  }
}

}  // namespace tapegrad
