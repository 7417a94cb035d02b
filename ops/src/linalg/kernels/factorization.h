// Internal interface, open to grad_ops/src/linalg/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <optional>

// Factorizations of stacks of square matrices, of any dtype and strides. `dtype` is the result's,
// which is floating or complex; values come back in whichever dtype they were computed in.
//
// Note [Precision of factors]
// Matrices are factored in double precision, unless they are large, the result is single precision
// or less, and that is safe: no element is extreme, and no pivot has lost most of its digits. A row
// or a pivot that is extreme even for a double calls for long double.
namespace tapegrad::kernels {

/// Up to this size, double precision costs little more.
inline constexpr int64_t kLargestAlwaysDouble = 32;

/// An alias [..., n, 1] of the diagonals of square matrices.
Tensor diagonals_of(const Tensor& a);

/// Float64 or Complex128.
DType double_precision(DType dtype);

/// Whether to try single precision on these matrices, with b as the other operand if it is defined.
bool suits_single_precision(DType dtype, const Tensor& a, const Tensor& b = {});

/// What `eliminate_lu` leaves.
struct LuFactors {
  /// [..., n, n]. No dtype holds a long double, so those lie in rows of more than n doubles.
  Tensor triangles;
  /// Int32 [..., n].
  Tensor pivots;

  bool is_extended() const { return triangles.size(-1) > triangles.size(-2); }
};

struct Factored {
  Tensor values;
  /// The row-major position in a's batch of the first matrix that failed.
  std::optional<int64_t> failure;
};

struct TriangleForm {
  bool upper = false;
  /// The diagonal is taken to be ones.
  bool unit = false;

  /// Of the first diagonal that is read.
  int64_t offset() const { return !unit ? 0 : upper ? 1 : -1; }
};

struct SolveForm {
  /// Solves with the adjoint of `a`.
  bool adjoint = false;
  /// Each matrix of b is a multiple of the identity, which saves a third of the work.
  bool scaled_identity = false;
  /// Only this triangle of `a` counts, so there is nothing to factor.
  std::optional<TriangleForm> triangle = {};

  SolveForm with_adjoint() const { return {!adjoint, scaled_identity, triangle}; }
};

/// The x with `a x = b`, whose batch axes broadcast. `lu` holds the factors of `a`, or else is
/// empty, and is left with those that were used.
Factored solve(const Tensor& a, LuFactors& lu, const Tensor& b, DType dtype, SolveForm form);

/// `solve` for a form with a triangle. `shape` is the solution's, and is not empty.
Factored solve_with_triangles(const Tensor& a, const Tensor& b, const Shape& shape, DType dtype,
                              SolveForm form);

/// The lower triangular factor of the Hermitian part.
Factored cholesky(const Tensor& a, DType dtype);

/// The determinants in double precision, with `lu` as for `solve`. If `exponents` is not null,
/// those that are extreme leave a power of two there, in a new Float64 tensor, and the others zero.
Tensor det(const Tensor& a, LuFactors& lu, DType dtype, Tensor* exponents = nullptr);

struct Determinants {
  Tensor sign;
  Tensor logabsdet;
  LuFactors lu;
};

Determinants slogdet(const Tensor& a, DType dtype);

}  // namespace tapegrad::kernels
