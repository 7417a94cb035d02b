#include <tapegrad/arrays.h>
#include <tapegrad/linalg.h>

#include <complex>

#include "autograd/src/backward/backward_step.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

/// The gradient of `a`, given that of the logarithm of each determinant.
Tensor log_det_grad(const Tensor& a, const Tensor& grad) {
  return unsqueeze(grad, {-2, -1}) * inv(adjoint(to_compute_dtype(a, a.dtype())));
}

}  // namespace

void SolveNode::backward(BackwardStep& step) {
  const Tensor b_grad = solve(adjoint(unpack(saved.a)), step.grad());
  if (step.needs(0)) step.send(0, -matmul(b_grad, adjoint(unpack(saved.solution))));
  step.send(1, b_grad);
}

void CholeskyNode::backward(BackwardStep& step) {
  const Tensor upper = adjoint(unpack(saved.result));
  const Tensor product = matmul(upper, step.grad());
  const Tensor middle = 0.5 * (tril(product) + tril(product, -1));
  // Only the Hermitian part counts, so the result's adjoint serves as well as the result.
  step.send(0, solve(upper, adjoint(solve(upper, middle))));
}

void LogAbsDetNode::backward(BackwardStep& step) {
  step.send(0, log_det_grad(unpack(saved.x), step.grad()));
}

void DetSignNode::backward(BackwardStep& step) {
  const Tensor angle_grad = imag(step.grad() * conj(unpack(saved.result)));
  step.send(0, log_det_grad(unpack(saved.x), angle_grad * std::complex<double>(0, 1)));
}

}  // namespace tapegrad
