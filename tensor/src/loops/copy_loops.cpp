#include "tensor/src/loops/copy_loops.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/loops/copy_loops.cpp"
#include <hwy/foreach_target.h>

#include "tensor/src/loops/copy_bytes-inl.h"
#include "tensor/src/loops/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

HWY_NOINLINE void copy_contiguous_rows(const Tile& tile, int64_t element_bytes) {
  std::byte* to = tile.data[0];
  const std::byte* from = tile.data[1];
  const bool is_one_run = tile.row_step[0] == tile.columns && tile.row_step[1] == tile.columns;
  const int64_t rows = is_one_run ? 1 : tile.rows;
  const int64_t columns = is_one_run ? tile.rows * tile.columns : tile.columns;
  const int64_t to_row = tile.row_step[0] * element_bytes;
  const int64_t from_row = tile.row_step[1] * element_bytes;
  visit_row_copy(columns * element_bytes, [=](auto copy_row) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) copy_row(to + row * to_row, from + row * from_row);
  });
}

#if HWY_TARGET != HWY_SCALAR
/// For rows of at least one vector.
template <class D>
HWY_NOINLINE void fill_rows(const Tile& given) {
  using T = hn::TFromD<D>;
  const D d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  const Tile tile = given;
  const int64_t last = tile.columns - kLanes;
  for (int64_t row = 0; row < tile.rows; ++row) {
    T value = 0;
    std::memcpy(&value, tile.row<Bytes<sizeof(T)>>(1, row), sizeof value);
    T* to = tile.row<T>(0, row);
    const auto copies = hn::Set(d, value);
    hn::StoreU(copies, d, to);
    hn::StoreU(copies, d, to + last);
    if (last <= kLanes) continue;
    if (const size_t bytes = static_cast<size_t>(last) * sizeof(T); value == 0 && bytes >= 4096) {
      std::memset(tile.row<Bytes<sizeof(T)>>(0, row), 0, bytes);
      continue;
    }
    const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) / sizeof(T) % kLanes);
    for (int64_t i = kLanes - skew; i < last; i += kLanes) hn::StoreU(copies, d, to + i);
  }
}

/// For rows of more than 32 bytes, whose source is read backwards or at every other element.
template <class T, int64_t kStep>
HWY_NOINLINE void copy_spaced_rows(const Tile& given) {
  const Tile tile = given;
  const hn::CappedTag<T, 2 * kSquareSide<T>> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  // The element after the last of a row may not exist.
  const int64_t last = tile.columns - kLanes - (kStep == 2 ? 1 : 0);
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* to = tile.row<T>(0, row);
    const T* from = tile.row<T>(1, row);
    // The hardware does not follow rows that go one way and are read the other.
    const T* next_row = tile.row<T>(1, std::min(row + 2, tile.rows - 1));
    const auto copy_vector = [&](int64_t at) HWY_ATTR {
      const T* first = from + at * kStep;
      if constexpr (kStep == -1) __builtin_prefetch(next_row - (last - at));
      if constexpr (kStep == 2) {
        hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, first + kLanes), hn::LoadU(d, first)), d,
                   to + at);
      } else {
        const hn::Repartition<uint8_t, decltype(d)> bytes;
        const auto reversal = hn::Xor(hn::And(hn::Iota(bytes, 0), hn::Set(bytes, 15)),
                                      hn::Set(bytes, 16 - sizeof(T)));
        const auto forwards = hn::BitCast(bytes, hn::LoadU(d, first - (kLanes - 1)));
        hn::StoreU(hn::ReverseBlocks(d, hn::BitCast(d, hn::TableLookupBytes(forwards, reversal))),
                   d, to + at);
      }
    };
    for (int64_t at = 0; at < last; at += kLanes) copy_vector(at);
    copy_vector(last);
    using Element = Bytes<sizeof(T)>;
    tile.row<Element>(0, row)[tile.columns - 1] =
        tile.row<Element>(1, row)[(tile.columns - 1) * kStep];
  }
}

template <class T>
bool try_copy_in_vectors(const Tile& tile) {
  if (tile.step[1] == 0 && tile.columns >= kSquareSide<T>) {
    tile.columns >= 4 * kSquareSide<T> ? fill_rows<hn::ScalableTag<T>>(tile)
                                       : fill_rows<hn::Full128<T>>(tile);
    return true;
  }
  if (tile.row_step[1] == 1 && try_transpose<T>(tile)) return true;
  if ((tile.step[1] != -1 && tile.step[1] != 2) || tile.columns <= 2 * kSquareSide<T>) return false;
  tile.step[1] == 2 ? copy_spaced_rows<T, 2>(tile) : copy_spaced_rows<T, -1>(tile);
  return true;
}
#endif

template <size_t kSize>
void copy_tile(const Tile& tile) {
  if (tile.columns == 0 || tile.rows == 0) return;
  if (tile.step[0] == 1 && tile.step[1] == 1) return copy_contiguous_rows(tile, kSize);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kSize <= 8) {
    if (tile.step[0] == 1 && try_copy_in_vectors<hwy::UnsignedFromSize<kSize>>(tile)) return;
  }
#endif
  using T = Bytes<kSize>;
  // Short rows are copied down the columns instead, a band at a time.
  constexpr int64_t kBand = 64;
  const bool downwards = tile.columns < 8 && tile.rows > tile.columns;
  const int64_t to_step = downwards ? tile.row_step[0] : tile.step[0];
  const int64_t from_step = downwards ? tile.row_step[1] : tile.step[1];
  for (int64_t row = 0; row < tile.rows; row += downwards ? kBand : 1) {
    const int64_t count = downwards ? std::min(kBand, tile.rows - row) : tile.columns;
    for (int64_t column = 0; column < (downwards ? tile.columns : 1); ++column) {
      T* to = tile.row<T>(0, row) + column * tile.step[0];
      const T* from = tile.row<T>(1, row) + column * tile.step[1];
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
    }
  }
}

void list_copy_loops(std::array<CopyLoop, 5>* loops) {
  *loops = {copy_tile<1>, copy_tile<2>, copy_tile<4>, copy_tile<8>, copy_tile<16>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_copy_loops);

CopyLoop copy_loop_for(DType dtype) {
  return once([] {
    std::array<CopyLoop, 5> loops{};
    TAPEGRAD_DISPATCH(list_copy_loops)(&loops);
    return loops;
  })[std::countr_zero(static_cast<uint64_t>(element_size(dtype)))];
}

}  // namespace tapegrad::kernels
#endif
