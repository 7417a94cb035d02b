#include <algorithm>
#include <cmath>
#include <complex>
#include <tuple>

#include "ops/src/linalg/kernels/panels.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/linalg/kernels/panels_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/linalg/kernels/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// A copy of a few columns, each contiguous, with the parts of complex numbers apart. It is padded
/// with zeros, and rows that have had their turn no longer count, so loops need no masks or tails.
template <class T>
class ColumnPanel {
  using Part = PartOf<T>;
  using Lanes = Numbers<T>;
  static constexpr int64_t kStep = Lanes::kCount;
  static constexpr int kChains = 4 / Lanes::kParts;
  static constexpr int64_t kGroup = kChains * kStep;
  static constexpr int64_t kLine = kCacheLine / sizeof(Part);

 public:
  HWY_NOINLINE ColumnPanel(MatrixRows<T> a, int64_t rows, int64_t columns)
      : rows_(rows),
        columns_(columns),
        height_(ceil_div(rows, kGroup) * kGroup),
        // An odd number of lines, so that the columns fall in different sets of the cache.
        plane_((ceil_div(height_, kLine) | 1) * kLine),
        space_(columns * Lanes::kParts * plane_) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = height_ - kGroup; i < height_; i += kStep)
        Lanes().store(place(i, j), plane_);
    }
    if constexpr (Lanes::kParts == 1) {
      GemmKernels<T>::best().copy_matrix(place(0, 0), plane_, a.matrix().transposed(), columns,
                                         rows);
    } else {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) set(i, j, a[i][j]);
      }
    }
  }

  T get(int64_t row, int64_t column) const { return Lanes::get(place(row, column), plane_); }
  void set(int64_t row, int64_t column, T x) { Lanes::set(place(row, column), plane_, x); }

  /// Takes each earlier column, times its weight, from column j. Returns the largest size left.
  HWY_NOINLINE Part reduce(int64_t j, const T* weights) {
    const Full<Part> d;
    const int64_t plane = plane_;
    auto largest = hn::Zero(d);
    for (int64_t i = j / kGroup * kGroup; i < height_; i += kGroup) {
      Part* to = place(i, j);
      const Part* from = place(i, 0);
      Lanes sums[kChains];
      TAPEGRAD_UNROLL for (int v = 0; v < kChains; ++v) sums[v] =
          Lanes::load(to + v * kStep, plane);
      for (int64_t k = 0; k < j; ++k, from += Lanes::kParts * plane) {
        TAPEGRAD_UNROLL for (int v = 0; v < kChains; ++v) {
          sums[v].subtract(weights[k], Lanes::load(from + v * kStep, plane));
        }
      }
      auto size = hn::Zero(d);
      TAPEGRAD_UNROLL for (int v = 0; v < kChains; ++v) {
        sums[v].store(to + v * kStep, plane);
        size = hn::Max(size, sums[v].size());
      }
      largest = hn::Max(largest, size);
    }
    return hn::GetLane(hn::MaxOfLanes(d, largest));
  }

  /// The first row whose element in column j has this size, or j if that is zero or NaN.
  int64_t find(int64_t j, Part size) const {
    const Full<Part> d;
    for (int64_t i = j / kStep * kStep; size > 0 && i < rows_; i += kStep) {
      const auto same = hn::Eq(Lanes::load(place(i, j), plane_).size(), hn::Set(d, size));
      if (!hn::AllFalse(d, same)) return i + hn::FindFirstTrue(d, same);
    }
    return j;
  }

  /// Real numbers are truly divided, so that a row which equals the pivot's cancels exactly.
  HWY_NOINLINE void divide(int64_t j, T pivot) {
    const Lanes divisor = Lanes::repeated(pivot);
    const Lanes factor = Lanes::repeated(reciprocal_of(pivot));
    const int64_t plane = plane_;
    Part* const end = place(height_, j);
    for (Part* at = place(j / kStep * kStep, j); at != end; at += kStep) {
      const Lanes x = Lanes::load(at, plane);
      (Lanes::kParts == 1 ? x.over(divisor.parts[0]) : x * factor).store(at, plane);
    }
  }

  /// Copies back the rows that had no turn.
  HWY_NOINLINE void store_rest(MatrixRows<T> a) const {
    if (rows_ == columns_) return;
    if constexpr (Lanes::kParts == 1) {
      GemmKernels<T>::best().copy_matrix(a[columns_], a.step,
                                         Matrix<T>{place(columns_, 0), 1, plane_}, rows_ - columns_,
                                         columns_);
    } else {
      for (int64_t i = columns_; i < rows_; ++i) {
        for (int64_t j = 0; j < columns_; ++j) a[i][j] = get(i, j);
      }
    }
  }

 private:
  Part* place(int64_t row, int64_t column) const {
    return space_.data() + column * Lanes::kParts * plane_ + row;
  }

  int64_t rows_;
  int64_t columns_;
  int64_t height_;
  int64_t plane_;
  Scratch<Part> space_;
};

/// Crout's order: each step finishes a column of L and a row of U, and writes nothing else.
template <class T>
void lu_of_panel(MatrixRows<T> a, int64_t rows, int64_t columns, int32_t* pivots) {
  using Lanes = Numbers<T>;
  constexpr int64_t kWidth = kWidestPanel<T>;
  ColumnPanel<T> panel(a, rows, columns);
  alignas(kCacheLine) PartOf<T> upper[kWidth][Lanes::kParts * kWidth] = {};
  T weights[kWidth];
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < j; ++k) weights[k] = Lanes::get(upper[k] + j, kWidth);
    const int64_t best = panel.find(j, panel.reduce(j, weights));
    pivots[j] = static_cast<int32_t>(best);
    T* const row = a[j];
    // The pivot's row moves out, and zeros take the place of row j, so that it never wins again.
    for (int64_t c = 0; c < columns; ++c) {
      const T x = panel.get(best, c);
      panel.set(best, c, panel.get(j, c));
      panel.set(j, c, T{0});
      row[c] = x;
      Lanes::set(upper[j] + c, kWidth, x);
    }
    for (int64_t c = j / Lanes::kCount * Lanes::kCount; c < columns; c += Lanes::kCount) {
      Lanes sum = Lanes::load(upper[j] + c, kWidth);
      for (int64_t k = 0; k < j; ++k) sum.subtract(row[k], Lanes::load(upper[k] + c, kWidth));
      sum.store(upper[j] + c, kWidth);
    }
    if (row[j] != T{0}) panel.divide(j, row[j]);
    for (int64_t c = j + 1; c < columns; ++c) row[c] = Lanes::get(upper[j] + c, kWidth);
  }
  panel.store_rest(a);
}

template <class T>
bool cholesky_of_panel(MatrixRows<T> a, int64_t rows, int64_t columns) {
  ColumnPanel<T> panel(a, rows, columns);
  T weights[kWidestPanel<T>];
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < j; ++k) {
      a[j][k] = panel.get(j, k);
      weights[k] = conjugated(a[j][k]);
    }
    panel.reduce(j, weights);
    const PartOf<T> square = std::real(panel.get(j, j));
    if (!(square > 0)) return false;
    a[j][j] = std::sqrt(square);
    panel.divide(j, a[j][j]);
  }
  panel.store_rest(a);
  return true;
}

/// Forward substitution on a strip of columns at a time, four rows of which stay in registers.
template <class T>
void substitute_strips(const Triangle<T>& t, MatrixRows<T> b, int64_t columns) {
  using Lanes = Numbers<T>;
  constexpr int kRows = 4;
  constexpr int kChains = 2 / Lanes::kParts;
  constexpr int64_t kStrip = kChains * Lanes::kCount;
  const int64_t n = t.size;
  const int64_t across = t.matrix.column_step;
  T factors[kLargestLeafTriangle];
  invert_diagonal(factors, t);
  // The conjugate of a system has the conjugate solution, so the triangle is used as it is.
  const auto solve_strip = [&](MatrixRows<T> strip) HWY_ATTR {
    Lanes solved[kLargestLeafTriangle][kChains];
    for (int64_t top = 0; top < n; top += kRows) {
      Lanes sums[kRows][kChains];
      const T* row[kRows];
      TAPEGRAD_UNROLL for (int r = 0; r < kRows; ++r) {
        const int64_t i = std::min(top + r, n - 1);
        row[r] = t.matrix.from(i, 0).data;
        TAPEGRAD_UNROLL for (int v = 0; v < kChains; ++v) {
          sums[r][v] = Lanes::load_interleaved(strip[i] + v * Lanes::kCount, t.conjugated);
        }
      }
      for (int64_t k = 0; k < top; ++k) {
        TAPEGRAD_UNROLL for (int r = 0; r < kRows; ++r) {
          TAPEGRAD_UNROLL for (int v = 0; v < kChains; ++v) {
            sums[r][v].subtract(row[r][k * across], solved[k][v]);
          }
        }
      }
      TAPEGRAD_UNROLL for (int r = 0; r < kRows; ++r) {
        if (top + r >= n) break;
        TAPEGRAD_UNROLL for (int v = 0; v < kChains; ++v) {
          TAPEGRAD_UNROLL for (int k = 0; k < r; ++k) {
            sums[r][v].subtract(row[r][(top + k) * across], sums[k][v]);
          }
          sums[r][v] = sums[r][v] * Lanes::repeated(factors[top + r]);
          solved[top + r][v] = sums[r][v];
          sums[r][v].store_interleaved(strip[top + r] + v * Lanes::kCount, t.conjugated);
        }
      }
    }
  };
  alignas(kCacheLine) PartOf<T> space[kLargestLeafTriangle * kStrip * Lanes::kParts];
  const MatrixRows<T> padded{reinterpret_cast<T*>(space), kStrip};
  for (int64_t column = 0; column < columns; column += kStrip) {
    const int64_t left = columns - column;
    if (left < kStrip) {
      std::fill_n(space, n * kStrip * Lanes::kParts, 0);
      copy_narrow(padded, b.from(0, column), n, left);
    }
    solve_strip(left < kStrip ? padded : b.from(0, column));
    if (left < kStrip) copy_narrow(b.from(0, column), padded, n, left);
  }
}

template <class... T>
constexpr std::tuple<PanelKernels<T>...> kPanelKernelsOf{
    {lu_of_panel<T>, cholesky_of_panel<T>, substitute_strips<T>}...};

const auto* list_panel_kernels() {
  return &kPanelKernelsOf<float, double, std::complex<float>, std::complex<double>>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_panel_kernels);

template <class T>
PanelKernels<T> best_panel_kernels() {
  return std::get<PanelKernels<T>>(*TAPEGRAD_DISPATCH(list_panel_kernels)());
}

template PanelKernels<float> best_panel_kernels();
template PanelKernels<double> best_panel_kernels();
template PanelKernels<std::complex<float>> best_panel_kernels();
template PanelKernels<std::complex<double>> best_panel_kernels();

}  // namespace tapegrad::kernels
#endif
