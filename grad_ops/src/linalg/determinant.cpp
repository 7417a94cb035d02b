// The slopes of a determinant are the cofactors, `det(a) inv(a)ᵀ`. That formula fails at a singular
// matrix, and its own derivative cancels near one, so there both come from a DiagonalForm.
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/reductions.h>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/linalg/kernels/diagonal_form.h"
#include "grad_ops/src/linalg/matrix_rules.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/linalg/nodes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// Each derivative of the plain formula after the first loses up to this factor in precision.
constexpr double kWorstCondition = 0x1p14;

Tensor for_each_matrix(const Tensor& numbers) { return unsqueeze(numbers, {-2, -1}); }

/// `inv(a)ᴴ`, unrecorded. Undefined if a matrix is singular or extreme.
Tensor try_adjoint_inverse(const Tensor& a, kernels::LuFactors& lu) {
  const DType dtype = compute_dtype(a.dtype());
  const kernels::Factored inverse = kernels::solve(a, lu, eye(a.size(-1), dtype), dtype,
                                                   {.adjoint = true, .scaled_identity = true});
  const bool is_safe = !inverse.failure && !lu.is_extended() && kernels::all_finite(inverse.values);
  return is_safe ? inverse.values : Tensor();
}

bool is_well_conditioned(const Tensor& a) {
  const Unrecorded unrecorded;
  kernels::LuFactors lu;
  const Tensor inverse = try_adjoint_inverse(a, lu);
  return inverse.defined() &&
         kernels::is_within(max(abs(a), {-2, -1}) * max(abs(inverse), {-2, -1}),
                            {.most = kWorstCondition}) &&
         kernels::is_within(abs(kernels::det(a, lu, a.dtype())), {1e-300, 1e300, false});
}

/// `(right middle left)ᵀ`, which takes slopes by the diagonal matrix back to `a`. An entry that has
/// overflowed spoils only what it reaches.
Tensor from_diagonal_form(const kernels::DiagonalForm& form, const Tensor& middle) {
  return swapaxes(
      matrix_product(matrix_product(form.right, middle, Strong::First), form.left, Strong::Second),
      -2, -1);
}

/// Stands for how a DiagonalForm depends on its matrix. Its value is zero.
struct NoThirdDerivativeNode final : NodeOf<1> {
  [[noreturn]] static void refuse() {
    throw AutogradError(
        "det: its third derivative is not implemented at a matrix that is singular, nearly so or "
        "extreme in size; scale the matrix, or add a multiple of eye(n)");
  }
  void backward(BackwardStep& /*step*/) override { refuse(); }
  void jvp(ForwardStep& /*step*/) override { refuse(); }
};

/// How the cofactors change along directions that broadcast against the matrices.
Tensor change_of_cofactors(const Tensor& matrices, const Tensor& directions) {
  const Tensor a = widest(matrices);
  const Tensor along = directions.to(a.dtype());
  if (is_well_conditioned(a)) {
    const Tensor inverse = inv(a);
    const Tensor moved = matmul(inverse, along);
    const Tensor rate = for_each_matrix(trace(moved, 0, -2, -1));
    return for_each_matrix(det(a)) * swapaxes(rate * inverse - matmul(moved, inverse), -2, -1);
  }
  const kernels::DiagonalForm form = kernels::diagonal_form(a);
  const Tensor on_diagonal = eye(a.size(-1), DType::Bool);
  const Tensor pairs = where(on_diagonal, 0, form.minors);
  const Tensor moved = matmul(matmul(form.left, along), form.right);
  const Tensor rates = matmul(pairs, unsqueeze(diagonal(moved, 0, -2, -1), -1));
  const Tensor zero = kernels::filled({}, 0, a.dtype());
  record<NoThirdDerivativeNode>(zero, {a});
  return from_diagonal_form(form, where(on_diagonal, rates, -pairs * moved)) + zero;
}

/// The conjugates of the cofactors. Second derivatives are symmetric, so both rules are one.
struct CofactorsNode final : NodeOf<1, SavedInput> {
  void backward(BackwardStep& step) override {
    step.send(0, conj(change_of_cofactors(unpack(saved.x), step.grad())));
  }
  void jvp(ForwardStep& step) override {
    add_plain_tangents(*this, step, conj(change_of_cofactors(unpack(saved.x), step.tangents(0))));
  }
  Coupling coupling(int64_t /*input*/, const Shape& operand) const override {
    return Coupling::of_matrices(operand, operand);
  }
};

/// In single precision only if the factors are, and the determinants are well within its range.
Tensor conjugate_cofactors(const Tensor& a, kernels::LuFactors lu) {
  const Unrecorded unrecorded;
  const Tensor inverse = try_adjoint_inverse(a, lu);
  if (!inverse.defined()) {
    const kernels::DiagonalForm form = kernels::diagonal_form(a);
    const Tensor middle = where(eye(a.size(-1), DType::Bool), form.minors, 0);
    return kernels::copy_of(conj(from_diagonal_form(form, middle)));
  }
  Tensor exponents;
  const Tensor fractions = for_each_matrix(conj(kernels::det(a, lu, a.dtype(), &exponents)));
  if (!kernels::is_within(exponents, {.most = 0})) {
    return times_power_of_two(widest(inverse) * fractions, for_each_matrix(exponents));
  }
  const bool fits = kernels::is_within(fractions, kernels::moderate(inverse.dtype(), 2));
  return fits ? inverse * fractions.to(inverse.dtype()) : widest(inverse) * fractions;
}

}  // namespace

void DetNode::backward(BackwardStep& step) {
  const Tensor a = unpack(saved.a);
  if (a.numel() == 0) return step.send(0, zeros_like(a));
  Tensor slopes = conjugate_cofactors(a, unpack_lu());
  if (auto* node = record<CofactorsNode>(slopes, {a})) node->saved.x.save(a);
  step.send(0, times(std::move(slopes), for_each_matrix(step.grad()), Strong::Neither));
}

Coupling DetNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return coupling_of_determinants(operand);
}

}  // namespace tapegrad
