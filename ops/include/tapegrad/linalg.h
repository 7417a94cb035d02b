#pragma once

#include <tapegrad/tensor.h>

// Matrices lie in the last two axes; the axes before them are a batch, and broadcast.
namespace tapegrad {

/// The matrix product. A 1-D `a` acts as a row and a 1-D `b` as a column, whose axis is dropped.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `matmul(x, transpose(weight)) + bias` for x [..., in], weight [out, in] and bias [out] or none.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// `out[i][j] = a[i] * b[j]`, of the flattened operands.
Tensor outer(const Tensor& a, const Tensor& b);

/// The x for which `matmul(a, x)` is b, which is [n] or [..., n, k]. ValueError if `a` is singular.
Tensor solve(const Tensor& a, const Tensor& b);

/// The inverse. ValueError if `a` is singular.
Tensor inv(const Tensor& a);

/// The lower triangular L for which L Lᴴ is the Hermitian part of `a`, `(a + aᴴ) / 2`. ValueError
/// if that is not positive definite.
Tensor cholesky(const Tensor& a);

struct SignAndLogDet {
  /// Of magnitude one, or zero for a singular matrix.
  Tensor sign;
  /// Real; -inf for a singular matrix.
  Tensor logabsdet;
};

/// The determinant as `sign * exp(logabsdet)`, which does not overflow.
SignAndLogDet slogdet(const Tensor& a);

}  // namespace tapegrad
