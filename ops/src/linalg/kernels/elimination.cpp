#include "ops/src/linalg/kernels/elimination.h"

#include <cmath>
#include <utility>

#include "ops/src/linalg/kernels/panels.h"

namespace tapegrad::kernels {
namespace {

/// Up to this size, plain loops beat the vector kernels.
constexpr int64_t kTinyMatrix = 8;

template <class T>
constexpr bool kHasVectors = !std::is_same_v<PartOf<T>, long double>;

/// Calls `body(n)`, with a constant for the commonest sizes, whose loops then unroll.
template <class T, class Body>
auto with_known_size(int64_t n, const Body& body) {
  if constexpr (std::is_same_v<T, double>) {
    if (n == 2) return body(std::integral_constant<int64_t, 2>());
    if (n == 3) return body(std::integral_constant<int64_t, 3>());
    if (n == 4) return body(std::integral_constant<int64_t, 4>());
  }
  return body(n);
}

/// `x / divisor`, which is exactly one if they are equal.
template <class T>
T quotient_of(T x, T divisor) {
  if constexpr (std::is_floating_point_v<T>) {
    return x / divisor;
  } else {
    return x == divisor && std::isfinite(x.real()) ? T{1} : x * reciprocal_of(divisor);
  }
}

template <class T, class Size>
void substitute_plainly(const Triangle<T>& t, Size n, MatrixRows<T> b, int64_t columns) {
  const auto at = [m = t.matrix, wanted = t.conjugated](int64_t i, int64_t j) {
    return conjugated(*m.from(i, j).data, wanted);
  };
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t column = 0; column < columns; ++column) {
      T rest = b[i][column];
      for (int64_t k = 0; k < i; ++k) rest -= at(i, k) * b[k][column];
      b[i][column] = t.unit ? rest : quotient_of(rest, at(i, i));
    }
  }
}

template <class T, class Size>
void plain_lu(MatrixRows<T> a, Size n, int32_t* pivots) {
  for (int64_t j = 0; j < n; ++j) {
    int64_t best = j;
    PartOf<T> largest = -1;
    for (int64_t i = j; i < n; ++i) {
      PartOf<T> size = std::abs(std::real(a[i][j]));
      if constexpr (!std::is_floating_point_v<T>) size += std::abs(a[i][j].imag());
      best += (i - best) * static_cast<int64_t>(size > largest);
      largest = std::max(largest, size);
    }
    pivots[j] = static_cast<int32_t>(best);
    for (int64_t c = 0; c < n; ++c) std::swap(a[j][c], a[best][c]);
    const T pivot = a[j][j];
    if (pivot == T{0}) continue;
    for (int64_t i = j + 1; i < n; ++i) {
      const T weight = a[i][j] = quotient_of(a[i][j], pivot);
      for (int64_t c = j + 1; c < n; ++c) a[i][c] -= weight * a[j][c];
    }
  }
}

template <class T, class Size>
bool plain_cholesky(MatrixRows<T> a, Size n) {
  for (int64_t j = 0; j < n; ++j) {
    PartOf<T> root = 0;
    for (int64_t i = j; i < n; ++i) {
      T rest = a[i][j];
      for (int64_t k = 0; k < j; ++k) rest -= a[i][k] * conjugated(a[j][k]);
      if (i == j && !(std::real(rest) > 0)) return false;
      if (i == j) root = std::sqrt(std::real(rest));
      a[i][j] = i == j ? root : rest / root;
    }
  }
  return true;
}

/// About half of `count`, in whole units.
int64_t first_half(int64_t count, int64_t unit) { return ceil_div(count, 2 * unit) * unit; }

template <class T>
void substitute(const Triangle<T>& t, MatrixRows<T> b, int64_t columns) {
  const int64_t n = t.size;
  if (n > kLargestLeafTriangle) {
    const int64_t top = first_half(n, kLargestLeafTriangle / 4);
    const int64_t first = t.upper ? top : 0;
    const int64_t second = t.upper ? 0 : top;
    const int64_t solved = t.upper ? n - top : top;
    substitute(t.part(first, solved), b.from(first, 0), columns);
    subtract_product<T>({b.from(second, 0), t.matrix.from(second, first), b.from(first, 0).matrix(),
                         n - solved, columns, solved, t.conjugated});
    return substitute(t.part(second, n - solved), b.from(second, 0), columns);
  }
  // Read backwards, an upper triangle is a lower one.
  Triangle<T> lower = t;
  if (t.upper) {
    lower.matrix = {t.matrix.from(n - 1, n - 1).data, -t.matrix.row_step, -t.matrix.column_step};
    lower.upper = false;
    b = {b[n - 1], -b.step};
  }
  if constexpr (kHasVectors<T>) {
    if (n * columns > 2 * kTinyMatrix) return best_panel_kernels<T>().substitute(lower, b, columns);
  }
  with_known_size<T>(n, [&](auto size) { substitute_plainly(lower, size, b, columns); });
}

/// Solves for bands of columns, which are independent. With `lower_only`, a band starts at the row
/// of its first column.
template <class T>
void solve_bands(const Triangle<T>& t, MatrixRows<T> b, int64_t columns, bool lower_only) {
  constexpr int64_t kUnit = 32;
  if (columns <= kUnit) return substitute(t, b, columns);
  const int64_t widest = lower_only && columns <= 512 ? 64 : 128;
  const int64_t width = ceil_div(columns, ceil_div(columns, 2 * widest) * 2 * kUnit) * kUnit;
  const int64_t bands = ceil_div(columns, width);
  const double each = 0.005 * sizeof(T) * static_cast<double>(t.size * t.size * width);
  split_work(bands, lower_only ? each / 3 : each, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      // Long bands alternate with short ones.
      const int64_t band = !lower_only ? at : at % 2 == 0 ? at / 2 : bands - 1 - at / 2;
      const int64_t column = band * width;
      const int64_t top = lower_only ? column : 0;
      substitute(t.part(top, t.size - top), b.from(top, column), std::min(width, columns - column));
    }
  });
}

/// Toledo's recursion, on `count` columns from `first` on, to which all earlier ones are applied.
template <class T>
void lu_of_columns(MatrixRows<T> a, int64_t n, int32_t* pivots, int64_t first, int64_t count) {
  const MatrixRows<T> corner = a.from(first, first);
  if (count <= kWidestPanel<T>) {
    best_panel_kernels<T>().lu(corner, n - first, count, pivots + first);
    for (int64_t i = first; i < first + count; ++i) {
      pivots[i] += static_cast<int32_t>(first);
      if (pivots[i] == i) continue;
      std::swap_ranges(a[i], a[i] + first, a[pivots[i]]);
      std::swap_ranges(a[i] + first + count, a[i] + n, a[pivots[i]] + first + count);
    }
    return;
  }
  const int64_t left = first_half(count, kWidestPanel<T>);
  const int64_t right = count - left;
  lu_of_columns(a, n, pivots, first, left);
  solve_triangle<T>({.matrix = corner.matrix(), .size = left, .unit = true}, corner.from(0, left),
                    right);
  subtract_product<T>({corner.from(left, left), corner.from(left, 0).matrix(),
                       corner.from(0, left).matrix(), n - first - left, right, left});
  lu_of_columns(a, n, pivots, first + left, right);
}

/// Left-looking, in bands of columns: the narrower they are, the less is computed above the
/// diagonal for nothing.
template <class T>
bool cholesky_of_columns(MatrixRows<T> a, int64_t rows, int64_t columns) {
  if (columns <= kWidestPanel<T>) return best_panel_kernels<T>().cholesky(a, rows, columns);
  const int64_t width = columns > 768 ? 128 : columns > 256 ? 64 : columns > 32 ? 32 : 16;
  for (int64_t first = 0; first < columns; first += width) {
    const int64_t count = std::min(width, columns - first);
    const Matrix<T> done = a.from(first, 0).matrix();
    if (first > 0) {
      subtract_product<T>(
          {a.from(first, first), done, done.transposed(), rows - first, count, first, false, true});
    }
    if (!cholesky_of_columns(a.from(first, first), rows - first, count)) return false;
  }
  return true;
}

}  // namespace

template <class T>
void subtract_product(const Update<T>& u) {
  if constexpr (kHasVectors<T>) {
    if (u.rows * u.columns * u.depth > kTinyMatrix * kTinyMatrix) {
      return gemm<T>({.rows = u.rows,
                      .columns = u.columns,
                      .depth = u.depth,
                      .a = u.a,
                      .b = u.b,
                      .out = u.out.data,
                      .out_row_step = u.out.step,
                      .accumulate = true,
                      .subtract = true,
                      .conjugate_a = u.conjugate_a,
                      .conjugate_b = u.conjugate_b});
    }
  }
  for (int64_t i = 0; i < u.rows; ++i) {
    for (int64_t j = 0; j < u.columns; ++j) {
      T rest = u.out[i][j];
      for (int64_t k = 0; k < u.depth; ++k) {
        rest -= conjugated(*u.a.from(i, k).data, u.conjugate_a) *
                conjugated(*u.b.from(k, j).data, u.conjugate_b);
      }
      u.out[i][j] = rest;
    }
  }
}

template <class T>
void solve_triangle(const Triangle<T>& t, MatrixRows<T> b, int64_t columns) {
  solve_bands(t, b, columns, false);
}

template <class T>
void solve_triangle_for_lower(const Triangle<T>& t, MatrixRows<T> b) {
  solve_bands(t, b, t.size, true);
}

template <class T>
void eliminate_lu(MatrixRows<T> a, int64_t n, int32_t* pivots) {
  if constexpr (kHasVectors<T>) {
    if (n > kTinyMatrix) return lu_of_columns(a, n, pivots, 0, n);
  }
  with_known_size<T>(n, [&](auto size) { plain_lu(a, size, pivots); });
}

template <class T>
bool eliminate_cholesky(MatrixRows<T> a, int64_t n) {
  if constexpr (kHasVectors<T>) {
    if (n > kTinyMatrix) return cholesky_of_columns(a, n, n);
  }
  return with_known_size<T>(n, [&](auto size) { return plain_cholesky(a, size); });
}

// NOLINTBEGIN(bugprone-macro-parentheses): T names a type.
#define TAPEGRAD_ELIMINATION_FOR(T)                                          \
  template void subtract_product(const Update<T>&);                          \
  template void solve_triangle(const Triangle<T>&, MatrixRows<T>, int64_t);  \
  template void solve_triangle_for_lower(const Triangle<T>&, MatrixRows<T>); \
  template void eliminate_lu(MatrixRows<T>, int64_t, int32_t*);              \
  template bool eliminate_cholesky(MatrixRows<T>, int64_t)
// NOLINTEND(bugprone-macro-parentheses)

TAPEGRAD_ELIMINATION_FOR(float);
TAPEGRAD_ELIMINATION_FOR(double);
TAPEGRAD_ELIMINATION_FOR(long double);
TAPEGRAD_ELIMINATION_FOR(std::complex<float>);
TAPEGRAD_ELIMINATION_FOR(std::complex<double>);
TAPEGRAD_ELIMINATION_FOR(std::complex<long double>);

}  // namespace tapegrad::kernels
