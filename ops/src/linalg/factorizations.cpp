#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/kernels/factorization.h"
#include "ops/src/linalg/nodes.h"
#include "ops/src/maths/nodes.h"

namespace tapegrad {
namespace {

bool takes_sides(const Tensor& a, const Tensor& b) {
  return b.ndim() > 0 && b.size(b.ndim() == 1 ? 0 : -2) == a.size(-2) &&
         (b.ndim() <= 2 || try_broadcast_shapes(batch_of(a), batch_of(b)));
}

bool is_system(const Tensor& a, const Tensor& b) {
  return a.ndim() >= 2 && a.size(-1) == a.size(-2) && takes_sides(a, b);
}

/// Calls `solve_for` with b as matrices.
Tensor with_columns(const Tensor& b, FunctionRef<Tensor(const Tensor&)> solve_for) {
  return b.ndim() > 1 ? solve_for(b) : squeeze(solve_for(unsqueeze(b, 1)), -1).clone();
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
  if (solution.failure && form.triangle) {
    fail<ValueError>("the triangle",
                     a.ndim() > 2 ? join(" at ", index_at(*solution.failure, batch_of(a))) : "",
                     " is singular; it needs a diagonal without zeros");
  }
  if (solution.failure) {
    fail<ValueError>(name_of_matrix(a, *solution.failure),
                     " is singular; add a small multiple of eye(n) if it should not be");
  }
  return kernels::as_contiguous(solution.values, compute_dtype(dtype));
}

}  // namespace

void check_square(const Tensor& a) {
  if (a.ndim() < 2 || a.size(-1) != a.size(-2)) {
    fail<ShapeError>("a has shape ", a.shape(), "; it needs square matrices, [..., n, n]");
  }
}

void check_sides(const Tensor& a, const Tensor& b) {
  if (!takes_sides(a, b)) {
    fail<ShapeError>("got shapes ", a.shape(), " and ", b.shape(), "; b needs [", a.size(-2),
                     "] or [..., ", a.size(-2), ", k], with leading axes that broadcast with a's");
  }
}

Tensor solve_matrices(const Tensor& a, kernels::LuFactors lu, const Tensor& b,
                      kernels::SolveForm form) {
  const OpScope scope("solve", {a, b});
  const DType dtype = float_if_integral(promoted_dtype({a, b}));
  const Tensor out = checked_solution(a, lu, b, dtype, form);
  if (auto* node = record<SolveNode>(out, {a, b}, form)) {
    node->save_lu(a, lu);
    if (node->tracks(0)) node->saved.result.save_result(out);
  }
  return out.to(dtype);
}

Tensor solve(const Tensor& a, const Tensor& b) {
  const OpScope scope("solve", {a, b});
  check_square(a);
  check_sides(a, b);
  return with_columns(b, [&](const Tensor& columns) { return solve_matrices(a, {}, columns, {}); });
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
  const OpScope scope("solve_triangular", {a, b});
  check_square(a);
  check_sides(a, b);
  const kernels::SolveForm form{.adjoint = options.adjoint,
                                .triangle = {{!options.lower, options.unit_diagonal}}};
  return with_columns(b,
                      [&](const Tensor& columns) { return solve_matrices(a, {}, columns, form); });
}

Tensor cholesky_solve(const Tensor& factor, const Tensor& b) {
  const OpScope scope("cholesky_solve", {factor, b});
  if (!is_system(factor, b)) {
    fail<ShapeError>(
        "got a factor of shape ", factor.shape(), " and b of shape ", b.shape(),
        is_system(b, factor)
            ? "; swap them: the factor comes first, as in SciPy and unlike PyTorch"
            : "; it needs [..., n, n], and [n] or [..., n, k], with leading axes that broadcast");
  }
  const DType dtype = float_if_integral(promoted_dtype({factor, b}));
  return with_columns(b, [&](const Tensor& columns) {
    const Tensor lower = to_compute_dtype(factor, dtype);
    const Tensor half = solve_triangular(lower, columns, {.lower = true});
    return solve_triangular(lower, half, {.lower = true, .adjoint = true}).to(dtype);
  });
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

Tensor matrix_power(const Tensor& a, int64_t n) {
  const OpScope scope("matrix_power", {a});
  check_square(a);
  // This way the identity has a's shape, and a gradient of zero.
  if (n == 0) return where(kernels::filled({}, true, DType::Bool), eye(a.size(-1), a.dtype()), a);
  if (n == 1) return a.clone();
  if (n == 2) return matmul(a, a);
  const DType dtype = n < 0 ? float_if_integral(a.dtype()) : a.dtype();
  Tensor square = to_compute_dtype(a, dtype);
  if (n < 0) square = inv(square);
  Tensor power;
  for (uint64_t bits = n < 0 ? -static_cast<uint64_t>(n) : static_cast<uint64_t>(n);; bits /= 2) {
    if (bits % 2 == 1) power = power.defined() ? matmul(power, square) : square;
    if (bits == 1) return power.to(dtype);
    square = matmul(square, square);
  }
}

Tensor det(const Tensor& a) {
  const OpScope scope("det", {a});
  check_square(a);
  const DType dtype = float_if_integral(a.dtype());
  kernels::LuFactors lu;
  Tensor out = kernels::as_contiguous(kernels::det(a, lu, dtype), dtype);
  if (auto* node = record<DetNode>(out, {a})) node->save_lu(a, lu);
  return out;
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
