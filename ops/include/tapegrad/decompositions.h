#pragma once

#include <tapegrad/tensor.h>

#include <optional>
#include <utility>

// Matrices are [..., m, n], real or complex, and k is the lesser of m and n. An op that decomposes
// a matrix throws ValueError if that is not finite. A derivative that does not exist is NaN.
namespace tapegrad {

/// Q is [..., m, k] and R [..., k, n]; or else Q is [..., m, m] and R [..., m, n].
enum class QrMode { Reduced, Complete };

struct QrOptions {
  QrMode mode = QrMode::Reduced;
};

// NOLINTBEGIN(readability-identifier-naming): NumPy's names.
struct QrResult {
  /// Orthonormal columns.
  Tensor Q;
  /// Upper triangular, with a real diagonal.
  Tensor R;
};

struct SvdResult {
  /// Orthonormal columns.
  Tensor U;
  /// Real [..., k], in descending order.
  Tensor S;
  /// Orthonormal rows.
  Tensor Vh;
};
// NOLINTEND(readability-identifier-naming)

/// `a = Q R`.
QrResult qr(const Tensor& a, const QrOptions& options = {});

struct SvdOptions {
  /// U and Vh are square. Otherwise they are [..., m, k] and [..., k, n].
  bool full_matrices = true;
};

/// `a = U diag(S) Vh`.
SvdResult svd(const Tensor& a, const SvdOptions& options = {});
/// S alone.
Tensor svdvals(const Tensor& a);

struct EigResult {
  /// [..., n], in ascending order: by real part, and then by imaginary part.
  Tensor eigenvalues;
  /// Column i belongs to eigenvalue i, and has norm one.
  Tensor eigenvectors;
};

struct EighOptions {
  /// Reads the upper triangle instead of the lower one.
  bool upper = false;
};

/// Of the Hermitian matrix that has a's triangle. The eigenvalues are real.
EigResult eigh(const Tensor& a, const EighOptions& options = {});
Tensor eigvalsh(const Tensor& a, const EighOptions& options = {});

/// Of any square matrix. The results are always complex.
EigResult eig(const Tensor& a);
Tensor eigvals(const Tensor& a);

enum class MatrixNorm { Frobenius, Nuclear };

namespace detail {

/// Nothing, a number, or a tensor that broadcasts to the batch.
struct Cutoff {
  Cutoff() = default;
  Cutoff(double value) : number(value) {}
  Cutoff(Tensor values) : each(std::move(values)) {}

  std::optional<double> number;
  Tensor each;
};

/// A MatrixNorm or a number.
struct MatrixOrder {
  MatrixOrder(MatrixNorm value) : name(value) {}
  MatrixOrder(double value) : number(value) {}

  MatrixNorm name = MatrixNorm::Frobenius;
  std::optional<double> number;
};

}  // namespace detail

struct RankOptions {
  /// Singular values up to this times the largest count as zero: a number, or a tensor over the
  /// batch. By default `max(m, n)` times the epsilon of a's dtype.
  detail::Cutoff rtol = {};
};

/// The Moore-Penrose pseudo-inverse, [..., n, m].
Tensor pinv(const Tensor& a, const RankOptions& options = {});
/// How many singular values do not count as zero, as Int64.
Tensor matrix_rank(const Tensor& a, const RankOptions& options = {});

struct LstsqOptions {
  /// As `rtol` above, but with Float64's epsilon. A negative number means that epsilon alone.
  detail::Cutoff rcond = {};
};

struct LstsqResult {
  /// [..., n] or [..., n, columns].
  Tensor solution;
  /// The squared norm of each column of `b - a x`. Of shape [0] unless m > n and every rank is n.
  Tensor residuals;
  Tensor rank;
  Tensor singular_values;
};

/// The shortest x that brings `a x` nearest to b, which is [m] or [..., m, columns].
LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options = {});

struct MatrixNormOptions {
  /// Or a number, for the largest column sum (1), singular value (2) or row sum (infinity) of
  /// magnitudes. Their negatives give the smallest.
  detail::MatrixOrder ord = MatrixNorm::Frobenius;
  bool keepdim = false;
};

/// The norm of each matrix, which is real.
Tensor matrix_norm(const Tensor& a, const MatrixNormOptions& options = {});

}  // namespace tapegrad
