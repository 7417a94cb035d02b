#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/reductions.h>

#include <complex>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/linalg/kernels/cholesky_grad.h"
#include "grad_ops/src/linalg/matrix_rules.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/linalg/nodes.h"
#include "tensor/src/loops/magnitudes.h"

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
Tensor negated_product_with_adjoint(const Tensor& a, const Tensor& b, Strong strong) {
  return a.size(-1) < a.size(-2) ? matrix_product(-a, adjoint(b), strong)
                                 : -matrix_product(a, adjoint(b), strong);
}

/// x with zeros for what a solve of this form does not read.
Tensor part_in_use(const Tensor& x, kernels::SolveForm form) {
  if (!form.triangle) return x;
  return (form.triangle->upper ? triu : tril)(x, form.triangle->offset());
}

}  // namespace

void SolveNode::backward(BackwardStep& step) {
  Tensor b_grad = solve_matrices(unpack(saved.a), unpack_lu(), step.grad(), form.with_adjoint());
  if (step.strong_zero()) b_grad = cleared_by(any(step.grad() != 0, -2, true), b_grad);
  if (step.needs(0)) {
    const Tensor x = unpack(saved.result);
    const Tensor whole =
        form.adjoint ? negated_product_with_adjoint(x, b_grad, strong_zeros(step, Strong::Second))
                     : negated_product_with_adjoint(b_grad, x, strong_zeros(step));
    step.send(0, part_in_use(whole, form));
  }
  step.send(1, b_grad);
}

void SolveNode::jvp(ForwardStep& step) {
  Tensor sides = step.has(1) ? step.take_aligned(1) : Tensor();
  if (step.has(0)) {
    const Tensor of_a = part_in_use(step.take_aligned(0), form);
    const Tensor moved = matrix_product(form.adjoint ? adjoint(of_a) : of_a, unpack(saved.result),
                                        strong_zeros(step));
    sides = sides.defined() ? sides - moved : -moved;
  }
  // The whole batch is further columns of one system.
  const int64_t rank = sides.ndim();
  Shape order;
  for (int64_t axis = 1; axis < rank; ++axis) order.push_back(axis);
  const Tensor by_row = transpose(sides, with_axis_inserted(order, rank - 2, 0));
  const Tensor columns = flatten(by_row, -2);
  Tensor solved = solve_matrices(unpack(saved.a), unpack_lu(), columns, form);
  if (step.is_careful()) solved = cleared_by(any(columns != 0, -2, true), solved);
  for (int64_t& axis : order) axis = axis == rank - 1 ? axis : axis - 1;
  step.add(transpose(reshape(solved, with_axis_inserted(shape(), rank - 2, step.count())),
                     Shape{rank - 2} + order));
}

Coupling SolveNode::coupling(int64_t input, const Shape& operand) const {
  return input == 0 ? Coupling::of_matrices(operand, shape())
                    : Coupling::of_columns(operand, shape());
}

void InverseNode::backward(BackwardStep& step) {
  const Tensor inverse = adjoint(unpack(saved.result));
  step.send(0, -matmul(matmul(inverse, step.grad()), inverse));
}

void InverseNode::jvp(ForwardStep& step) {
  const Tensor inverse = unpack(saved.result);
  add_plain_tangents(*this, step, matmul(matmul(-inverse, step.tangents(0).to(dtype())), inverse));
}

Coupling InverseNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::of_matrices(operand, operand);
}

void CholeskyNode::backward(BackwardStep& step) {
  if (!thread_state.grad_enabled && step.grad().numel() > 0) {
    return step.send(0, kernels::cholesky_grad(unpack(saved.result), step.grad()));
  }
  // In this dtype the product cannot overflow a narrower one.
  const DType wide = promote_types(dtype(), DType::Float64);
  const Tensor lower = unpack(saved.result).to(wide);
  const Tensor product = matmul(adjoint(lower), step.grad().to(wide));
  const Tensor middle = 0.25 * (tril(product) + tril(product, -1));
  // Only the Hermitian part counts, so the result's adjoint serves as well as the result.
  const SolveTriangularOptions upper{.lower = true, .adjoint = true};
  const Tensor half =
      solve_triangular(lower, adjoint(solve_triangular(lower, middle, upper)), upper);
  step.send(0, half + adjoint(half));
}

void CholeskyNode::jvp(ForwardStep& step) {
  Tensor lower = unpack(saved.result);
  if (!kernels::is_within(diagonal(lower, 0, -2, -1), kernels::moderate(dtype(), 8)))
    lower = widest(lower);
  const Tensor inverse =
      solve_triangular(lower, eye(lower.size(-1), lower.dtype()), {.lower = true});
  const Tensor half = matmul(matmul(inverse, step.tangents(0).to(lower.dtype())), adjoint(inverse));
  const Tensor twice = half + adjoint(half);
  add_plain_tangents(*this, step, matmul(0.25 * lower, tril(twice) + tril(twice, -1)));
}

Coupling CholeskyNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::of_matrices(operand, operand);
}

void LogAbsDetNode::backward(BackwardStep& step) { step.send(0, log_det_grad(*this, step.grad())); }

Coupling LogAbsDetNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return coupling_of_determinants(operand);
}

void DetSignNode::backward(BackwardStep& step) {
  const Tensor angle_grad = imag(step.grad() * conj(unpack(saved.result)));
  step.send(0, log_det_grad(*this, angle_grad * std::complex<double>(0, 1)));
}

Coupling DetSignNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return coupling_of_determinants(operand);
}

}  // namespace tapegrad
