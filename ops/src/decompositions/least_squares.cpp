// pinv, matrix_rank and lstsq, which all work in double precision.

#include <tapegrad/creation.h>
#include <tapegrad/decompositions.h>
#include <tapegrad/linalg.h>
#include <tapegrad/reductions.h>

#include <cmath>

#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/decompositions/nodes.h"
#include "ops/src/linalg/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// Integers are exact, and a 16-bit float's epsilon would leave a large matrix no rank at all.
double epsilon_for_rank(DType dtype) {
  return epsilon_of(is_differentiable(dtype) ? real_dtype(compute_dtype(dtype)) : DType::Float64);
}

/// As Float64 that broadcasts to a's batch. By default it is `max(m, n)` times `epsilon`.
Tensor checked_cutoff(const char* name, const detail::Cutoff& given, const Tensor& a,
                      double epsilon) {
  check_has_matrices(a);
  if (!given.each.defined()) {
    const auto side = static_cast<double>(std::max(a.size(-2), a.size(-1)));
    const double cutoff = given.number.value_or(side * epsilon);
    if (std::isnan(cutoff)) fail<ValueError>(name, " is NaN; pass a number, or leave it out");
    return full({}, cutoff, DType::Float64);
  }
  if (is_complex(given.each.dtype())) {
    fail<DTypeError>(name, " is ", given.each.dtype(), "; it needs real numbers");
  }
  if (!broadcasts_to(given.each.shape(), batch_of(a))) {
    fail<ShapeError>(name, " has shape ", given.each.shape(), "; it needs to broadcast to ",
                     batch_of(a), ", the axes of a before its matrices");
  }
  if (any(isnan(given.each)).item<bool>()) {
    fail<ValueError>(name, " holds a NaN; pass numbers, or leave it out");
  }
  return given.each.detach().to(DType::Float64);
}

/// Singular values and their reciprocals must stay in range, and so must the gradient's products.
Scaled matrices_in_range(const Tensor& a, const Axes& together = {-2, -1}) {
  const Tensor wide = widest(a);
  if (kernels::is_moderate(wide, 4)) return {wide, zeros({1, 1}, DType::Float64)};
  return scaled_slices(wide, together);
}

Truncation truncation_of(const Factors& svd, const Tensor& cutoff) {
  const Tensor s = svd.values.detach();
  const Tensor largest = s[{Ellipsis, Slice(0, 1)}];
  const auto detached = [](const Tensor& x) { return x.defined() ? x.detach() : x; };
  return {{detached(svd.left), s, detached(svd.right)},
          (s > unsqueeze(cutoff, -1) * largest) & (s > 0)};
}

/// `V S⁺`.
Tensor divided_right_vectors(const Truncation& of) {
  const Tensor reciprocals = where(of.kept, 1 / of.factors.values, 0);
  return adjoint(of.factors.right) * unsqueeze(reciprocals, -2);
}

Tensor pseudo_inverse(const Tensor& a, const Truncation& of) {
  if (a.size(-2) < a.size(-1)) {
    const auto& [u, s, vh] = of.factors;
    return adjoint(pseudo_inverse(adjoint(a), {{adjoint(vh), s, adjoint(u)}, of.kept})).clone();
  }
  Tensor out = matmul(divided_right_vectors(of), adjoint(of.factors.left));
  if (auto* node = record<PseudoInverseNode>(out, {a})) {
    node->save_truncation(of);
    node->saved[0].save(a);
    node->saved[1].save_result(out);
  }
  return out;
}

}  // namespace

Tensor pinv(const Tensor& a, const RankOptions& options) {
  const OpScope scope("pinv", {a});
  const DType dtype = float_if_integral(a.dtype());
  const Tensor cutoff = checked_cutoff("rtol", options.rtol, a, epsilon_for_rank(a.dtype()));
  const auto [x, exponents] = matrices_in_range(a);
  const Factors svd = decompose(Decomposition::Svd, x.detach(), Vectors::Thin);
  return times_power_of_two(pseudo_inverse(x, truncation_of(svd, cutoff)), -exponents).to(dtype);
}

Tensor matrix_rank(const Tensor& a, const RankOptions& options) {
  const OpScope scope("matrix_rank", {a});
  const Tensor cutoff = checked_cutoff("rtol", options.rtol, a, epsilon_for_rank(a.dtype()));
  const Factors svd =
      decompose(Decomposition::Svd, matrices_in_range(a.detach()).values, Vectors::None);
  return sum(truncation_of(svd, cutoff).kept, -1);
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options) {
  const OpScope scope("lstsq", {a, b});
  const DType dtype = float_if_integral(promoted_dtype({a, b}));
  // As in NumPy, whatever the dtype: Float32's would drop good columns of a tall matrix.
  const double epsilon = epsilon_of(DType::Float64);
  const Tensor rcond = checked_cutoff("rcond", options.rcond, a, epsilon);
  check_sides(a, b);
  const auto [x, exponents] = matrices_in_range(a);
  const auto [sides, side_exponents] = matrices_in_range(b.ndim() == 1 ? unsqueeze(b, 1) : b, -2);
  const Factors svd = decompose(Decomposition::Svd, x, Vectors::Thin);
  const Truncation of = truncation_of(svd, where(rcond < 0, epsilon, rcond));

  // A product with the whole pseudo-inverse would leave a large residual if x is ill conditioned,
  // so that gives only the derivatives.
  Tensor solution =
      matmul(divided_right_vectors(of), matmul(adjoint(of.factors.left), sides.detach()));
  if (is_recorded({x, sides})) {
    const Tensor tracked = matmul(pseudo_inverse(x, of), sides);
    solution = solution + where(isfinite(tracked), tracked - tracked.detach(), tracked);
  }

  // An empty slice of the solution is tracked like any other result.
  Tensor residuals = real(flatten(solution)[Slice(0, 0)]).clone();
  if (a.size(-2) > a.size(-1) && all(of.kept).item<bool>()) {
    const Tensor misses = times_power_of_two(sides - matmul(x, solution), side_exponents);
    residuals = sum(real(misses * conj(misses)), -2);
  }
  solution = times_power_of_two(solution, side_exponents - exponents).to(dtype);
  return {b.ndim() == 1 ? as_result(squeeze(solution, -1)) : solution,
          residuals.to(real_dtype(dtype)), sum(of.kept, -1),
          times_power_of_two(svd.values, squeeze(exponents, -1)).to(real_dtype(dtype))};
}

}  // namespace tapegrad
