#include "grad_ops/src/linalg/kernels/cholesky_grad.h"

#include <tapegrad/maths.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/subnormals.h"
#include "ops/src/linalg/kernels/elimination.h"
#include "ops/src/linalg/kernels/factorization.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad::kernels {
namespace {

/// `L⁻ᴴ S L⁻¹`, where S is Hermitian, with half the lower triangle of `Lᴴ grad`.
/// `out` starts as zeros.
template <class T>
void cholesky_grad_of_matrix(MatrixRows<T> out, Matrix<T> factor, Matrix<T> grad, int64_t n) {
  constexpr int64_t kBand = 48;
  const double each = 0.002 * sizeof(T) * static_cast<double>(kBand * n * n);
  split_work(ceil_div(n, kBand), each, [=](int64_t first, int64_t last) {
    for (int64_t top = first * kBand; top < std::min(last * kBand, n); top += kBand) {
      const int64_t rows = std::min(kBand, n - top);
      subtract_product<T>({out.from(top, 0), factor.from(top, top).transposed(), grad.from(top, 0),
                           rows, top + rows, n - top, true});
    }
  });
  constexpr PartOf<T> kMinusHalf = -0.5;
  for (int64_t i = 0; i < n; ++i) out[i][i] = std::real(out[i][i]) * kMinusHalf;
  for_mirrored_pairs(out, n, [=](T& lower, T& upper) { upper = conjugated(lower *= kMinusHalf); });

  const Triangle<T> adjoint = Triangle<T>{factor, n}.adjoint();
  solve_triangle(adjoint, out, n);
  // The result is Hermitian, so its lower triangle is enough, and needs only that of the adjoint.
  for (int64_t i = 0; i < n; ++i) out[i][i] = conjugated(out[i][i]);
  for_mirrored_pairs(out, n, [](T& lower, const T& upper) { lower = conjugated(upper); });
  solve_triangle_for_lower(adjoint, out);
  for (int64_t i = 0; i < n; ++i) out[i][i] = std::real(out[i][i]);
  for_mirrored_pairs(out, n, [](const T& lower, T& upper) { upper = conjugated(lower); });
}

Tensor cholesky_grad_in(DType dtype, const Tensor& factor, const Tensor& grad) {
  const Tensor factors = as_contiguous(factor, dtype);
  const Tensor grads = as_contiguous(grad, dtype);
  Tensor out = filled(factor.shape(), 0, dtype);
  const int64_t n = factor.size(-1);
  visit_dtype(dtype, [&]<class T>() {
    if constexpr (std::is_floating_point_v<T> || kIsComplex<T>) {
      split_matrices(out.numel() / (n * n), n, 2 * n, [&](int64_t first, int64_t last) {
        for (int64_t at = first * n * n; at < last * n * n; at += n * n) {
          cholesky_grad_of_matrix<T>({elements<T>(out) + at, n}, {elements<T>(factors) + at, n, 1},
                                     {elements<T>(grads) + at, n, 1}, n);
        }
      });
    }
  });
  return out;
}

/// See Note [Lifting]. Undefined unless there are tiny elements and the diagonal is not among them.
Tensor try_lifted_cholesky_grad(const Tensor& factor, const Tensor& grad) {
  const double lift = real_dtype(factor.dtype()) == DType::Float32 ? kLift<float> : kLift<double>;
  if (factor.size(-1) <= kLargestAlwaysDouble || (is_moderate(factor, 2) && is_moderate(grad, 2)) ||
      !is_within(diagonals_of(factor), {1 / lift, lift})) {
    return {};
  }
  const Tensor factors = factor * lift, grads = grad * (lift * lift);
  const Tensor lifted = [&] {
    const FlushedSubnormals flushed(true);
    return cholesky_grad_in(factor.dtype(), factors, grads);
  }();
  return all_finite(lifted) ? multiply_(lifted, 1 / lift) : Tensor();
}

}  // namespace

Tensor cholesky_grad(const Tensor& factor, const Tensor& grad) {
  const Tensor dense = as_contiguous(grad);
  if (Tensor lifted = try_lifted_cholesky_grad(factor, dense); lifted.defined()) return lifted;
  if (suits_single_precision(factor.dtype(), factor, dense)) {
    Tensor single = cholesky_grad_in(factor.dtype(), factor, dense);
    if (all_finite(single)) return single;
  }
  return cholesky_grad_in(double_precision(factor.dtype()), factor, dense);
}

}  // namespace tapegrad::kernels
