#pragma once

#include <cstdint>

#include "ops/src/linalg/kernels/elimination.h"

// The single-threaded vector kernels behind elimination.h, for float, double and their complex.
namespace tapegrad::kernels {

template <class T>
inline constexpr int64_t kWidestPanel = sizeof(T) == sizeof(float) ? 32 : 16;
inline constexpr int64_t kLargestLeafTriangle = 64;

template <class T>
struct PanelKernels {
  /// `eliminate_lu` of the first columns of a matrix. It swaps rows within those columns only.
  void (*lu)(MatrixRows<T> a, int64_t rows, int64_t columns, int32_t* pivots);
  /// `eliminate_cholesky` of the first columns of a matrix.
  bool (*cholesky)(MatrixRows<T> a, int64_t rows, int64_t columns);
  /// `solve_triangle` for a small lower triangle. Steps may be negative.
  void (*substitute)(const Triangle<T>& t, MatrixRows<T> b, int64_t columns);
};

// The scalar steps of those kernels, which need compiling for one instruction set only.

template <class T>
[[gnu::noinline]] void copy_narrow(MatrixRows<T> to, MatrixRows<T> from, int64_t rows,
                                   int64_t columns) {
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[i][j] = from[i][j];
  }
}

template <class T>
[[gnu::noinline]] void invert_diagonal(T* to, const Triangle<T>& t) {
  for (int64_t i = 0; i < t.size; ++i)
    to[i] = t.unit ? 1 : reciprocal_of(*t.matrix.from(i, i).data);
}

template <class T>
PanelKernels<T> best_panel_kernels();

}  // namespace tapegrad::kernels
