#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

using kernels::Factor;

Factor adjoint_factor(const Tensor& x) { return {x, true, true}; }

/// The product of two stacks of matrices, by the kernel alone unless it is to be recorded.
Tensor product(Factor a, Factor b) {
  if (!thread_state.grad_enabled) return kernels::matmul(a, b);
  const auto view = [](Factor x) {
    const Tensor values = x.conjugated ? conj(x.tensor) : x.tensor;
    return x.transposed ? swapaxes(values, -1, -2) : Tensor(values);
  };
  return matmul(view(a), view(b));
}

/// The same as the gradient of an input of this shape. If that was broadcast along the batch of
/// `grad`, the products are added up as they are made, unless they are too small for that to pay.
Tensor product_for(const Shape& shape, const Tensor& grad, Factor a, Factor b) {
  constexpr int64_t kLeastSummed = 256;
  if (thread_state.grad_enabled || shape.ndim() < 2 || grad.numel() == 0 ||
      shape[-2] * shape[-1] < kLeastSummed ||
      shape.numel() / (shape[-2] * shape[-1]) == grad.numel() / (grad.size(-2) * grad.size(-1))) {
    return product(a, b);
  }
  return kernels::summed_matmul(a, b, shape);
}

/// x with all axes but the last merged into one.
Tensor as_rows(const Tensor& x) {
  if (x.ndim() == 2) return x;
  return reshape(x, {subshape(x.shape(), 0, x.ndim() - 1).numel(), x.size(-1)});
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
    Tensor a_grad = product_for(step.input_shape(0), grad, {grad},
                                adjoint_factor(b_rank == 1 ? unsqueeze(b, 1) : b));
    step.send(0, a_rank == 1 ? squeeze(a_grad, -2) : std::move(a_grad));
  }
  if (step.needs(1)) {
    // If b is a single matrix, its gradient is one product over all rows, not one for each matrix
    // of the batch.
    Tensor b_grad = b_rank <= 2 ? product(adjoint_factor(as_rows(a)), {as_rows(grad)})
                                : product_for(step.input_shape(1), grad,
                                              adjoint_factor(a_rank == 1 ? as_rows(a) : a), {grad});
    step.send(1, b_rank == 1 ? squeeze(b_grad, 1) : std::move(b_grad));
  }
}

void LinearNode::backward(BackwardStep& step) {
  const Tensor& grad = step.grad();
  if (step.needs(0)) step.send(0, product({grad}, {unpack(saved.second), false, true}));
  if (step.needs(1))
    step.send(1, product({as_rows(grad), true}, {as_rows(unpack(saved.first)), false, true}));
  if (step.needs(2)) step.send(2, grad);
}

}  // namespace tapegrad
