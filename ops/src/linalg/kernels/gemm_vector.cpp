// The single-threaded vector kernels behind gemm: see Note [Matrix products].
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/linalg/kernels/gemm_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"
#include "ops/src/linalg/kernels/copy_matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

// A strip of a, kStripRows by kDepthBlock, stays in the first-level cache while the panels of a
// block of b stream past it from the second.
constexpr int64_t kDepthBlock = 256;
constexpr int64_t kBlockBytes = 256 * 1024;
constexpr int64_t kStripRows = 6;
constexpr int64_t kPackedRows = 8 * kStripRows;
constexpr int64_t kCachedBytes = 32 * 1024;

template <class T>
constexpr int64_t kPanelColumns = 2 * kLanes<T>;

/// Up to kStripRows rows of a, over one block of the depth.
template <class T>
struct Strip {
  const T* row[kStripRows];
  int64_t rows;
  int64_t depth;
  int64_t step;
  const int64_t* offsets;
};

/// Where sums go, and what they are added to first, if anything.
template <class T>
struct Destination {
  T* out;
  int64_t out_step;
  const T* addend;
  int64_t addend_step;

  Destination from(int64_t row, int64_t column) const {
    return {out + row * out_step + column, out_step,
            addend == nullptr ? nullptr : addend + row * addend_step + column, addend_step};
  }
};

template <class T>
Destination<T> destination_of(const Product<T>& p, int64_t depth_done) {
  if (depth_done > 0 || p.accumulate) return {p.out, p.out_row_step, p.out, p.out_row_step};
  return {p.out, p.out_row_step, p.bias, 0};
}

template <class T>
HWY_NOINLINE void store_partial_tile(const T* sums, int64_t sums_step, int64_t rows,
                                     int64_t columns, const Destination<T>& to) {
  for (int64_t row = 0; row < rows; ++row) {
    const Destination<T> line = to.from(row, 0);
    const T* from = sums + row * sums_step;
    for_lanes<T>(columns, [&](auto d, int64_t i) HWY_ATTR {
      const auto sum = hn::LoadU(d, from + i);
      hn::StoreU(line.addend ? hn::Add(sum, hn::LoadU(d, line.addend + i)) : sum, d, line.out + i);
    });
  }
}

/// The micro-kernel: a strip times a panel of b, summed in registers.
template <int Rows, int Vectors, bool Indirect, class T>
HWY_NOINLINE void multiply_tile(const Strip<T>& a, const T* b, int64_t b_step, int64_t columns,
                                const Destination<T>& destination) {
  const Full<T> d;
  constexpr int64_t kWidth = Vectors * kLanes<T>;
  hn::Vec<Full<T>> sums[Rows][Vectors];
  const T* row[Rows];
  TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
    row[r] = a.row[r];
    TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
    if (r < a.rows) {
      __builtin_prefetch(destination.out + r * destination.out_step);
      __builtin_prefetch(destination.out + r * destination.out_step + columns - 1);
    }
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < a.depth; ++k) {
    const int64_t at = Indirect ? a.offsets[k] : k * a.step;
    hn::Vec<Full<T>> right[Vectors];
    TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
      right[v] = hn::LoadU(d, b + k * b_step + v * kLanes<T>);
    }
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      const auto left = hn::Set(d, row[r][at]);
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
  }
  T partial_tile[Rows * kWidth];
  const int64_t rows = a.rows;
  const Destination<T> to =
      columns == kWidth ? destination : Destination<T>{partial_tile, kWidth, nullptr, 0};
  TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
    if (r >= rows) break;
    TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Destination<T> place = to.from(r, v * kLanes<T>);
      const auto sum = to.addend ? hn::Add(sums[r][v], hn::LoadU(d, place.addend)) : sums[r][v];
      hn::StoreU(sum, d, place.out);
    }
  }
  if (columns != kWidth) store_partial_tile(partial_tile, kWidth, rows, columns, destination);
}

template <bool Indirect, class T>
void multiply_panel(const Strip<T>& a, const T* b, int64_t b_step, int64_t columns,
                    const Destination<T>& to) {
  if (columns > kLanes<T>) {
    if (a.rows > 4) return multiply_tile<kStripRows, 2, Indirect>(a, b, b_step, columns, to);
    return multiply_tile<4, 2, Indirect>(a, b, b_step, columns, to);
  }
  multiply_tile<kStripRows, 1, Indirect>(a, b, b_step, columns, to);
}

/// A block of b as panels. The first `unpacked_columns` columns are read straight from the source.
template <class T>
struct Block {
  Matrix<T> source;
  int64_t depth;
  int64_t columns;
  int64_t unpacked_columns;
  T* packed;

  T* panel(int64_t column) const { return packed + (column - unpacked_columns) * depth; }
};

template <class T>
void pack(const Block<T>& b) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  int64_t column = b.unpacked_columns;
  if (b.source.column_step == 1) {
    // Several rows at a time keep both the reads and the writes sequential.
    const int64_t whole = b.columns / kWidth * kWidth;
    for (int64_t first = 0; first < b.depth && column < whole; first += 8) {
      for (int64_t at = column; at < whole; at += kWidth) {
        for (int64_t k = first; k < std::min(first + 8, b.depth); ++k) {
          copy_lanes(b.panel(at) + k * kWidth, b.source.from(k, at).data, kWidth);
        }
      }
    }
    column = whole;
  }
  for (; column < b.columns; column += kWidth) {
    const int64_t count = std::min(kWidth, b.columns - column);
    if (count < kWidth) std::fill_n(b.panel(column), b.depth * kWidth, T{0});
    copy_matrix(b.panel(column), kWidth, b.source.from(0, column), b.depth, count);
  }
}

template <class T>
void multiply_strip(const Strip<T>& a, int64_t to_next_strip, const Block<T>& b,
                    const Destination<T>& to) {
  for (int64_t column = 0; column < b.columns; column += kPanelColumns<T>) {
    // Each panel prefetches a part of the next strip. A distance of 0 turns that off.
    for (int64_t r = 0; to_next_strip != 0 && column < a.depth && r < kStripRows; ++r) {
      __builtin_prefetch(a.row[r] + to_next_strip + column);
    }
    const bool packed = column >= b.unpacked_columns;
    const T* panel = packed ? b.panel(column) : b.source.data + column;
    const int64_t step = packed ? kPanelColumns<T> : b.source.row_step;
    const int64_t count = std::min(kPanelColumns<T>, b.columns - column);
    if (a.offsets != nullptr) {
      multiply_panel<true>(a, panel, step, count, to.from(0, column));
    } else {
      multiply_panel<false>(a, panel, step, count, to.from(0, column));
    }
  }
}

/// Packs the full strips among `rows` rows of a transposed a, whose elements would each occupy a
/// cache line.
template <class T>
void pack_strips(T* to, Matrix<T> a, int64_t rows, int64_t depth) {
  constexpr int64_t kAhead = 8;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t row = 0; row + kStripRows <= rows; row += kStripRows) {
      if (k + kAhead < depth) __builtin_prefetch(a.from(row, k + kAhead).data);
      std::memcpy(to + row * depth + k * kStripRows, a.from(row, k).data, kStripRows * sizeof(T));
    }
  }
}

template <class T>
void multiply_block(const Product<T>& p, int64_t k, const Block<T>& b, const Destination<T>& to,
                    T* strips) {
  const int64_t* offsets = p.row_offsets != nullptr ? p.depth_offsets + k : nullptr;
  for (int64_t row = 0, rows = 0; row < p.rows; row += rows) {
    if (strips != nullptr && row % kPackedRows == 0) {
      pack_strips(strips, p.a.from(row, k), std::min(kPackedRows, p.rows - row), b.depth);
    }
    // Seven or eight last rows go as two strips of four, the shortest that keeps the FMA units
    // busy.
    const int64_t left = p.rows - row;
    rows = strips == nullptr && (left == 7 || left == 8) ? 4 : std::min(kStripRows, left);
    const Matrix<T> a = strips != nullptr && rows == kStripRows
                            ? Matrix<T>{strips + row % kPackedRows * b.depth, 1, kStripRows}
                            : p.a.from(row, k);
    Strip<T> strip{{}, rows, b.depth, a.column_step, offsets};
    for (int64_t r = 0; r < kStripRows; ++r) {
      const int64_t at = std::min(r, rows - 1);
      strip.row[r] = offsets ? p.a.data + p.row_offsets[row + at] : a.from(at, 0).data;
    }
    const bool prefetches = !offsets && a.column_step == 1 && row + 2 * kStripRows <= p.rows;
    multiply_strip(strip, prefetches ? kStripRows * a.row_step : 0, b, to.from(row, 0));
  }
}

/// One row of a: b is read once, in order, and the partial sums stay in the cache.
template <class T>
void multiply_row(const Product<T>& p) {
  constexpr int64_t kChunk = 1024;
  T sums[kChunk];
  for (int64_t column = 0; column < p.columns; column += kChunk) {
    const int64_t count = std::min(kChunk, p.columns - column);
    for (int64_t first = 0; first < p.depth; first += kDepthBlock) {
      std::fill_n(sums, count, T{0});
      const auto add_rows = [&]<int Count>(int64_t k) HWY_ATTR {
        const Matrix<T> b = p.b.from(k, column);
        T left[Count];
        for (int r = 0; r < Count; ++r) left[r] = *p.a.from(0, k + r).data;
        for_lanes<T>(count, [&](auto d, int64_t i) HWY_ATTR {
          auto sum = hn::LoadU(d, sums + i);
          TAPEGRAD_UNROLL for (int r = 0; r < Count; ++r) {
            sum = hn::MulAdd(hn::Set(d, left[r]), hn::LoadU(d, b.data + r * b.row_step + i), sum);
          }
          hn::StoreU(sum, d, sums + i);
        });
      };
      const int64_t last = std::min(first + kDepthBlock, p.depth);
      int64_t k = first;
      for (; k + 4 <= last; k += 4) add_rows.template operator()<4>(k);
      for (; k < last; ++k) add_rows.template operator()<1>(k);
      store_partial_tile(sums, 0, 1, count, destination_of(p, first).from(0, column));
    }
  }
}

template <class T>
void by_panels(const Product<T>& p) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  constexpr int64_t kBytes = sizeof(T);
  if (p.rows == 1 && p.b.column_step == 1 && p.columns >= kWidth && p.row_offsets == nullptr) {
    return multiply_row(p);
  }
  const int64_t depth = std::min(p.depth, kDepthBlock);
  // Blocks of equal width, so that a is not packed again for a narrow last block.
  const int64_t blocks = std::max<int64_t>(ceil_div(p.columns * depth * kBytes, kBlockBytes), 1);
  const int64_t block_columns = ceil_div(p.columns, blocks * kWidth) * kWidth;
  const auto is_cached = [&](int64_t step) {
    return std::abs(step) * depth * kBytes <= kCachedBytes;
  };
  const bool b_stays_unpacked =
      p.b.column_step == 1 && (p.rows <= kStripRows || is_cached(p.b.row_step));
  const bool packs_a = p.row_offsets == nullptr && p.a.row_step == 1 && !is_cached(p.a.column_step);

  const int64_t b_size = depth * (b_stays_unpacked ? kWidth : block_columns);
  const int64_t size = b_size + (packs_a ? kPackedRows * depth : 0);
  alignas(kCacheLine) T local[4096];
  std::optional<Scratch<T>> pooled;
  T* space = size <= std::ssize(local) ? local : pooled.emplace(size).data();

  for (int64_t column = 0; column < p.columns; column += block_columns) {
    const int64_t columns = std::min(block_columns, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += kDepthBlock) {
      const Block<T> b{p.b.from(k, column), std::min(kDepthBlock, p.depth - k), columns,
                       b_stays_unpacked ? columns / kWidth * kWidth : 0, space};
      pack(b);
      multiply_block(p, k, b, destination_of(p, k).from(0, column),
                     packs_a ? space + b_size : nullptr);
    }
  }
}

template <class T>
void by_dots(const Product<T>& p) {
  // The longer side is the outer loop, so that it is read once.
  const bool by_row = p.rows > p.columns;
  for (int64_t outer = 0; outer < (by_row ? p.rows : p.columns); ++outer) {
    for (int64_t inner = 0; inner < (by_row ? p.columns : p.rows); ++inner) {
      const int64_t row = by_row ? outer : inner;
      const int64_t column = by_row ? inner : outer;
      const T sum = dot_row(p.a.from(row, 0).data, p.b.from(0, column).data, p.depth);
      const Destination<T> to = destination_of(p, 0).from(row, column);
      *to.out = to.addend != nullptr ? sum + *to.addend : sum;
    }
  }
}

void list_gemm_kernels(GemmKernels<float>* narrow, GemmKernels<double>* wide) {
  if (narrow != nullptr) *narrow = {by_panels<float>, by_dots<float>, copy_matrix<float>};
  if (wide != nullptr) *wide = {by_panels<double>, by_dots<double>, copy_matrix<double>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_gemm_kernels);
TAPEGRAD_DEFINE_BEST(GemmKernels, list_gemm_kernels);

}  // namespace tapegrad::kernels
#endif
