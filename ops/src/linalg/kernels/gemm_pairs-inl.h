// Multiplies BFloat16 blocks with AVX-512's dot-product instruction, which takes two terms at once.
// A pair of neighbours along the depth fills the place of one float, the earlier in the upper half.
// The instruction rounds after each term, in that order, so it gives the bits of two multiply-adds.
// But it takes subnormal numbers for zero, so tiny operands are left to those.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_GEMM_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_GEMM_PAIRS_INL_H
#undef TAPEGRAD_GEMM_PAIRS_INL_H
#else
#define TAPEGRAD_GEMM_PAIRS_INL_H
#endif

#include <algorithm>

#include "ops/src/linalg/kernels/gemm_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

struct PairTerm {
  template <class V>
  static HWY_INLINE V add(V left, V right, V sum) {
    // The intrinsic would need an instruction set of its own.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
  }
};

/// Reads BFloat16 elements, and watches for tiny ones.
class PairReader {
 public:
  HWY_INLINE PairReader() : least_(hn::Set(Full<uint16_t>(), 0xFFFF)) {}

  /// Up to a vector of them, and zeros after those.
  HWY_INLINE hn::Vec<Full<uint16_t>> read(const BFloat16* from, int64_t count) {
    const Full<uint16_t> d;
    const auto used = hn::FirstN(d, static_cast<size_t>(std::min(count, kLanes<uint16_t>)));
    const auto bits = hn::MaskedLoad(used, d, reinterpret_cast<const uint16_t*>(from));
    // Without its sign and less one, a zero wraps around to the largest number.
    least_ = hn::Min(least_, hn::Sub(hn::Add(bits, bits), hn::Set(d, 1)));
    return bits;
  }

  HWY_INLINE __m512i read_pairs(const BFloat16* from, int64_t count) {
    return hn::RotateRight<16>(hn::BitCast(Full<uint32_t>(), read(from, count))).raw;
  }

  /// From 2^-56 on, last places are at least 2^-63, and sums of products are multiples of 2^-126.
  HWY_INLINE bool met_none_tiny() const {
    const Full<uint16_t> d;
    return hn::AllFalse(d, hn::Lt(least_, hn::Set(d, (127 - 56) << 8)));
  }

 private:
  hn::Vec<Full<uint16_t>> least_;
};

/// Pairs the contiguous rows of m [depth, columns] into whole vectors of panels. False if an
/// element is tiny.
HWY_NOINLINE inline bool pair_rows(float* to, int64_t panel_step, Matrix<BFloat16> m, int64_t depth,
                                   int64_t columns) {
  constexpr auto kWidth = static_cast<size_t>(kPanelColumns<float>);
  const Full<uint16_t> d;
  alignas(kCacheLine) static constexpr uint16_t kOrder[] = {
      32, 0, 33, 1, 34, 2,  35, 3,  36, 4,  37, 5,  38, 6,  39, 7,
      40, 8, 41, 9, 42, 10, 43, 11, 44, 12, 45, 13, 46, 14, 47, 15};
  const auto lower_halves = hn::Load(d, kOrder);
  const auto upper_halves = hn::Add(lower_halves, hn::Set(d, 16));
  const size_t ahead = 8 * static_cast<size_t>(m.row_step) * sizeof(BFloat16);
  PairReader reader;
  for (int64_t k = 0; k < depth; k += 2) {
    const BFloat16* lines[] = {m.from(k, 0).data, m.from(std::min(k + 1, depth - 1), 0).data};
    for (int64_t i = 0; i < columns; i += kLanes<uint16_t>) {
      for (const BFloat16* line : lines) prefetch_at(line + i, ahead);
      const auto earlier = reader.read(lines[0] + i, columns - i);
      const auto later = k + 1 < depth ? reader.read(lines[1] + i, columns - i) : hn::Zero(d);
      const auto at = static_cast<size_t>(i);
      float* place = to + k / 2 * kPanelColumns<float> + at / kWidth * panel_step + at % kWidth;
      _mm512_storeu_si512(place,
                          _mm512_permutex2var_epi16(earlier.raw, lower_halves.raw, later.raw));
      _mm512_storeu_si512(place + kLanes<float>,
                          _mm512_permutex2var_epi16(earlier.raw, upper_halves.raw, later.raw));
    }
  }
  return reader.met_none_tiny();
}

/// The same for an m whose columns are contiguous, through squares that turn in registers.
HWY_NOINLINE inline bool pair_transposed(float* to, int64_t panel_step, Matrix<BFloat16> m,
                                         int64_t depth, int64_t columns) {
  constexpr int64_t kWidth = kPanelColumns<float>;
  constexpr int64_t kSide = kLanes<float>;
  const __m512i lower_halves =
      _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i upper_halves =
      _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  const size_t ahead = static_cast<size_t>(kSide * m.column_step) * sizeof(BFloat16);
  PairReader reader;
  for (int64_t column = 0; column < columns; column += kSide) {
    float* panel = to + column / kWidth * panel_step + column % kWidth;
    for (int64_t k = 0; k < depth; k += 2 * kSide) {
      __m512i lines[kSide];
      const BFloat16* from = m.from(k, column).data;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) {
        // The last column also fills the lanes after it.
        if (i > 0 && column + i < columns) from += m.column_step;
        prefetch_at(from, ahead);
        lines[i] = reader.read_pairs(from, depth - k);
      }
      TAPEGRAD_UNROLL for (int64_t round = 1; round < kSide; round *= 2) {
        __m512i mixed[kSide];
        TAPEGRAD_UNROLL for (int64_t i = 0; i < kSide / 2; ++i) {
          mixed[2 * i] = _mm512_permutex2var_epi32(lines[i], lower_halves, lines[i + kSide / 2]);
          mixed[2 * i + 1] =
              _mm512_permutex2var_epi32(lines[i], upper_halves, lines[i + kSide / 2]);
        }
#pragma GCC unroll 16
        for (int64_t i = 0; i < kSide; ++i) lines[i] = mixed[i];
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) {
        if (k + 2 * i < depth) _mm512_storeu_si512(panel + (k / 2 + i) * kWidth, lines[i]);
      }
    }
  }
  return reader.met_none_tiny();
}

/// Pairs the neighbours within each contiguous row of m [rows, depth] into whole vectors, and
/// prefetches as many rows after them. False if an element is tiny.
HWY_NOINLINE inline bool pair_columns(float* to, int64_t to_step, Matrix<BFloat16> m, int64_t rows,
                                      int64_t depth) {
  const size_t ahead = static_cast<size_t>(rows * m.row_step) * sizeof(BFloat16);
  PairReader reader;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < depth; k += kLanes<uint16_t>) {
      prefetch_at(m.from(row, k).data, ahead);
      _mm512_storeu_si512(to + row * to_step + k / 2,
                          reader.read_pairs(m.from(row, k).data, depth - k));
    }
  }
  return reader.met_none_tiny();
}

/// Packs a block of b in `space`, and multiplies a's rows by it from depth k on. Returns how many
/// rows it did before it met a tiny element.
inline int64_t multiply_in_pairs(const Product<float>& p, int64_t k, const PanelBlock<float>& block,
                                 float* space, const Destination<float>& to) {
  constexpr int64_t kWidth = kPanelColumns<float>;
  constexpr int64_t kStep = kDepthBlock / 2;
  const auto a = p.a.from(0, k).as<BFloat16>();
  const auto b = block.source.as<BFloat16>();
  const int64_t depth = block.depth, pairs = ceil_div(depth, 2);
  alignas(kCacheLine) float lines[kWidth * kStep];
  const bool packed = b.column_step == 1
                          ? pair_rows(space, pairs * kWidth, b, depth, block.columns)
                          : pair_transposed(space, pairs * kWidth, b, depth, block.columns);
  if (!packed) return 0;
  for (int64_t row = 0; row < p.rows; row += kStripRows) {
    Strip<float> strip{{lines, kStep, 1}, std::min(kStripRows, p.rows - row), pairs};
    if (a.column_step == 1) {
      if (!pair_columns(lines, kStep, a.from(row, 0), strip.rows, depth)) return row;
    } else {
      const int64_t count = std::min(kPackedRows, p.rows - row);
      if (row % kPackedRows == 0 &&
          !pair_rows(lines, 0, a.from(row, 0).transposed(), depth, count)) {
        return row;
      }
      strip.a = {lines + row % kPackedRows, 1, kWidth};
    }
    multiply_strip<PairTerm>(strip, {{}, pairs, block.columns, 0, space}, to.from(row, 0));
  }
  return p.rows;
}

#endif

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
