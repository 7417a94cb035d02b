// Internal interface, open to grad_ops/src/linalg/.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

#include "ops/src/common/complex_functions.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/threads/parallel.h"

// Factorizations and triangular solves of one matrix, in place. T is float, double, long double or
// the std::complex of one. Tiny and long double matrices go through plain loops. The rest are cut,
// by shape alone, into narrow panels for vector kernels and products for gemm, which has most of
// the work. Each function uses several threads if that pays.
namespace tapegrad::kernels {

/// Writable rows that are `step` elements apart.
template <class T>
struct MatrixRows {
  T* data;
  int64_t step;

  T* operator[](int64_t row) const { return data + row * step; }
  MatrixRows from(int64_t row, int64_t column) const { return {data + row * step + column, step}; }
  Matrix<T> matrix() const { return {data, step, 1}; }
};

/// One triangle of a square matrix. The other is never read.
template <class T>
struct Triangle {
  Matrix<T> matrix;
  int64_t size;
  bool upper = false;
  /// The diagonal is taken to be ones, and not read.
  bool unit = false;
  bool conjugated = false;

  Triangle adjoint() const { return {matrix.transposed(), size, !upper, unit, !conjugated}; }
  /// The triangle on `count` elements of the diagonal.
  Triangle part(int64_t first, int64_t count) const {
    return {matrix.from(first, first), count, upper, unit, conjugated};
  }
};

/// Turns b [t.size, columns] into the x for which `t x = b`.
template <class T>
void solve_triangle(const Triangle<T>& t, MatrixRows<T> b, int64_t columns);

/// The same for a square b, in a third of the time, but only the lower triangle of x is found. If t
/// is lower, b must be zero above its diagonal, and stays so; otherwise that part may become
/// anything.
template <class T>
void solve_triangle_for_lower(const Triangle<T>& t, MatrixRows<T> b);

/// LU with partial pivoting. Step i swaps rows i and `pivots[i]`; L has a unit diagonal, which is
/// not stored. A singular matrix leaves a zero on U's diagonal.
template <class T>
void eliminate_lu(MatrixRows<T> a, int64_t n, int32_t* pivots);

/// Turns the lower triangle of a Hermitian matrix into its Cholesky factor, and spoils the other.
/// False if the matrix is not positive definite.
template <class T>
bool eliminate_cholesky(MatrixRows<T> a, int64_t n);

/// `out -= a b`, of sizes [rows, depth] and [depth, columns].
template <class T>
struct Update {
  MatrixRows<T> out;
  Matrix<T> a;
  Matrix<T> b;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool conjugate_a = false;
  bool conjugate_b = false;
};

template <class T>
void subtract_product(const Update<T>& update);

/// The type of a number's parts.
template <class T>
using PartOf = decltype(std::real(T{}));

template <class T>
T conjugated(T x, bool wanted = true) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else {
    return wanted ? std::conj(x) : x;
  }
}

/// `1 / x`, without the library's slow complex division wherever that is safe.
template <class T>
T reciprocal_of(T x) {
  if constexpr (!std::is_floating_point_v<T>) {
    const PartOf<T> square = x.real() * x.real() + x.imag() * x.imag();
    if (square > 0x1p-100F && square < 0x1p100F) return std::conj(x) / square;
  }
  return T{1} / x;
}

/// `fraction * 2^exponent`, so that no partial product leaves the range. T is no narrower than
/// double. A double factor must be within 2^±500.
template <class T>
struct ScaledProduct {
  T fraction = 1;
  int64_t exponent = 0;

  void multiply(T factor) {
    fraction *= factor;
    const PartOf<T> size = std::max(std::abs(std::real(fraction)), std::abs(std::imag(fraction)));
    if ((size > 0x1p-400 && size < 0x1p400) || size == 0 || !std::isfinite(size)) return;
    const int shift = std::ilogb(size);
    fraction = shifted(-shift);
    exponent += shift;
  }
  T value() const {
    return exponent == 0 ? fraction
                         : shifted(static_cast<int>(std::clamp<int64_t>(exponent, -kFar, kFar)));
  }

 private:
  static constexpr int64_t kFar = 1 << 20;

  T shifted(int shift) const {
    if constexpr (std::is_floating_point_v<T>) {
      return std::ldexp(fraction, shift);
    } else {
      return {std::ldexp(fraction.real(), shift), std::ldexp(fraction.imag(), shift)};
    }
  }
};

/// Calls `visit(a[i][j], a[j][i])` for each j < i, in an order that suits the cache.
template <class T, class Visit>
void for_mirrored_pairs(MatrixRows<T> a, int64_t n, const Visit& visit) {
  constexpr int64_t kBand = 8;
  split_work<RangeBody>(
      ceil_div(n, kBand), 4.0 * static_cast<double>(n), [=](int64_t first, int64_t last) {
        for (int64_t top = first * kBand; top < std::min(last * kBand, n); top += kBand) {
          const int64_t bottom = std::min(top + kBand, n);
          for (int64_t j = 0; j < bottom; ++j) {
            for (int64_t i = std::max(top, j + 1); i < bottom; ++i) visit(a[i][j], a[j][i]);
          }
        }
      });
}

/// Runs `body(first, last)` over a batch, which is divided among threads unless it is a few large
/// matrices: those are better off with all the threads each.
inline void split_matrices(int64_t count, int64_t n, int64_t columns, RangeBody body) {
  const double each =
      30 + static_cast<double>(n * (n + columns)) * (1 + static_cast<double>(n) / 64);
  const int64_t threads = each > 20 * kSerialNanoseconds ? available_threads() : 1;
  const int64_t shared = count < 4 * threads ? count % threads : 0;
  split_work(count - shared, each, body);
  if (shared > 0) body(count - shared, count);
}

}  // namespace tapegrad::kernels
