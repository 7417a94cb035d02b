#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/per_sample/sample_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

using kernels::Factor;

Factor adjoint_factor(const Tensor& x) { return {x, true, true}; }

/// The product of two stacks of matrices, by the kernel alone if that is enough.
Tensor product_of(Factor a, Factor b, Strong strong) {
  // A stack of narrow products with nothing to sum is quicker element by element.
  const bool is_outer = a.tensor.ndim() > 2 && a.tensor.size(a.transposed ? -2 : -1) == 1 &&
                        std::min(a.tensor.size(a.transposed ? -1 : -2),
                                 b.tensor.size(b.transposed ? -2 : -1)) <= kernels::kSmallSide;
  const bool is_plain = !thread_state.grad_enabled && strong == Strong::Neither;
  if (is_plain && !is_outer) return kernels::matmul(a, b);
  const auto view = [](Factor x) {
    const Tensor values = x.conjugated ? conj(x.tensor) : x.tensor;
    return x.transposed ? swapaxes(values, -1, -2) : Tensor(values);
  };
  return is_plain ? view(a) * view(b) : matrix_product(view(a), view(b), strong);
}

/// The same as the gradient of an input of this shape. If that was broadcast along the batch of
/// `grad`, the products are added up as they are made, unless they are too small for that to pay.
Tensor product_for(const Shape& shape, const Tensor& grad, Factor a, Factor b, Strong strong) {
  constexpr int64_t kLeastSummed = 256;
  if (thread_state.grad_enabled || strong != Strong::Neither || shape.ndim() < 2 ||
      grad.numel() == 0 || shape[-2] * shape[-1] < kLeastSummed ||
      shape.numel() / (shape[-2] * shape[-1]) == grad.numel() / (grad.size(-2) * grad.size(-1))) {
    return product_of(a, b, strong);
  }
  return kernels::summed_matmul(a, b, shape);
}

/// x with all axes but the last merged into one.
Tensor as_rows(const Tensor& x) {
  if (x.ndim() == 2) return x;
  return reshape(x, {subshape(x.shape(), 0, x.ndim() - 1).numel(), x.size(-1)});
}

/// `a @ b` for a batch of b, whose matrices have at least as many axes as a's.
Tensor times_each(const Tensor& a, const Tensor& batch, Strong strong) {
  // One product with all their columns side by side reads a once, but narrow ones must be copied.
  constexpr int64_t kWideEnough = 48;
  if (a.ndim() > 2 || batch.size(-1) >= std::min(kWideEnough, a.size(0))) {
    return matrix_product(a, batch, strong);
  }
  return swapaxes(matrix_product(swapaxes(batch, -1, -2).contiguous(), transpose(a), strong), -1,
                  -2);
}

}  // namespace

void MatmulNode::backward(BackwardStep& step) {
  const Tensor a = step.needs(1) ? unpack(saved.first) : Tensor();
  const Tensor b = step.needs(0) ? unpack(saved.second) : Tensor();
  const int64_t a_rank = a.defined() ? a.ndim() : step.input_shape(0).ndim();
  const int64_t b_rank = b.defined() ? b.ndim() : step.input_shape(1).ndim();
  Tensor grad = step.grad();
  if (b_rank == 1) grad = unsqueeze(grad, -1);
  if (a_rank == 1) grad = unsqueeze(grad, -2);

  if (step.needs(0)) {
    Tensor a_grad =
        product_for(step.input_shape(0), grad, {grad},
                    adjoint_factor(b_rank == 1 ? unsqueeze(b, 1) : b), strong_zeros(step));
    step.send(0, a_rank == 1 ? squeeze(a_grad, -2) : std::move(a_grad));
  }
  if (step.needs(1)) {
    // If b is a single matrix, its gradient is one product over all rows, not one for each matrix
    // of the batch.
    const Strong strong = strong_zeros(step, Strong::Second);
    Tensor b_grad = b_rank <= 2
                        ? product_of(adjoint_factor(as_rows(a)), {as_rows(grad)}, strong)
                        : product_for(step.input_shape(1), grad,
                                      adjoint_factor(a_rank == 1 ? as_rows(a) : a), {grad}, strong);
    step.send(1, b_rank == 1 ? squeeze(b_grad, 1) : std::move(b_grad));
  }
}

void MatmulNode::jvp(ForwardStep& step) {
  const Strong strong = strong_zeros(step);
  if (step.has(0)) {
    const Tensor b = unpack(saved.second);
    const int64_t rank = std::max(step.input_shape(0).ndim(), b.ndim());
    step.add_reshaped(matrix_product(step.take_aligned(0, rank), b, strong));
  }
  if (step.has(1)) {
    const Tensor a = unpack(saved.first);
    const int64_t b_rank = step.input_shape(1).ndim();
    const Tensor rows = a.ndim() == 1 || b_rank == 1 ? as_rows(a) : a;
    step.add_reshaped(times_each(rows,
                                 b_rank == 1 ? unsqueeze(step.take(1), -1)
                                             : step.take_aligned(1, std::max(rows.ndim(), b_rank)),
                                 strong));
  }
}

Coupling MatmulNode::coupling(int64_t input, const Shape& operand) const {
  if (operand.ndim() < 2) return Node::coupling(input, operand);
  Shape result = shape();
  if (result.ndim() < operand.ndim()) {
    // The other operand is a vector.
    result = with_axis_inserted(result, result.ndim() - input, 1);
  }
  return input == 0 ? Coupling::of_rows(operand, result) : Coupling::of_columns(operand, result);
}

Tensor MatmulNode::per_sample_grad(const SampleStep& step) {
  const Shape shared = step.input_shape();
  const Tensor other = conj(unpack(step.input() == 0 ? saved.second : saved.first));
  if (shared.ndim() > 2 || other.ndim() < 2) return Node::per_sample_grad(step);
  const auto [samples, stride] = step.axis();
  Tensor gradients;
  if (step.input() == 1) {
    const Tensor grad = shared.ndim() == 1 ? unsqueeze(step.grad(), -1) : step.grad();
    if (stride % grad.size(-1) == 0) {
      gradients = step.outer_products(other, grad, stride / grad.size(-1));
    }
  } else {
    // The samples are among the columns, or in the batch.
    const Tensor grad = shared.ndim() == 1 ? unsqueeze(step.grad(), -2) : step.grad();
    const bool is_in_columns = grad.size(-1) % (stride * samples) == 0;
    if (is_in_columns || stride % (grad.size(-2) * grad.size(-1)) == 0) {
      gradients = step.outer_products(swapaxes(grad, -1, -2), swapaxes(other, -1, -2),
                                      is_in_columns ? stride : stride / grad.size(-2));
    }
  }
  return gradients.defined() ? reshape(gradients, Shape{samples} + shared)
                             : Node::per_sample_grad(step);
}

void LinearNode::backward(BackwardStep& step) {
  const Tensor& grad = step.grad();
  const Strong strong = strong_zeros(step);
  if (step.needs(0)) step.send(0, product_of({grad}, {unpack(saved.second), false, true}, strong));
  if (step.needs(1)) {
    step.send(
        1, product_of({as_rows(grad), true}, {as_rows(unpack(saved.first)), false, true}, strong));
  }
  if (step.needs(2)) step.send(2, grad);
}

void LinearNode::jvp(ForwardStep& step) {
  const Strong strong = strong_zeros(step);
  if (step.has(0))
    step.add(matrix_product(step.tangents(0), transpose(unpack(saved.second)), strong));
  if (step.has(1)) {
    step.add_reshaped(
        times_each(as_rows(unpack(saved.first)), swapaxes(step.tangents(1), 1, 2), strong));
  }
  if (step.has(2)) step.add(step.take_aligned(2));
}

Coupling LinearNode::coupling(int64_t input, const Shape& operand) const {
  const Shape result = shape();
  if (input == 2) return Coupling().align(operand, result);
  if (input == 0) return Coupling::along(operand.ndim() - 1, operand, result);
  return Coupling().align({operand[0]}, result).pair(operand[1], 1);
}

Tensor LinearNode::per_sample_grad(const SampleStep& step) {
  const Tensor& grad = step.grad();
  if (step.input() == 2) return step.summed(grad);
  if (step.input() == 0 || step.axis().stride % grad.size(-1) != 0)
    return Node::per_sample_grad(step);
  return step.outer_products(grad, conj(unpack(saved.first)), step.axis().stride / grad.size(-1));
}

}  // namespace tapegrad
