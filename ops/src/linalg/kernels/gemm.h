// Internal interface, open to grad_ops/.
#pragma once

#include <tapegrad/dtype.h>

#include <cassert>
#include <cstddef>
#include <cstdint>

// Note [Matrix products]
// Each element of a product is summed along the depth (the K dimension) in blocks of a fixed
// length, each block one chain of multiply-adds from zero. Its bits therefore do not depend on the
// tile it falls in, and the tiles may be cut to suit the thread count. Skinny and very deep
// products are summed in other orders, which the shape and strides of the whole product decide. So
// a caller that cuts a product up must cut it by shape, never by thread.
//
// 16-bit operands are widened while they are packed, or in registers, and are summed as Float32.
// A complex product is a real one of twice the depth and columns.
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

/// A matrix whose dtype is known only at run time. The steps count elements.
struct AnyMatrix {
  AnyMatrix() = default;
  AnyMatrix(const void* first, int64_t down, int64_t across, DType type)
      : data(static_cast<const std::byte*>(first)),
        row_step(down),
        column_step(across),
        dtype(type) {}
  template <class T>
  AnyMatrix(const T* first, int64_t down, int64_t across)
      : AnyMatrix(first, down, across, dtype_of<T>) {}
  template <class T>
  AnyMatrix(Matrix<T> m) : AnyMatrix(m.data, m.row_step, m.column_step) {}

  AnyMatrix transposed() const { return {data, column_step, row_step, dtype}; }
  AnyMatrix from(int64_t row, int64_t column) const {
    return {data + (row * row_step + column * column_step) * element_size(dtype), row_step,
            column_step, dtype};
  }
  template <class T>
  Matrix<T> as() const {
    assert(dtype == dtype_of<T>);
    return {reinterpret_cast<const T*>(data), row_step, column_step};
  }

  const std::byte* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;
  DType dtype = DType::Float32;
};

/// out [rows, columns] = a [rows, depth] times b [depth, columns]. The depth is not zero. T is
/// float, double or their std::complex. The operands hold T; for float, either may be 16-bit.
template <class T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  AnyMatrix a;
  AnyMatrix b;
  T* out;
  int64_t out_row_step;
  /// Added to each row, unless null.
  const T* bias = nullptr;
  /// Adds to `out` instead of overwriting it. The bias is then null.
  bool accumulate = false;
  /// With `accumulate`, subtracts from `out`.
  bool subtract = false;
  bool conjugate_a = false;
  bool conjugate_b = false;
};

/// Whether this CPU multiplies BFloat16 matrices two terms at a time: see gemm_pairs-inl.h.
inline bool multiplies_pairs() {
#ifdef __x86_64__
  // Only AMD's CPUs run the instruction as fast as one multiply-add.
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// Computes the product, on several threads if that pays.
template <class T>
void gemm(const Product<T>& product);
template <>
void gemm(const Product<std::complex<float>>& product);
template <>
void gemm(const Product<std::complex<double>>& product);

/// The same, but rounded once to the 16-bit `out`, which replaces the product's null one.
void gemm_rounded(const Product<float>& product, void* out, DType dtype);

/// Products of one shape whose operands lie at equal distances, counted in elements. Each result
/// follows the one before.
struct Series {
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
};

inline constexpr int64_t kSmallSide = 16;

/// Whether `gemm_small` takes a product with this many columns and this depth.
constexpr bool is_small(int64_t columns, int64_t depth) {
  return columns <= kSmallSide && depth <= kSmallSide;
}

/// Computes a series of small products on this thread. They do not accumulate, and hold a real T.
template <class T>
void gemm_small(const Product<T>& first, const Series& series);

/// The same for products of one row and one column, without a bias. The operands have one dtype,
/// and are contiguous along the depth.
template <class T>
void gemm_dots(const Product<T>& first, const Series& series);

/// The rough time of a product, for `split_work`.
template <class T>
double gemm_nanoseconds(int64_t rows, int64_t columns, int64_t depth) {
  constexpr double kPerByte = is_complex(dtype_of<T>) ? 0.012 : 0.006;
  constexpr double kPadding = 4;
  return kPerByte * sizeof(T) * (static_cast<double>(rows) + kPadding) *
         (static_cast<double>(columns) + kPadding) * static_cast<double>(depth);
}

/// The parts of `gemm` that run on one thread with vector instructions, for float and double.
template <class T>
struct GemmKernels {
  void (*by_panels)(const Product<T>& product);
  /// For a caller that packs b itself, a block at a time. `b.data` points to contiguous panels
  /// [depth, panel_columns] of T, the last padded with zeros, and the depth is at most
  /// `kDepthBlock`.
  void (*by_packed)(const Product<T>& product);
  /// Writes `from` [rows, columns] to rows that are `to_step` apart, widening 16-bit floats.
  void (*copy_matrix)(T* to, int64_t to_step, const AnyMatrix& from, int64_t rows, int64_t columns);
  int64_t panel_columns;
  /// As many columns of b as stay in the second-level cache, at a depth of `kDepthBlock`.
  int64_t block_columns;

  static GemmKernels best();
};

inline constexpr int64_t kDepthBlock = 256;

}  // namespace tapegrad::kernels
