// Internal interface, open to grad_ops/.
#pragma once

#include <cstdint>

// Note [Matrix products]
// Each element of a product is summed along the depth (the K dimension) in blocks of a fixed
// length, each block one chain of multiply-adds from zero. Its bits therefore do not depend on the
// tile it falls in, and the tiles may be cut to suit the thread count. Everything here is for float
// and double.
namespace tapegrad::kernels {

template <class T>
struct Matrix {
  const T* data;
  int64_t row_step;
  int64_t column_step;

  Matrix transposed() const { return {data, column_step, row_step}; }
  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

/// out [rows, columns] = a [rows, depth] times b [depth, columns]. The depth is not zero.
template <class T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<T> a;
  Matrix<T> b;
  T* out;
  int64_t out_row_step;
  /// Added to each row, unless null.
  const T* bias = nullptr;
  /// Adds to `out` instead of overwriting it. The bias is then null.
  bool accumulate = false;
  /// Unless null, these two replace a's strides: its element is
  /// `a.data[row_offset + depth_offset]`. That lets a convolution read its windows without im2col.
  const int64_t* row_offsets = nullptr;
  const int64_t* depth_offsets = nullptr;
};

/// Computes the product, on several threads if that pays.
template <class T>
void gemm(const Product<T>& product);

/// The rough time of a product, for `split_work`.
template <class T>
double gemm_nanoseconds(int64_t rows, int64_t columns, int64_t depth) {
  constexpr double kPerByte = 0.006;
  constexpr double kPadding = 4;
  return kPerByte * sizeof(T) * (static_cast<double>(rows) + kPadding) *
         (static_cast<double>(columns) + kPadding) * static_cast<double>(depth);
}

/// The parts of `gemm` that run on one thread with vector instructions.
template <class T>
struct GemmKernels {
  void (*by_panels)(const Product<T>& product);
  /// For a few rows or columns, when both operands are contiguous along the depth.
  void (*by_dots)(const Product<T>& product);
  /// Writes `from` [rows, columns] to rows that are `to_step` apart.
  void (*copy_matrix)(T* to, int64_t to_step, Matrix<T> from, int64_t rows, int64_t columns);

  static GemmKernels best();
};

}  // namespace tapegrad::kernels
