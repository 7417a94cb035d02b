#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>

#include <complex>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/linalg/kernels/cholesky_grad.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

/// The gradient of the node's matrices, given that of the logarithm of each determinant.
Tensor log_det_grad(LuNode<1>& node, const Tensor& grad) {
  const Tensor a = node.unpack(node.saved.a);
  // The inverse alone may be out of range.
  const Tensor scaled = unsqueeze(grad, {-2, -1}) * eye(a.size(-1), compute_dtype(a.dtype()));
  return solve_matrices(a, node.unpack_lu(), scaled, {.adjoint = true, .scaled_identity = true});
}

/// `-a bᴴ`. The sign goes where there are fewer elements.
Tensor negated_product_with_adjoint(const Tensor& a, const Tensor& b) {
  return a.size(-1) < a.size(-2) ? matmul(-a, adjoint(b)) : -matmul(a, adjoint(b));
}

}  // namespace

void SolveNode::backward(BackwardStep& step) {
  const Tensor b_grad =
      solve_matrices(unpack(saved.a), unpack_lu(), step.grad(), {.adjoint = !solved_adjoint});
  if (step.needs(0)) {
    const Tensor x = unpack(saved.result);
    step.send(0, solved_adjoint ? negated_product_with_adjoint(x, b_grad)
                                : negated_product_with_adjoint(b_grad, x));
  }
  step.send(1, b_grad);
}

void InverseNode::backward(BackwardStep& step) {
  const Tensor inverse = adjoint(unpack(saved.result));
  step.send(0, -matmul(matmul(inverse, step.grad()), inverse));
}

void CholeskyNode::backward(BackwardStep& step) {
  if (!thread_state.grad_enabled && step.grad().numel() > 0) {
    return step.send(0, kernels::cholesky_grad(unpack(saved.result), step.grad()));
  }
  // In this dtype the product cannot overflow a narrower one.
  const DType wide = promote_types(dtype(), DType::Float64);
  const Tensor upper = adjoint(unpack(saved.result).to(wide));
  const Tensor product = matmul(upper, step.grad().to(wide));
  const Tensor middle = 0.25 * (tril(product) + tril(product, -1));
  // Only the Hermitian part counts, so the result's adjoint serves as well as the result.
  const Tensor half = solve(upper, adjoint(solve(upper, middle)));
  step.send(0, half + adjoint(half));
}

void LogAbsDetNode::backward(BackwardStep& step) { step.send(0, log_det_grad(*this, step.grad())); }

void DetSignNode::backward(BackwardStep& step) {
  const Tensor angle_grad = imag(step.grad() * conj(unpack(saved.result)));
  step.send(0, log_det_grad(*this, angle_grad * std::complex<double>(0, 1)));
}

}  // namespace tapegrad
