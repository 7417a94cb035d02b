#pragma once

#include <tapegrad/tensor.h>

#include <string_view>
#include <vector>

// Matrices lie in the last two axes; the axes before them are a batch, and broadcast.
namespace tapegrad {

/// The matrix product. A 1-D `a` acts as a row and a 1-D `b` as a column, whose axis is dropped.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `matmul(x, transpose(weight)) + bias` for x [..., in], weight [out, in] and bias [out] or none.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// `out[i][j] = a[i] * b[j]`, of the flattened operands.
Tensor outer(const Tensor& a, const Tensor& b);

/// NumPy's sum of products in index notation: `einsum("ij,jk->ik", {a, b})` is `matmul(a, b)`. The
/// result may have any order of strides, and is a view of a single operand if no label is summed.
Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands);

/// Sums products over a's last `count` axes and b's first, or over the pairs of axes named. The
/// result has a's other axes, and then b's.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count = 2);
Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& axes_a, const Axes& axes_b);

/// The sum of `conj(a) * b` along an axis of each. Their other axes broadcast.
Tensor vecdot(const Tensor& a, const Tensor& b, int64_t axis = -1);

/// The cross products of vectors of size 3, which lie along an axis of each and of the result.
Tensor cross(const Tensor& a, const Tensor& b, int64_t axis = -1);

/// The sum of `diagonal(x, offset, axis1, axis2)` along its last axis.
Tensor trace(const Tensor& x, int64_t offset = 0, int64_t axis1 = 0, int64_t axis2 = 1);

/// The product of n copies of `a`, or of -n copies of its inverse.
Tensor matrix_power(const Tensor& a, int64_t n);

/// The x for which `matmul(a, x)` is b, which is [n] or [..., n, k]. ValueError if `a` is singular.
Tensor solve(const Tensor& a, const Tensor& b);

struct SolveTriangularOptions {
  /// Which triangle of `a` is read. The other counts as zeros.
  bool lower = false;
  /// The diagonal counts as ones, and is not read.
  bool unit_diagonal = false;
  /// Solves with the conjugate transpose of that triangle.
  bool adjoint = false;
};

/// `solve` with one triangle of `a`. ValueError if its diagonal has a zero.
Tensor solve_triangular(const Tensor& a, const Tensor& b,
                        const SolveTriangularOptions& options = {});

/// `solve(a, b)`, given `cholesky(a)`, of which it reads the lower triangle.
Tensor cholesky_solve(const Tensor& factor, const Tensor& b);

/// The inverse. ValueError if `a` is singular.
Tensor inv(const Tensor& a);

/// The lower triangular L for which L Lᴴ is the Hermitian part of `a`, `(a + aᴴ) / 2`. ValueError
/// if that is not positive definite.
Tensor cholesky(const Tensor& a);

/// The determinant. It overflows only if its value is out of range.
Tensor det(const Tensor& a);

struct SignAndLogDet {
  /// Of magnitude one, or zero for a singular matrix.
  Tensor sign;
  /// Real; -inf for a singular matrix.
  Tensor logabsdet;
};

/// The determinant as `sign * exp(logabsdet)`, which does not overflow.
SignAndLogDet slogdet(const Tensor& a);

}  // namespace tapegrad
