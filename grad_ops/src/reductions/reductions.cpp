#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/upcalls.h"
#include "ops/src/reductions/kernels/reduce.h"
#include "ops/src/reductions/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// For each element of [rows, n], the product of the others in its row. It pairs the two halves and
/// recurses on the pairs' products, so it never divides and its derivatives of every order are
/// right with zeros.
Tensor product_of_others(const Tensor& x) {
  const int64_t count = x.size(1);
  if (count == 1) return kernels::filled(x.shape(), 1, x.dtype());
  const int64_t half = count / 2;
  const Tensor left = x[{Slice(), Slice(0, half)}];
  const Tensor right = x[{Slice(), Slice(half, 2 * half)}];
  const Tensor outside =
      product_of_others(concat({left * right, x[{Slice(), Slice(2 * half, {})}]}, 1));
  const Tensor of_pairs = outside[{Slice(), Slice(0, half)}];
  return concat({of_pairs * right, of_pairs * left, outside[{Slice(), Slice(half, {})}]}, 1);
}

}  // namespace

void SumNode::backward(BackwardStep& step) {
  const Shape& shape = step.input_shape(0);
  const Tensor share = divisor == 1 ? step.grad() : step.grad() / divisor;
  const Shape kept = reduced_shape(shape, axes, true);
  if (!is_recorded({share}) && share.is_contiguous()) {
    Layout spread = broadcast(contiguous_layout(kept), shape);
    spread.offset = layout_of(share).offset;
    return step.send(0, alias(share, std::move(spread)));
  }
  step.send(0, broadcast_to(reshape(share, kept), shape));
}

void ProdNode::backward(BackwardStep& step) {
  const Tensor x = unpack(saved.x);
  if (x.numel() == 0) return;
  const Shape order = kernels::reduced_axes_last(x.ndim(), axes);
  Shape inverse_order = order;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) inverse_order[order[axis]] = axis;
  const Tensor moved = transpose(x.to(compute_dtype(x.dtype())), order);
  const Tensor others = product_of_others(reshape(moved, {step.grad().numel(), -1}));
  const Tensor gradient = reshape(step.grad(), {-1, 1}) * conj(others);
  step.send(0, transpose(reshape(gradient, moved.shape()), inverse_order));
}

void MinMaxNode::backward(BackwardStep& step) {
  const Tensor x = unpack(saved.x);
  const Shape kept = reduced_shape(x.shape(), axes, true);
  const Tensor result = reshape(unpack(saved.result).detach(), kept);
  Tensor tied = x == result;
  if (kernels::has_nan(result)) tied = logical_or(tied, isnan(x));
  const Tensor ties = upcalls::sum_to(tied.to(compute_dtype(x.dtype())), kept);
  step.send(0, where(tied, reshape(step.grad(), kept) / ties, 0));
}

}  // namespace tapegrad
