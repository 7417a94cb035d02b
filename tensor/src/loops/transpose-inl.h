// Copies of tiles whose rows are contiguous in the destination and whose columns are in the source.
// Compiled once for each instruction set that has vectors: include it after <hwy/foreach_target.h>.
#if defined(TAPEGRAD_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_TRANSPOSE_INL_H
#undef TAPEGRAD_TRANSPOSE_INL_H
#else
#define TAPEGRAD_TRANSPOSE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "tensor/src/loops/copy_bytes-inl.h"
#include "tensor/src/loops/strided_loop.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

/// The side of the square that is transposed in 128-bit registers.
template <class T>
inline constexpr int64_t kSquareSide = 16 / sizeof(T);

/// Transposes a square in each 128 bits of d's vectors, by rounds of perfect shuffles.
template <class D, class T>
HWY_INLINE void transpose_squares(D d, T* to, int64_t to_row, const T* from, int64_t from_column) {
  constexpr int64_t kSide = kSquareSide<T>;
  const hn::Full128<T> square;
  hn::Vec<D> lines[kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) {
    const auto left = hn::LoadU(square, from + i * from_column);
    if constexpr (hn::MaxLanes(d) == kSide) {
      lines[i] = left;
    } else {
      lines[i] = hn::Combine(d, hn::LoadU(square, from + (i + kSide) * from_column), left);
    }
  }
#pragma GCC unroll 4
  for (int64_t round = 1; round < kSide; round *= 2) {
    hn::Vec<D> next[kSide];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) lines[i] = next[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) hn::StoreU(lines[i], d, to + i * to_row);
}

/// For a tile of at least one vector by one square. The last step each way may overlap.
template <class D>
HWY_NOINLINE void transpose_in_vectors(const Tile& tile) {
  using T = hn::TFromD<D>;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(D()));
  const int64_t to_row = tile.row_step[0];
  const int64_t from_column = tile.step[1];
  const int64_t last_row = tile.rows - kSquareSide<T>;
  for (int64_t next = 0; next < tile.columns; next += kLanes) {
    const int64_t column = std::min(next, tile.columns - kLanes);
    T* to = tile.row<T>(0, 0) + column;
    const T* from = tile.row<T>(1, 0) + column * from_column;
    for (int64_t row = 0;; row = std::min(row + kSquareSide<T>, last_row)) {
      transpose_squares(D(), to + row * to_row, to_row, from + row, from_column);
      if (row == last_row) break;
    }
  }
}

/// For a tile of kWays columns whose rows are adjacent in the destination, or of kWays rows whose
/// columns are adjacent in the source. The other side is at least one vector.
template <class D, int kWays>
HWY_NOINLINE void transpose_narrow(const Tile& tile) {
  using T = hn::TFromD<D>;
  const D d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  T* to = tile.row<T>(0, 0);
  const T* from = tile.row<T>(1, 0);
  const bool interleaves =
      tile.columns == kWays && tile.rows >= kLanes && tile.row_step[0] == kWays;
  const int64_t last = (interleaves ? tile.rows : tile.columns) - kLanes;
  const int64_t gap = interleaves ? tile.step[1] : tile.row_step[0];
  for (int64_t at = 0;; at = std::min(at + kLanes, last)) {
    hn::Vec<D> v[kWays];
    if (interleaves) {
      for (int way = 0; way < kWays; ++way) v[way] = hn::LoadU(d, from + way * gap + at);
      T* out = to + at * kWays;
      if constexpr (kWays == 2) hn::StoreInterleaved2(v[0], v[1], d, out);
      if constexpr (kWays == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, out);
      if constexpr (kWays == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, out);
    } else {
      const T* in = from + at * kWays;
      if constexpr (kWays == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
      if constexpr (kWays == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
      if constexpr (kWays == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
      for (int way = 0; way < kWays; ++way) hn::StoreU(v[way], d, to + way * gap + at);
    }
    if (at == last) break;
  }
}

/// False if the tile is too small for vectors. T is an unsigned integer of the element size.
template <class T>
bool try_transpose(const Tile& tile) {
  constexpr int64_t kSide = kSquareSide<T>;
  using Square = hn::Full128<T>;
  using TwoSquares = hn::CappedTag<T, 2 * kSide>;
  const auto try_narrow = [&]<int kWays>() HWY_ATTR {
    const bool fits = (tile.columns == kWays && tile.row_step[0] == kWays && tile.rows >= kSide) ||
                      (tile.rows == kWays && tile.step[1] == kWays && tile.columns >= kSide);
    if constexpr (kWays < kSide) {
      if (fits) transpose_narrow<Square, kWays>(tile);
    }
    return kWays < kSide && fits;
  };
  if (std::min(tile.rows, tile.columns) < kSide) {
    return try_narrow.template operator()<2>() || try_narrow.template operator()<3>() ||
           try_narrow.template operator()<4>();
  }
  tile.columns >= 2 * kSide ? transpose_in_vectors<TwoSquares>(tile)
                            : transpose_in_vectors<Square>(tile);
  return true;
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
