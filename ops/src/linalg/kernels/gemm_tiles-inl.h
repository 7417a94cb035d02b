// gemm's micro-kernel, which multiplies a strip of a by panels of b.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_GEMM_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_GEMM_TILES_INL_H
#undef TAPEGRAD_GEMM_TILES_INL_H
#else
#define TAPEGRAD_GEMM_TILES_INL_H
#endif

#include <algorithm>

#include "ops/src/linalg/kernels/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

// A strip of a, kStripRows by kDepthBlock, stays in the first-level cache while the panels of a
// block of b stream past it from the second. The sums of a strip and a panel fill three quarters of
// the registers, and the CPUs that have 32 of those have larger caches too.
inline constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
inline constexpr int64_t kBlockBytes = int64_t{kPanelVectors} * 128 * 1024;
inline constexpr int64_t kPackedRows = 8 * kStripRows;
/// A shallower tile is done before a prefetch could help it.
inline constexpr int64_t kPrefetchDepth = 16;

template <class T>
inline constexpr int64_t kPanelColumns = kPanelVectors* kLanes<T>;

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

/// What the micro-kernel does at each step of the depth.
struct PlainTerm {
  template <class V>
  static HWY_INLINE V add(V left, V right, V sum) {
    return hn::MulAdd(left, right, sum);
  }
};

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
template <class Term, int Rows, int Vectors, class T>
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
          sums[r][v] = Term::add(left, right[v], sums[r][v]);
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
template <class Term, int Vectors, class T>
HWY_INLINE void multiply_panels(const Strip<T>& a, const Panels<T>& b, int64_t vectors,
                                const Destination<T>& to) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_panels<Term, Vectors - 1>(a, b, vectors, to);
  }
  if constexpr (kUnrollsProducts && Vectors == kPanelVectors) {
    if (a.rows <= 4) return multiply_tiles<Term, 4, Vectors>(a, b, to);
  }
  multiply_tiles<Term, kStripRows, Vectors>(a, b, to);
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

template <class Term, class T>
void multiply_strip(const Strip<T>& a, const PanelBlock<T>& b, const Destination<T>& to) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  const auto panels = [&](int64_t column, int64_t count) -> Panels<T> {
    if (column >= b.unpacked_columns)
      return {b.packed + b.panel_at(column), count, b.depth * kWidth, kWidth};
    return {b.source.template as<T>().data + column, count, kWidth, b.source.row_step};
  };
  const int64_t whole = b.columns / kWidth * kWidth;
  if (whole > 0)
    multiply_panels<Term, kPanelVectors>(a, panels(0, whole / kWidth), kPanelVectors, to);
  const int64_t rest = b.columns - whole;
  if (rest == 0) return;
  T sums[kStripRows * kWidth];
  const bool ends_within_vector = rest % kLanes<T> != 0;
  multiply_panels<Term, kPanelVectors>(
      a, panels(whole, 1), ceil_div(rest, kLanes<T>),
      ends_within_vector ? Destination<T>{sums, kWidth, nullptr, 0} : to.from(0, whole));
  if (ends_within_vector) store_sums(sums, kWidth, a.rows, rest, to.from(0, whole));
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
