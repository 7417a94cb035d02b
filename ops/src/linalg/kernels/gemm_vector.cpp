// The packing and the micro-kernel behind gemm, on one thread: see Note [Matrix products].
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

#include "ops/src/linalg/kernels/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

// A strip of a, kStripRows by kDepthBlock, stays in the first-level cache while the panels of a
// block of b stream past it from the second. The sums of a strip and a panel fill three quarters of
// the registers, and the CPUs that have 32 of those have larger caches too.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kBlockBytes = int64_t{kPanelVectors} * 128 * 1024;
constexpr int64_t kPackedRows = 8 * kStripRows;
constexpr int64_t kCachedBytes = 32 * 1024;

template <class T>
constexpr int64_t kPanelColumns = kPanelVectors* kLanes<T>;

/// Up to kStripRows rows of a, over one block of the depth.
template <class T>
struct Strip {
  const T* row[kStripRows];
  int64_t rows;
  int64_t depth;
  int64_t step;
  const int64_t* offsets;
};

template <class T>
void copy_any_matrix(T* to, int64_t to_step, const AnyMatrix& from, int64_t rows, int64_t columns) {
  visit_stored<T>(from, [&](auto m) HWY_ATTR { copy_matrix(to, to_step, m, rows, columns); });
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
    if (r < a.rows) prefetch_bytes(destination.out + r * destination.out_step, kWidth * sizeof(T));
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
  const auto sign = hn::Set(d, to.sign);
  TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
    if (r >= rows) break;
    TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Destination<T> place = to.from(r, v * kLanes<T>);
      const auto sum = sums[r][v];
      hn::StoreU(to.addend ? hn::MulAdd(sign, sum, hn::LoadU(d, place.addend)) : sum, d, place.out);
    }
  }
  if (columns != kWidth) store_sums(partial_tile, kWidth, rows, columns, destination);
}

/// Picks the smallest tile that covers the strip and the columns.
template <int Vectors, bool Indirect, class T>
HWY_INLINE void multiply_panel(const Strip<T>& a, const T* b, int64_t b_step, int64_t columns,
                               const Destination<T>& to) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes<T>) {
      return multiply_panel<Vectors - 1, Indirect>(a, b, b_step, columns, to);
    }
  }
  if constexpr (Vectors % 2 == 0) {
    if (a.rows <= 4) return multiply_tile<4, Vectors, Indirect>(a, b, b_step, columns, to);
  }
  multiply_tile<kStripRows, Vectors, Indirect>(a, b, b_step, columns, to);
}

/// A block of b as panels. The first `unpacked_columns` columns are read straight from the source.
template <class T>
struct PanelBlock {
  AnyMatrix source;
  int64_t depth;
  int64_t columns;
  int64_t unpacked_columns;
  const T* packed;

  int64_t panel_at(int64_t column) const { return (column - unpacked_columns) * depth; }
};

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

/// `next`, unless it has no data, is the strip to prefetch, a part with each panel.
template <class T>
void multiply_strip(const Strip<T>& a, const AnyMatrix& next, const PanelBlock<T>& b,
                    const Destination<T>& to) {
  const int64_t size = element_size(next.dtype);
  for (int64_t column = 0; column < b.columns; column += kPanelColumns<T>) {
    for (int64_t r = 0; next.data != nullptr && column < a.depth && r < kStripRows; ++r) {
      const std::byte* part = next.data + (r * next.row_step + column) * size;
      for (size_t i = 0; i < kPanelColumns<T> * sizeof(T); i += kCacheLine) prefetch_at(part, i);
    }
    const bool packed = column >= b.unpacked_columns;
    const T* panel =
        packed ? b.packed + b.panel_at(column) : b.source.template as<T>().data + column;
    const int64_t step = packed ? kPanelColumns<T> : b.source.row_step;
    const int64_t count = std::min(kPanelColumns<T>, b.columns - column);
    if (a.offsets != nullptr) {
      multiply_panel<kPanelVectors, true>(a, panel, step, count, to.from(0, column));
    } else {
      multiply_panel<kPanelVectors, false>(a, panel, step, count, to.from(0, column));
    }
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

/// How the micro-kernel gets at a.
enum class StripSource { InPlace, Packed, Widened };

template <class T>
StripSource strip_source(const Product<T>& p, int64_t depth) {
  if (p.row_offsets != nullptr) return StripSource::InPlace;
  const bool is_narrow = p.a.dtype != dtype_of<T>;
  if (p.a.row_step == 1 && p.rows >= kStripRows &&
      (is_narrow || !stays_cached<T>(p.a.column_step, depth))) {
    return StripSource::Packed;
  }
  return is_narrow ? StripSource::Widened : StripSource::InPlace;
}

/// All of a's rows, from depth k on, times one block of b.
template <class T>
void multiply_block(const Product<T>& p, int64_t k, const PanelBlock<T>& b,
                    const Destination<T>& to) {
  const StripSource source = strip_source(p, b.depth);
  const bool packs = source == StripSource::Packed;
  std::optional<Scratch<T>> strips;
  if (packs) strips.emplace(std::min(kPackedRows, p.rows) * b.depth);
  alignas(kCacheLine) T widened[kStripRows * kDepthBlock];
  const int64_t* offsets = p.row_offsets != nullptr ? p.depth_offsets + k : nullptr;
  for (int64_t row = 0, rows = 0; row < p.rows; row += rows) {
    const int64_t left = p.rows - row;
    const AnyMatrix stored = offsets ? p.a : p.a.from(row, k);
    if (packs && row % kPackedRows == 0) {
      visit_stored<T>(stored, [&](auto a) HWY_ATTR {
        pack_strips(strips->data(), a, std::min(kPackedRows, left), b.depth);
      });
    }
    // Seven or eight last rows go as two strips of four, the shortest that keeps the FMA units
    // busy.
    rows = !packs && (left == 7 || left == 8) ? 4 : std::min(kStripRows, left);
    Matrix<T> a{widened, b.depth, 1};
    if (packs && rows == kStripRows) {
      a = {strips->data() + row % kPackedRows * b.depth, 1, kStripRows};
    } else if (stored.dtype == dtype_of<T>) {
      a = stored.as<T>();
    } else {
      copy_any_matrix(widened, b.depth, stored, rows, b.depth);
    }
    Strip<T> strip{{}, rows, b.depth, a.column_step, offsets};
    for (int64_t r = 0; r < kStripRows; ++r) {
      const int64_t at = std::min(r, rows - 1);
      strip.row[r] = a.data + (offsets ? p.row_offsets[row + at] : at * a.row_step);
    }
    const bool prefetches = !offsets && stored.column_step == 1 && left >= 2 * kStripRows;
    multiply_strip(strip, prefetches ? stored.from(kStripRows, 0) : AnyMatrix(), b,
                   to.from(row, 0));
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
  const bool b_stays_unpacked = p.b.dtype == dtype_of<T> && p.b.column_step == 1 &&
                                (p.rows <= kStripRows || stays_cached<T>(p.b.row_step, depth));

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
      visit_stored<T>(b.source, [&](auto source) HWY_ATTR { pack_panels(space, b, source); });
      multiply_block(p, k, b, destination_of(p, k).from(0, column));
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
