#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include "ops/src/common/operands.h"
#include "ops/src/linalg/contraction/contract.h"
#include "ops/src/linalg/contraction/subscripts.h"
#include "ops/src/linalg/vectors.h"

namespace tapegrad {

Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands) {
  const OpScope scope("einsum", operands);
  return contraction::contract(contraction::parse_subscripts(subscripts, operands), operands);
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count) {
  const OpScope scope("tensordot", {a, b});
  if (count < 0 || count > std::min(a.ndim(), b.ndim())) {
    fail<ShapeError>("got shapes ", a.shape(), " and ", b.shape(), ", and ", count,
                     " axes to sum; pass 0 to ", std::min(a.ndim(), b.ndim()));
  }
  return tensordot(a, b, counting(a.ndim() - count, a.ndim()), counting(0, count));
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& axes_a, const Axes& axes_b) {
  const OpScope scope("tensordot", {a, b});
  const AxisSet summed_a(axes_a, a.shape()), summed_b(axes_b, b.shape());
  const Shape of_a = axes_a.is_all() ? counting(0, a.ndim()) : axes_a.list();
  const Shape of_b = axes_b.is_all() ? counting(0, b.ndim()) : axes_b.list();
  if (of_a.size() != of_b.size()) {
    fail<ShapeError>("got axes ", of_a, " and ", of_b, "; name as many of a's as of b's");
  }
  contraction::Equation equation;
  equation.inputs = {counting(0, a.ndim()), counting(a.ndim(), a.ndim() + b.ndim())};
  for (int64_t label = 0; label < a.ndim() + b.ndim(); ++label) {
    const int64_t axis = label - a.ndim();
    equation.size(label) = axis < 0 ? a.size(label) : b.size(axis);
    if (axis < 0 ? !summed_a.contains(label) : !summed_b.contains(axis)) {
      equation.output.push_back(label);
    }
  }
  for (int64_t i = 0; i < of_a.ndim(); ++i) {
    if (a.size(of_a[i]) != b.size(of_b[i])) {
      fail<ShapeError>("axis ", of_a[i], " of shape ", a.shape(), " is paired with axis ", of_b[i],
                       " of shape ", b.shape(), "; their sizes must be equal");
    }
    equation.inputs[1][of_b[i]] = equation.inputs[0][of_a[i]];
  }
  return contraction::contract(equation, {a, b}).contiguous();
}

Tensor vecdot(const Tensor& a, const Tensor& b, int64_t axis) {
  const OpScope scope("vecdot", {a, b});
  const Shape batch = batch_of_vectors(a, b, axis);
  const int64_t rank = batch.ndim();
  contraction::Equation equation;
  for (const Tensor* x : {&a, &b}) {
    equation.inputs.push_back(with_axis_inserted(counting(rank + 1 - x->ndim(), rank),
                                                 checked_axis(axis, x->shape()), rank));
  }
  equation.output = counting(0, rank);
  std::ranges::copy(batch, equation.sizes.begin());
  equation.size(rank) = a.size(axis);
  return contraction::contract(equation, {conj(a), b}).contiguous();
}

Tensor trace(const Tensor& x, int64_t offset, int64_t axis1, int64_t axis2) {
  const OpScope scope("trace", {x});
  return sum(diagonal(x, offset, axis1, axis2), -1);
}

}  // namespace tapegrad
