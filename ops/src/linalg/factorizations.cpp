#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/kernels/factorization.h"
#include "ops/src/linalg/nodes.h"
#include "ops/src/maths/nodes.h"

namespace tapegrad {
namespace {

void check_square(const Tensor& a) {
  if (a.ndim() < 2 || a.size(-1) != a.size(-2)) {
    fail<ShapeError>("a has shape ", a.shape(), "; it needs square matrices, [..., n, n]");
  }
}

std::string name_of_matrix(const Tensor& a, int64_t position) {
  if (a.ndim() == 2) return "a";
  const Shape index = index_at(position, batch_of(a));
  return join("the matrix at ", index, " of a");
}

/// Unrecorded, and in the compute dtype.
Tensor checked_solution(const Tensor& a, kernels::LuFactors& lu, const Tensor& b, DType dtype,
                        kernels::SolveForm form) {
  const kernels::Factored solution = kernels::solve(a, lu, b, dtype, form);
  if (solution.failure) {
    fail<ValueError>(name_of_matrix(a, *solution.failure),
                     " is singular; add a small multiple of eye(n) if it should not be");
  }
  return kernels::as_contiguous(solution.values, compute_dtype(dtype));
}

}  // namespace

Tensor solve_matrices(const Tensor& a, kernels::LuFactors lu, const Tensor& b,
                      kernels::SolveForm form) {
  const OpScope scope("solve", {a, b});
  const DType dtype = float_if_integral(promoted_dtype({a, b}));
  const Tensor out = checked_solution(a, lu, b, dtype, form);
  if (auto* node = record<SolveNode>(out, {a, b}, form.adjoint)) {
    node->save_lu(a, lu);
    if (node->tracks(0)) node->saved.result.save_result(out);
  }
  return out.to(dtype);
}

Tensor solve(const Tensor& a, const Tensor& b) {
  const OpScope scope("solve", {a, b});
  check_square(a);
  if (b.ndim() == 0 || b.size(b.ndim() == 1 ? 0 : -2) != a.size(-1) ||
      (b.ndim() > 2 && !try_broadcast_shapes(batch_of(a), batch_of(b)))) {
    fail<ShapeError>("got shapes ", a.shape(), " and ", b.shape(), "; b needs [", a.size(-1),
                     "] or [..., ", a.size(-1), ", k], with leading axes that broadcast with a's");
  }
  if (b.ndim() > 1) return solve_matrices(a, {}, b, {});
  return squeeze(solve_matrices(a, {}, unsqueeze(b, 1), {}), -1).clone();
}

Tensor inv(const Tensor& a) {
  const OpScope scope("inv", {a});
  check_square(a);
  const DType dtype = float_if_integral(a.dtype());
  kernels::LuFactors lu;
  const Tensor identity = eye(a.size(-1), compute_dtype(dtype));
  const Tensor out = checked_solution(a, lu, identity, dtype, {.scaled_identity = true});
  if (auto* node = record<InverseNode>(out, {a})) node->saved.result.save_result(out);
  return out.to(dtype);
}

Tensor cholesky(const Tensor& a) {
  const OpScope scope("cholesky", {a});
  check_square(a);
  const DType dtype = float_if_integral(a.dtype());
  const kernels::Factored factor = kernels::cholesky(a, dtype);
  if (factor.failure) {
    fail<ValueError>(name_of_matrix(a, *factor.failure),
                     " is not positive definite; add a small multiple of eye(n) if it should be");
  }
  const Tensor out = kernels::as_contiguous(factor.values, compute_dtype(dtype));
  if (auto* node = record<CholeskyNode>(out, {a})) node->saved.result.save_result(out);
  return out.to(dtype);
}

SignAndLogDet slogdet(const Tensor& a) {
  const OpScope scope("slogdet", {a});
  check_square(a);
  const DType dtype = float_if_integral(a.dtype());
  const kernels::Determinants found = kernels::slogdet(a, dtype);
  const Tensor sign = kernels::as_contiguous(found.sign, dtype);
  const Tensor logabsdet = kernels::as_contiguous(found.logabsdet, real_dtype(dtype));
  if (auto* node = record<LogAbsDetNode>(logabsdet, {a})) node->save_lu(a, found.lu);
  if (!is_complex(dtype)) {
    record<ZeroGradientNode>(sign, {a});
  } else if (auto* node = record<DetSignNode>(sign, {a})) {
    node->save_lu(a, found.lu);
    node->saved.result.save_result(sign);
  }
  return {sign, logabsdet};
}

}  // namespace tapegrad
