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
/// A shallower tile is done before a prefetch could help it.
constexpr int64_t kPrefetchDepth = 16;
constexpr int64_t kCachedBytes = 32 * 1024;

template <class T>
constexpr int64_t kPanelColumns = kPanelVectors* kLanes<T>;

/// Up to kStripRows rows of a, over one block of the depth.
template <class T>
struct Strip {
  Matrix<T> a;
  int64_t rows;
  int64_t depth;
  /// Where the next strip lies, if it is to be prefetched, and its distances in bytes.
  const std::byte* next = nullptr;
  size_t next_row_bytes = 0;
  size_t next_length = 0;
};

/// Panels of b side by side: the element of the panel `at` is `data[at * step + k * row_step + j]`.
template <class T>
struct Panels {
  const T* data;
  int64_t count;
  int64_t step;
  int64_t row_step;
};

template <class T>
void copy_any_matrix(T* to, int64_t to_step, const AnyMatrix& from, int64_t rows, int64_t columns) {
  visit_stored<T>(from, [&](auto m) HWY_ATTR { copy_matrix(to, to_step, m, rows, columns); });
}

/// Fetches the place of a tile's sums, and the panel's share of the next strip.
template <int64_t Width, class T>
HWY_INLINE void prefetch_for_tile(const Strip<T>& strip, const Destination<T>& to, int64_t panel) {
  constexpr size_t kBytes = Width * sizeof(T);
  const size_t done = static_cast<size_t>(panel) * kBytes;
#pragma GCC unroll 1
  for (int64_t r = 0; r < strip.rows; ++r) {
    prefetch_bytes(to.out + r * to.out_step, kBytes);
    for (size_t i = 0; i < kBytes && done < strip.next_length; i += kCacheLine) {
      prefetch_at(strip.next, static_cast<size_t>(r) * strip.next_row_bytes + done + i);
    }
  }
}

/// The micro-kernel: a strip times each panel in turn, summed in registers.
template <int Rows, int Vectors, class T>
HWY_NOINLINE void multiply_tiles(const Strip<T>& strip, const Panels<T>& b,
                                 const Destination<T>& destination) {
  const Full<T> d;
  constexpr int64_t kWidth = Vectors * kLanes<T>;
  const int64_t rows = strip.rows;
  const T* row[Rows];
  TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
    row[r] = strip.a.from(std::min<int64_t>(r, rows - 1), 0).data;
  }
  for (int64_t panel = 0; panel < b.count; ++panel) {
    const Destination<T> to = destination.from(0, panel * kWidth);
    if (strip.depth >= kPrefetchDepth) prefetch_for_tile<kWidth>(strip, to, panel);
    hn::Vec<Full<T>> sums[Rows][Vectors];
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
    }
    const T* line = b.data + panel * b.step;
    for (int64_t k = 0; k < strip.depth; ++k) {
      hn::Vec<Full<T>> right[Vectors];
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        right[v] = hn::LoadU(d, line + k * b.row_step + v * kLanes<T>);
      }
      TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto left = hn::Set(d, row[r][k * strip.a.column_step]);
        TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
        }
      }
    }
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r >= rows || to.addend == nullptr) break;
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        const auto addend = hn::LoadU(d, to.addend + r * to.addend_step + v * kLanes<T>);
        sums[r][v] = hn::MulAdd(hn::Set(d, to.sign), sums[r][v], addend);
      }
    }
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r >= rows) break;
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        hn::StoreU(sums[r][v], d, to.out + r * to.out_step + v * kLanes<T>);
      }
    }
  }
}

/// Picks the smallest tile that covers the strip and panels of this many vectors.
template <int Vectors, class T>
HWY_INLINE void multiply_panels(const Strip<T>& a, const Panels<T>& b, int64_t vectors,
                                const Destination<T>& to) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_panels<Vectors - 1>(a, b, vectors, to);
  }
  if constexpr (Vectors == kPanelVectors) {
    if (a.rows <= 4) return multiply_tiles<4, Vectors>(a, b, to);
  }
  multiply_tiles<kStripRows, Vectors>(a, b, to);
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

template <class T>
void multiply_strip(const Strip<T>& a, const PanelBlock<T>& b, const Destination<T>& to) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  const auto panels = [&](int64_t column, int64_t count) -> Panels<T> {
    if (column >= b.unpacked_columns)
      return {b.packed + b.panel_at(column), count, b.depth * kWidth, kWidth};
    return {b.source.template as<T>().data + column, count, kWidth, b.source.row_step};
  };
  const int64_t whole = b.columns / kWidth * kWidth;
  if (whole > 0) multiply_panels<kPanelVectors>(a, panels(0, whole / kWidth), kPanelVectors, to);
  const int64_t rest = b.columns - whole;
  if (rest == 0) return;
  T sums[kStripRows * kWidth];
  const bool ends_within_vector = rest % kLanes<T> != 0;
  multiply_panels<kPanelVectors>(
      a, panels(whole, 1), ceil_div(rest, kLanes<T>),
      ends_within_vector ? Destination<T>{sums, kWidth, nullptr, 0} : to.from(0, whole));
  if (ends_within_vector) store_sums(sums, kWidth, a.rows, rest, to.from(0, whole));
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
void multiply_block(const Product<T>& p, int64_t k, const PanelBlock<T>& b,
                    const Destination<T>& to) {
  const bool is_narrow = p.a.dtype != dtype_of<T>;
  const bool packs = p.a.row_step == 1 && p.rows >= kStripRows &&
                     (is_narrow || !stays_cached<T>(p.a.column_step, b.depth));
  const bool copies = is_narrow || p.a.column_step == 1;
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
    } else if (copies) {
      copy_any_matrix(copied, b.depth, stored, rows, b.depth);
    } else {
      strip.a = stored.as<T>();
    }
    if (stored.column_step == 1 && left > rows) {
      strip.next = stored.from(rows, 0).data;
      strip.next_row_bytes = static_cast<size_t>(stored.row_step) * size;
      strip.next_length = static_cast<size_t>(b.depth) * size;
    }
    multiply_strip(strip, b, to.from(row, 0));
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
