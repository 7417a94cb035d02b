#include "grad_ops/src/indexing/put_reduce.h"

#include <tapegrad/maths.h>

#include <algorithm>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/views/view.h"
#include "grad_ops/src/derivatives/slope_terms.h"
#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/indexing/kernels/reduce_rows_grad.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/put_reduce.h"
#include "ops/src/indexing/read.h"
#include "ops/src/indexing/select.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using kernels::RowReduction;

/// Mean, Amin and Amax give each reduced element a share of the gradient that is locally constant.
WriteGrads mean_or_extreme_grads(const RowReduction& reduction, const Tensor& x,
                                 const Tensor& values, const Tensor& out_grad,
                                 const Ref<Selection>& addressed) {
  const WriteGrads shares = kernels::reduce_rows_grad(
      reduction, x, values, kernels::filled(out_grad.shape(), 1, out_grad.dtype()));
  const auto apply = [](const Tensor& share, const Tensor& gradient) {
    return where(not_equal(share, 0), gradient, 0) * share;
  };
  return {apply(shares.x_grad, out_grad), apply(shares.values_grad, read(out_grad, addressed))};
}

/// For each factor, the product of those that follow it in its chain of `links`, by pointer
/// jumping: each round doubles the distance covered. Every chain ends at the last factor, which is
/// 1 and links to itself.
Tensor products_along(const Tensor& factors, Tensor links) {
  const auto follow = [&](const Tensor& x) {
    return read(x, Selection::of_slices(x.shape(), 0, 1, links));
  };
  const auto all_ended = [&] {
    const auto* link = elements<int64_t>(links);
    return std::all_of(link, link + links.numel(),
                       [&](int64_t to) { return to == links.numel() - 1; });
  };
  Tensor products = follow(factors);
  for (; !all_ended(); links = follow(links)) products = products * follow(products);
  return products;
}

/// Mul without division: each factor's gradient is the product of those before it at its position
/// times the product of those after it.
WriteGrads product_grads(const RowReduction& reduction, const Tensor& x, const Tensor& values,
                         const Tensor& out_grad, const Ref<Selection>& addressed) {
  // The factors are x's elements, then the values, then a one.
  const Layout x_part = contiguous_layout(out_grad.shape());
  const Layout values_part{addressed->shape, contiguous_strides(addressed->shape),
                           out_grad.numel()};
  const int64_t end = out_grad.numel() + reduction.positions.numel();
  const Tensor factors = kernels::filled({end + 1}, 1, out_grad.dtype());
  if (x.defined() && reduction.include_self) assign(view_region(factors, x_part), nullptr, x, {});
  if (values.defined()) assign(view_region(factors, values_part), nullptr, values, {});

  const Tensor before = kernels::filled({end + 1}, end, DType::Int64);
  const Tensor after = kernels::filled({end + 1}, end, DType::Int64);
  PoolVector<int64_t> latest(static_cast<size_t>(out_grad.numel()), -1);
  int64_t factor = values_part.offset;
  addressed->offsets_in(x_part).for_each([&](int64_t offset) {
    const int64_t last = std::exchange(latest[static_cast<size_t>(offset)], factor);
    elements<int64_t>(before)[factor] = last < 0 ? offset : last;
    elements<int64_t>(after)[last < 0 ? offset : last] = factor++;
  });

  const Tensor others = conj(products_along(factors, before) * products_along(factors, after));
  Tensor x_grad =
      reduction.include_self ? out_grad * view_region(others, x_part) : out_grad.clone();
  if (!reduction.include_self) assign(x_grad, addressed, 0, {});
  const Tensor values_grad = read(out_grad, addressed) * view_region(others, values_part);
  // These ops give the history, and the kernel the values: its partial products stay in range.
  const WriteGrads in_range = kernels::reduce_rows_grad(reduction, x, values, out_grad);
  kernels::copy(x_grad, in_range.x_grad);
  kernels::copy(values_grad, in_range.values_grad);
  return {x_grad, values_grad};
}

/// For the nodes that reduce `values`, input 1, into the `addressed` elements of x, input 0.
void add_tangents_of_terms(Node& node, ForwardStep& step, const Selection& addressed) {
  SlopeTerms terms(node, step,
                   [&](int64_t input) { return input == 0 ? node.shape() : addressed.shape; });
  const Tensor of_x = terms.take(0);
  Tensor sums = of_x.defined() ? of_x.clone() : kernels::filled(step.shape(), 0, step.dtype());
  if (const Tensor of_values = terms.take(1); of_values.defined()) {
    add_to(sums, addressed.batched(step.count()), of_values, {});
  }
  step.add(std::move(sums));
}

void unite_terms(PatternStep& step, const Selection& addressed, bool include_self) {
  Tensor ids = step.take_owned(0);
  const Ref<Selection> places = addressed.batched(1);
  if (!include_self) assign(ids, places, 0, {});
  if (step.has(1)) {
    step.unite_into(ids, places->offsets_in(layout_of(ids)),
                    step.take_aligned(1, addressed.shape.ndim()));
  }
  step.add(std::move(ids));
}

Ref<Selection> addressed_by(const RowReduction& reduction, const Shape& rows) {
  return select_along_axis(rows, reduction.positions, -1, OffAxis::NoLarger);
}

}  // namespace

WriteGrads differentiate_rows(const RowReduction& reduction, const Tensor& x, const Tensor& values,
                              const Tensor& out_grad) {
  const auto needs_recording = [](const Tensor& t) { return t.defined() && is_recorded({t}); };
  if (!needs_recording(x) && !needs_recording(values) && !needs_recording(out_grad)) {
    return kernels::reduce_rows_grad(reduction, x, values, out_grad);
  }
  return (reduction.reduce == Reduce::Mul ? product_grads : mean_or_extreme_grads)(
      reduction, x, values, out_grad, addressed_by(reduction, out_grad.shape()));
}

void ReduceRowsNode::backward(BackwardStep& step) {
  const Tensor x = reduction.gradient_uses_x(step.needs(1)) ? unpack(saved.x) : Tensor();
  const Tensor values =
      reduction.gradient_uses_values(step.needs(1)) ? unpack(saved.values) : Tensor();
  WriteGrads grads = differentiate_rows(reduction, x, values, step.grad().contiguous());
  if (step.strong_zero()) {
    grads = {cleared_by(step.grad(), grads.x_grad),
             cleared_by(read(step.grad(), addressed_by(reduction, shape())), grads.values_grad)};
  }
  step.send(0, std::move(grads.x_grad));
  step.send(1, std::move(grads.values_grad));
}

void ReduceRowsNode::jvp(ForwardStep& step) {
  add_tangents_of_terms(*this, step, *addressed_by(reduction, shape()));
}

Coupling ReduceRowsNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(operand.ndim() - 1, operand, shape());
}

void ReduceRowsNode::find_dependencies(PatternStep& step) {
  unite_terms(step, *addressed_by(reduction, shape()), reduction.include_self);
}

void ReduceSlicesNode::backward(BackwardStep& step) {
  const Tensor share = step.grad() / terms.to(compute_dtype(dtype()));
  const auto where_given = [](const Tensor& mask, const Tensor& gradient) {
    return mask.defined() ? where(mask, gradient, 0) : gradient;
  };
  if (step.needs(0)) step.send(0, where_given(x_takes_part, share));
  if (!step.needs(1)) return;
  // The gradient of a broadcast is summed before it is rounded.
  const Tensor source = step.input_shape(1) == selection->shape ? share.to(dtype()) : share;
  step.send(1, where_given(unpack_if_saved(saved.values_take_part), read(source, selection)));
}

void ReduceSlicesNode::jvp(ForwardStep& step) { add_tangents_of_terms(*this, step, *selection); }

void ReduceSlicesNode::find_dependencies(PatternStep& step) {
  unite_terms(step, *selection, include_self);
}

}  // namespace tapegrad
