// Cuts a product into blocks and packs them, on one thread: see Note [Matrix products].
#include <algorithm>
#include <cstdlib>
#include <optional>

#include "ops/src/linalg/kernels/gemm_parts.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/linalg/kernels/gemm_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/linalg/kernels/gemm_pairs-inl.h"
#include "ops/src/linalg/kernels/gemm_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kCachedBytes = 32 * 1024;

template <class T>
void copy_any_matrix(T* to, int64_t to_step, const AnyMatrix& from, int64_t rows, int64_t columns) {
  visit_stored<T>(from, [&](auto m) HWY_ATTR { copy_matrix(to, to_step, m, rows, columns); });
}

template <class T, class Stored>
HWY_NOINLINE void pack_panels(T* to, const PanelBlock<T>& b, Matrix<Stored> source) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  constexpr int64_t kRun = 8;
  const Full<T> d;
  const int64_t whole = b.columns / kWidth * kWidth;
  int64_t column = b.unpacked_columns;
  if (source.column_step == 1 && column < whole) {
    // Several rows at a time keep both the reads and the writes sequential.
    for (int64_t first = 0; first < b.depth; first += kRun) {
      const int64_t last = std::min(first + kRun, b.depth);
      const int64_t ahead = std::min(kRun, b.depth - last) * source.row_step;
      for (int64_t at = column; at < whole; at += kWidth) {
        T* panel = to + b.panel_at(at);
        for (int64_t k = first; k < last; ++k) {
          const Stored* line = source.from(k, at).data;
          TAPEGRAD_UNROLL for (int64_t i = 0; i < kWidth; i += kLanes<T>) {
            if (i * sizeof(Stored) % kCacheLine == 0) __builtin_prefetch(line + ahead + i);
            hn::StoreU(load_widened(d, line + i), d, panel + k * kWidth + i);
          }
        }
      }
    }
    column = whole;
  }
  for (; column < b.columns; column += kWidth) {
    T* panel = to + b.panel_at(column);
    const int64_t count = std::min(kWidth, b.columns - column);
    for (int64_t k = 0; count % kLanes<T> != 0 && k < b.depth; ++k) {
      hn::StoreU(hn::Zero(d), d, panel + k * kWidth + (count & -kLanes<T>));
    }
    copy_matrix(panel, kWidth, source.from(0, column), b.depth, count);
  }
}

/// Packs the full strips among `rows` rows of a transposed a, whose elements would each occupy a
/// cache line.
template <class T, class Stored>
HWY_NOINLINE void pack_strips(T* to, Matrix<Stored> a, int64_t rows, int64_t depth) {
  constexpr int64_t kAhead = 8;
  const hn::CappedTag<T, 4> d;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(d));
  for (int64_t k = 0; k < depth; ++k) {
    if (k + kAhead < depth) prefetch_bytes(a.from(0, k + kAhead).data, rows * sizeof(Stored));
    const Stored* line = a.from(0, k).data;
    for (int64_t row = 0; row + kStripRows <= rows; row += kStripRows) {
      TAPEGRAD_UNROLL for (int64_t i = 0; i < kStripRows; i += kStep) {
        const int64_t at = std::min(i, kStripRows - kStep);
        hn::StoreU(load_widened(d, line + row + at), d, to + row * depth + k * kStripRows + at);
      }
    }
  }
}

template <class T>
bool stays_cached(int64_t step, int64_t depth) {
  return std::abs(step) * depth * int64_t{sizeof(T)} <= kCachedBytes;
}

/// All of a's rows, from depth k on, times one block of b.
template <class T>
HWY_NOINLINE void multiply_block(const Product<T>& p, int64_t k, const PanelBlock<T>& b,
                                 const Destination<T>& to) {
  const bool is_narrow = p.a.dtype != dtype_of<T>;
  const bool packs = p.a.row_step == 1 && p.rows >= kStripRows &&
                     (is_narrow || !stays_cached<T>(p.a.column_step, b.depth));
  std::optional<Scratch<T>> strips;
  if (packs) strips.emplace(std::min(kPackedRows, p.rows) * b.depth);
  alignas(kCacheLine) T copied[kStripRows * kDepthBlock];
  const auto size = static_cast<size_t>(element_size(p.a.dtype));
  for (int64_t row = 0, rows = 0; row < p.rows; row += rows) {
    const int64_t left = p.rows - row;
    const AnyMatrix stored = p.a.from(row, k);
    if (packs && row % kPackedRows == 0) {
      visit_stored<T>(stored, [&](auto a) HWY_ATTR {
        pack_strips(strips->data(), a, std::min(kPackedRows, left), b.depth);
      });
    }
    // Seven or eight last rows go as two strips of four, the shortest that keeps the FMA units
    // busy.
    rows = !packs && (left == 7 || left == 8) ? 4 : std::min(kStripRows, left);
    Strip<T> strip{{copied, b.depth, 1}, rows, b.depth};
    if (packs && rows == kStripRows) {
      strip.a = {strips->data() + row % kPackedRows * b.depth, 1, kStripRows};
    } else if (is_narrow) {
      copy_any_matrix(copied, b.depth, stored, rows, b.depth);
    } else {
      strip.a = stored.as<T>();
    }
    if (stored.column_step == 1 && left > rows) {
      strip.next = stored.from(rows, 0).data;
      strip.next_row_bytes = static_cast<size_t>(stored.row_step) * size;
      strip.next_length = static_cast<size_t>(b.depth) * size;
    }
    multiply_strip<PlainTerm>(strip, b, to.from(row, 0));
  }
}

template <class T>
void by_packed(const Product<T>& p) {
  assert(p.depth <= kDepthBlock);
  multiply_block(p, 0, {p.b, p.depth, p.columns, 0, p.b.template as<T>().data},
                 destination_of(p, 0));
}

template <class T>
void by_panels(const Product<T>& p) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  const int64_t depth = std::min(p.depth, kDepthBlock);
  // Blocks of equal width, so that a is not packed again for a narrow last block.
  const int64_t block_columns =
      even_part(p.columns, kBlockBytes / (depth * int64_t{sizeof(T)}), kWidth);
  const bool b_stays_unpacked =
      p.b.dtype == dtype_of<T> && p.b.column_step == 1 &&
      (p.rows <= kStripRows || p.b.row_step == kWidth || stays_cached<T>(p.b.row_step, depth));

  const int64_t size = depth * kWidth * (b_stays_unpacked ? 1 : ceil_div(block_columns, kWidth));
  alignas(kCacheLine) T local[4096];
  std::optional<Scratch<T>> pooled;
  T* space = size <= std::ssize(local) ? local : pooled.emplace(size).data();

  for (int64_t column = 0; column < p.columns; column += block_columns) {
    const int64_t columns = std::min(block_columns, p.columns - column);
    const int64_t whole = columns % kLanes<T> == 0 ? columns : columns / kWidth * kWidth;
    for (int64_t k = 0; k < p.depth; k += kDepthBlock) {
      const PanelBlock<T> b{p.b.from(k, column), std::min(kDepthBlock, p.depth - k), columns,
                            b_stays_unpacked ? whole : 0, space};
      const Destination<T> to = destination_of(p, k).from(0, column);
      int64_t done = 0;
#if HWY_TARGET == HWY_AVX3
      if constexpr (std::is_same_v<T, float>) {
        if (suits_pairs(p)) done = multiply_in_pairs(p, k, b, space, to);
        if (done == p.rows) continue;
      }
#endif
      visit_stored<T>(b.source, [&](auto source) HWY_ATTR { pack_panels(space, b, source); });
      multiply_block(part_of(p, {done, 0, p.rows - done, p.columns}), k, b, to.from(done, 0));
    }
  }
}

template <class T>
GemmKernels<T> gemm_kernels() {
  return {by_panels<T>, by_packed<T>, copy_any_matrix<T>, kPanelColumns<T>,
          kBlockBytes / (kDepthBlock * int64_t{sizeof(T)})};
}

void list_gemm_kernels(GemmKernels<float>* narrow, GemmKernels<double>* wide) {
  if (narrow != nullptr) *narrow = gemm_kernels<float>();
  if (wide != nullptr) *wide = gemm_kernels<double>();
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
