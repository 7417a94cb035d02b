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

DType factoring_dtype(DType dtype) {
  return is_complex(dtype) ? DType::Complex128 : DType::Float64;
}

std::string name_of_matrix(const Tensor& a, int64_t position) {
  if (a.ndim() == 2) return "a";
  Shape index = batch_of(a);
  for (int64_t axis = index.ndim() - 1; axis >= 0; --axis) {
    index[axis] = position % a.size(axis);
    position /= a.size(axis);
  }
  return join("the matrix at ", index, " of a");
}

Tensor solve_matrices(const Tensor& a, const Tensor& b) {
  const DType dtype = float_if_integral(promoted_dtype({a, b}));
  const DType wide = factoring_dtype(dtype);
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  Tensor out = allocate(batch + Shape{b.size(-2), b.size(-1)}, wide);
  if (out.numel() > 0) {
    kernels::copy(out, b);
    if (const auto failure = kernels::solve_in_place(kernels::as_contiguous(a, wide), out)) {
      fail<ValueError>(name_of_matrix(a, *failure),
                       " is singular; add a small multiple of eye(n) if it should not be");
    }
  }
  out = kernels::as_contiguous(out, compute_dtype(dtype));
  if (auto* node = record<SolveNode>(out, {a, b})) {
    node->saved.a.save(a);
    if (node->tracks(0)) node->saved.solution.save_result(out);
  }
  return out.to(dtype);
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) {
  const OpScope scope("solve", {a, b});
  check_square(a);
  if (b.ndim() == 0 || b.size(b.ndim() == 1 ? 0 : -2) != a.size(-1) ||
      (b.ndim() > 2 && !try_broadcast_shapes(batch_of(a), batch_of(b)))) {
    fail<ShapeError>("got shapes ", a.shape(), " and ", b.shape(), "; b needs [", a.size(-1),
                     "] or [..., ", a.size(-1), ", k], with leading axes that broadcast with a's");
  }
  if (b.ndim() > 1) return solve_matrices(a, b);
  return squeeze(solve_matrices(a, unsqueeze(b, 1)), -1).clone();
}

Tensor inv(const Tensor& a) {
  const OpScope scope("inv", {a});
  check_square(a);
  return solve_matrices(a, eye(a.size(-1), a.dtype()));
}

Tensor cholesky(const Tensor& a) {
  const OpScope scope("cholesky", {a});
  check_square(a);
  const DType dtype = float_if_integral(a.dtype());
  Tensor out = kernels::copy_of(a, factoring_dtype(dtype));
  if (const auto failure = out.numel() > 0 ? kernels::cholesky_in_place(out) : std::nullopt) {
    fail<ValueError>(name_of_matrix(a, *failure),
                     " is not positive definite; add a small multiple of eye(n) if it should be");
  }
  out = kernels::as_contiguous(out, compute_dtype(dtype));
  if (auto* node = record<CholeskyNode>(out, {a})) node->saved.result.save_result(out);
  return out.to(dtype);
}

SignAndLogDet slogdet(const Tensor& a) {
  const OpScope scope("slogdet", {a});
  check_square(a);
  const DType dtype = float_if_integral(a.dtype());
  const DType wide = factoring_dtype(dtype);
  Tensor sign = kernels::filled(batch_of(a), 1, wide);
  Tensor logabsdet = kernels::filled(batch_of(a), 0, DType::Float64);
  if (a.numel() > 0) kernels::slogdet(sign, logabsdet, kernels::as_contiguous(a, wide));
  sign = kernels::as_contiguous(sign, dtype);
  logabsdet = kernels::as_contiguous(logabsdet, real_dtype(dtype));
  if (auto* node = record<LogAbsDetNode>(logabsdet, {a})) node->saved.x.save(a);
  if (!is_complex(dtype)) {
    record<ZeroGradientNode>(sign, {a});
  } else if (auto* node = record<DetSignNode>(sign, {a})) {
    node->saved.x.save(a);
    node->saved.result.save_result(sign);
  }
  return {sign, logabsdet};
}

}  // namespace tapegrad
