#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>

#include <complex>

#include "autograd/src/backward/backward_step.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

/// The gradient of `a`, given that of the logarithm of each determinant.
Tensor log_det_grad(const Tensor& a, const Tensor& grad) {
  // The inverse alone may be out of range.
  const Tensor wide = to_compute_dtype(a, a.dtype());
  return solve(adjoint(wide), unsqueeze(grad, {-2, -1}) * eye(a.size(-1), wide.dtype()));
}

}  // namespace

void SolveNode::backward(BackwardStep& step) {
  const Tensor b_grad = solve(adjoint(unpack(saved.a)), step.grad());
  if (step.needs(0)) step.send(0, -matmul(b_grad, adjoint(unpack(saved.solution))));
  step.send(1, b_grad);
}

void CholeskyNode::backward(BackwardStep& step) {
  // The solves work in this dtype anyway, and in it the product cannot overflow a narrower one.
  const DType wide = promote_types(dtype(), DType::Float64);
  const Tensor upper = adjoint(unpack(saved.result).to(wide));
  const Tensor product = matmul(upper, step.grad().to(wide));
  const Tensor middle = 0.25 * (tril(product) + tril(product, -1));
  // Only the Hermitian part counts, so the result's adjoint serves as well as the result.
  const Tensor half = solve(upper, adjoint(solve(upper, middle)));
  step.send(0, half + adjoint(half));
}

void LogAbsDetNode::backward(BackwardStep& step) {
  step.send(0, log_det_grad(unpack(saved.x), step.grad()));
}

void DetSignNode::backward(BackwardStep& step) {
  const Tensor angle_grad = imag(step.grad() * conj(unpack(saved.result)));
  step.send(0, log_det_grad(unpack(saved.x), angle_grad * std::complex<double>(0, 1)));
}

}  // namespace tapegrad
