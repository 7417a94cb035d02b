#pragma once

#include <cstdint>

#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/threads/parallel.h"

// What the sources behind `gemm` share: see Note [Matrix products].
namespace tapegrad::kernels {

/// The rows of a that the micro-kernel multiplies at once.
inline constexpr int64_t kStripRows = 6;

/// No vector has more lanes, so the dot kernel needs this depth.
inline constexpr int64_t kLeastDotDepth = 16;
inline constexpr int64_t kMostStreamedRows = 8;

/// The kernels for shapes in which packing would cost as much as multiplying. Each runs on one
/// thread.
template <class T>
struct SkinnyKernels {
  /// For a few rows or columns, when the other operand is contiguous along the depth.
  void (*by_dots)(const Product<T>& product);
  /// For one row and one column.
  void (*one_dot)(const Product<T>& product);
  /// For up to `kMostStreamedRows` rows, when b's rows are contiguous.
  void (*by_rows)(const Product<T>& product);
  /// For a depth of 1, which is all stores: it writes `out` in order. The operands hold T, b is
  /// contiguous, and nothing is added.
  void (*by_outer_rows)(const Product<T>& product);
  /// For products that are `is_small` and whose operands hold T.
  void (*small)(const Product<T>& product, const Series& series);
  /// See `gemm_dots`.
  void (*dots)(const Product<T>& product, const Series& series);

  static SkinnyKernels best();
};

/// Whether `by_panels` multiplies these operands two terms at a time: see gemm_pairs-inl.h.
template <class T>
bool suits_pairs(const Product<T>& p) {
  const auto suits = [](const AnyMatrix& m) {
    return m.dtype == DType::BFloat16 && (m.row_step == 1 || m.column_step == 1);
  };
  return suits(p.a) && suits(p.b) && multiplies_pairs();
}

/// Where sums go, and what they are added to first, if anything.
template <class T>
struct Destination {
  T* out;
  int64_t out_step;
  const T* addend;
  int64_t addend_step;
  /// -1 to subtract the sums from the addend.
  T sign = 1;

  Destination from(int64_t row, int64_t column) const {
    return {out + row * out_step + column, out_step,
            addend == nullptr ? nullptr : addend + row * addend_step + column, addend_step, sign};
  }
  void store(int64_t row, int64_t column, T sum) const {
    if (addend != nullptr) sum = addend[row * addend_step + column] + (sign == T{1} ? sum : -sum);
    out[row * out_step + column] = sum;
  }
};

template <class T>
Destination<T> destination_of(const Product<T>& p, int64_t depth_done) {
  if (depth_done == 0 && !p.accumulate) return {p.out, p.out_row_step, p.bias, 0};
  return {p.out, p.out_row_step, p.out, p.out_row_step, p.subtract ? T{-1} : T{1}};
}

/// A rectangle of a product's result.
struct ProductTile {
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

template <class T>
Product<T> part_of(Product<T> p, const ProductTile& tile) {
  p.rows = tile.rows;
  p.columns = tile.columns;
  p.a = p.a.from(tile.row, 0);
  p.b = p.b.from(0, tile.column);
  if (p.out != nullptr) p.out += tile.row * p.out_row_step + tile.column;
  if (p.bias != nullptr) p.bias += tile.column;
  return p;
}

/// The size of equal parts of `size`, each a multiple of `unit` and not much above `most`.
inline int64_t even_part(int64_t size, int64_t most, int64_t unit) {
  if (size <= most) return size;
  return ceil_div(size, ceil_div(size, most) * unit) * unit;
}

/// Calls `body(tile)` for tiles that cover the product, on several threads if that pays.
void for_each_tile(int64_t rows, int64_t columns, double nanoseconds,
                   FunctionRef<void(const ProductTile&)> body);

template <class T>
void for_each_tile(const Product<T>& p, FunctionRef<void(const ProductTile&)> body) {
  for_each_tile(p.rows, p.columns, gemm_nanoseconds<T>(p.rows, p.columns, p.depth), body);
}

}  // namespace tapegrad::kernels
