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

/// `x / divisor`, which is exactly one if they are equal.
template <class T>
T quotient_of(T x, T divisor) {
  if constexpr (std::is_floating_point_v<T>) {
    return x / divisor;
  } else {
    return x == divisor && std::isfinite(x.real()) ? T{1} : x * reciprocal_of(divisor);
  }
}

template <class T>
void substitute_plainly(const Triangle<T>& t, MatrixRows<T> b, int64_t columns) {
  const int64_t n = t.size;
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

/// The same for a single column, which would leave vectors empty. Four rows go at a time, since
/// each is one chain of subtractions.
template <class T>
[[gnu::noinline]] void substitute_column(const Triangle<T>& t, MatrixRows<T> b) {
  constexpr int kRows = 4;
  const int64_t n = t.size, across = t.matrix.column_step;
  const auto less_product = [](T rest, T weight, T x) -> T {
    if constexpr (std::is_floating_point_v<T>) {
      return rest - weight * x;
    } else {
      return rest - (weight.real() * x + weight.imag() * T(-x.imag(), x.real()));
    }
  };
  // The conjugate of a system has the conjugate solution, so the triangle is used as it is.
  T solved[kLargestLeafTriangle];
  for (int64_t top = 0; top < n; top += kRows) {
    T rest[kRows];
    const T* row[kRows];
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const int64_t i = std::min(top + r, n - 1);
      row[r] = t.matrix.from(i, 0).data;
      rest[r] = conjugated(*b[i], t.conjugated);
    }
    const auto subtract_column = [&](int first_row, int64_t k, T x) {
#pragma GCC unroll 4
      for (int r = first_row; r < kRows; ++r)
        rest[r] = less_product(rest[r], row[r][k * across], x);
    };
    for (int64_t k = 0; k < top; ++k) subtract_column(0, k, solved[k]);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const int64_t i = top + r;
      solved[i] = t.unit ? rest[r] : quotient_of(rest[r], row[r][i * across]);
      *b[i] = conjugated(solved[i], t.conjugated);
      if (i + 1 == n) return;
      subtract_column(r + 1, i, solved[i]);
    }
  }
}

template <class T>
void plain_lu(MatrixRows<T> a, int64_t n, int32_t* pivots) {
  for (int64_t j = 0; j < n; ++j) {
    int64_t best = j;
    PartOf<T> largest = -1;
    for (int64_t i = j; i < n; ++i) {
      PartOf<T> size = std::abs(std::real(a[i][j]));
      if constexpr (!std::is_floating_point_v<T>) size += std::abs(a[i][j].imag());
      if (size > largest) best = i;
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

template <class T>
bool plain_cholesky(MatrixRows<T> a, int64_t n) {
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
[[gnu::noinline]] void substitute(const Triangle<T>& t, MatrixRows<T> b, int64_t columns) {
  const int64_t n = t.size;
  const int64_t leaf = columns == 1 ? kLargestLeafTriangle / 2 : kLargestLeafTriangle;
  if (n > leaf) {
    // For one column, a row is quickest as one dot product, until there is enough for threads.
    const bool by_rows = columns == 1 && t.matrix.column_step == 1 && n <= 16 * leaf;
    const int64_t all_but_a_leaf = (n - 1) / leaf * leaf;
    const int64_t top = !by_rows  ? first_half(n, kLargestLeafTriangle / 4)
                        : t.upper ? n - all_but_a_leaf
                                  : all_but_a_leaf;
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
    if (columns == 1 && n > 4) return substitute_column(lower, b);
    if (n * columns > 2 * kTinyMatrix) return best_panel_kernels<T>().substitute(lower, b, columns);
  }
  substitute_plainly(lower, b, columns);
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
  split_work<RangeBody>(bands, lower_only ? each / 3 : each, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      // Long bands alternate with short ones.
      const int64_t band = !lower_only ? at : at % 2 == 0 ? at / 2 : bands - 1 - at / 2;
      const int64_t column = band * width;
      const int64_t top = lower_only ? column : 0;
      substitute(t.part(top, t.size - top), b.from(top, column), std::min(width, columns - column));
    }
  });
}

/// Consecutive columns, or steps of an elimination.
struct ColumnBand {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
};

int64_t band_width(int64_t n) { return n <= 128 ? n : n <= 320 ? 32 : n <= 1024 ? 64 : 128; }

/// Right-looking, with a look ahead: while `apply(done, band)` brings the other bands up to date,
/// one thread goes on to `factor` the next. Stops if that returns false.
bool sweep_bands(int64_t n, double nanoseconds_per_term, FunctionRef<bool(ColumnBand)> factor,
                 FunctionRef<void(ColumnBand, ColumnBand)> apply) {
  const int64_t width = band_width(n);
  bool succeeds = factor({0, width});
  for (int64_t next = width; succeeds && next < n; next += width) {
    const double each = nanoseconds_per_term * static_cast<double>((n - next) * width * width);
    split_work<RangeBody>(ceil_div(n - next, width), each, [&](int64_t first, int64_t last) {
      for (int64_t column = next + first * width; column < next + last * width; column += width) {
        const ColumnBand band{column, std::min(width, n - column)};
        apply({next - width, width}, band);
        if (column == next) succeeds = factor(band);
      }
    });
  }
  return succeeds;
}

template <class T>
[[gnu::noinline]] void apply_swaps(MatrixRows<T> a, const int32_t* pivots, ColumnBand steps,
                                   ColumnBand to) {
  for (int64_t i = steps.first; i < steps.end(); ++i) {
    if (pivots[i] != i) std::swap_ranges(a[i] + to.first, a[i] + to.end(), a[pivots[i]] + to.first);
  }
}

template <class T>
void apply_lu(MatrixRows<T> a, int64_t n, const int32_t* pivots, ColumnBand done, ColumnBand to) {
  apply_swaps(a, pivots, done, to);
  const MatrixRows<T> upper = a.from(done.first, to.first);
  substitute<T>(
      {.matrix = a.from(done.first, done.first).matrix(), .size = done.count, .unit = true}, upper,
      to.count);
  subtract_product<T>({a.from(done.end(), to.first), a.from(done.end(), done.first).matrix(),
                       upper.matrix(), n - done.end(), to.count, done.count});
}

template <class T>
[[gnu::noinline]] void lu_of_band(MatrixRows<T> a, int64_t n, int32_t* pivots, ColumnBand band) {
  if (band.count <= kWidestPanel<T>) {
    best_panel_kernels<T>().lu(a.from(band.first, band.first), n - band.first, band.count,
                               pivots + band.first);
    for (int64_t i = band.first; i < band.end(); ++i) pivots[i] += static_cast<int32_t>(band.first);
    return;
  }
  const ColumnBand left{band.first, first_half(band.count, kWidestPanel<T>)};
  const ColumnBand right{left.end(), band.count - left.count};
  lu_of_band(a, n, pivots, left);
  apply_lu(a, n, pivots, left, right);
  lu_of_band(a, n, pivots, right);
  apply_swaps(a, pivots, right, left);
}

template <class T>
void banded_lu(MatrixRows<T> a, int64_t n, int32_t* pivots) {
  const auto factor = [=](ColumnBand band) {
    lu_of_band(a, n, pivots, band);
    return true;
  };
  sweep_bands(n, 0.006 * sizeof(T), factor,
              [=](ColumnBand done, ColumnBand to) { apply_lu(a, n, pivots, done, to); });
  // Each band has yet to get the swaps of those after it.
  const int64_t width = band_width(n);
  const double each = 0.03 * sizeof(T) * static_cast<double>(n * width);
  split_work<RangeBody>((n - 1) / width, each, [=](int64_t first, int64_t last) {
    for (int64_t end = (first + 1) * width; end <= last * width; end += width) {
      apply_swaps(a, pivots, {end, n - end}, {end - width, width});
    }
  });
}

template <class T>
void apply_cholesky(MatrixRows<T> a, int64_t n, ColumnBand done, ColumnBand to) {
  const Matrix<T> factor = a.from(to.first, done.first).matrix();
  subtract_product<T>({a.from(to.first, to.first), factor, factor.transposed(), n - to.first,
                       to.count, done.count, false, true});
}

template <class T>
[[gnu::noinline]] bool cholesky_of_band(MatrixRows<T> a, int64_t n, ColumnBand band) {
  if (band.count <= kWidestPanel<T>) {
    return best_panel_kernels<T>().cholesky(a.from(band.first, band.first), n - band.first,
                                            band.count);
  }
  const ColumnBand left{band.first, first_half(band.count, kWidestPanel<T>)};
  const ColumnBand right{left.end(), band.count - left.count};
  if (!cholesky_of_band(a, n, left)) return false;
  apply_cholesky(a, n, left, right);
  return cholesky_of_band(a, n, right);
}

template <class T>
bool banded_cholesky(MatrixRows<T> a, int64_t n) {
  return sweep_bands(
      n, 0.003 * sizeof(T), [=](ColumnBand band) { return cholesky_of_band(a, n, band); },
      [=](ColumnBand done, ColumnBand to) { apply_cholesky(a, n, done, to); });
}

}  // namespace

template <class T>
[[gnu::noinline]] void subtract_product(const Update<T>& u) {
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
    if (n > kTinyMatrix) return banded_lu(a, n, pivots);
  }
  plain_lu(a, n, pivots);
}

template <class T>
bool eliminate_cholesky(MatrixRows<T> a, int64_t n) {
  if constexpr (kHasVectors<T>) {
    if (n > kTinyMatrix) return banded_cholesky(a, n);
  }
  return plain_cholesky(a, n);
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
