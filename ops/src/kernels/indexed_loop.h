#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/src/memory.h"
#include "tensor/src/places.h"
#include "tensor/src/strided_loop.h"

// The loop behind every gather and scatter. It pairs each element of a *dense* tensor, shaped like
// the places, with the element of an *indexed* tensor at that place.
namespace tapegrad::kernels {

inline constexpr int kDense = 0;
inline constexpr int kIndexed = 1;
inline constexpr int kPositions = 2;

/// What a tile kernel needs besides its tile.
struct Addressing {
  int64_t scale = 0;
  /// When threads divide the destinations among them: how many shares, and which is this one.
  uint32_t shares = 1;
  uint32_t share = 0;
  /// Positions that differ only in this many low bits stay together, and so do their cache lines.
  int low_bits = 0;

  bool owns(int64_t position) const {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    const uint32_t hash = static_cast<uint32_t>(position >> low_bits) * kGoldenRatio;
    return (uint64_t{hash} * shares) >> 32 == share;
  }
};

using IndexedKernel = void (*)(const Tile&, const Addressing&);

/// Which of several elements with one place is visited first.
enum class Order { Any, RowMajor, Reversed };

/// Runs `kernel` over `places` in x's storage. Threads never share a place unless the order is
/// Any, so the result does not depend on their number. Never allocates.
void run_indexed(const Tensor& x, const Places& places, const Tensor& dense, Order order,
                 IndexedKernel kernel);

inline void prefetch_row(const void* first, int64_t bytes) {
  // The hardware follows a row by itself once it has seen its start.
  constexpr int64_t kHead = 8 * kCacheLine;
  for (int64_t at = 0; at < std::min(bytes, kHead); at += kCacheLine) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + at);
  }
}

template <class T, class Step>
void pair_packed(T* __restrict indexed, T* __restrict dense, int64_t count) {
  for (int64_t i = 0; i < count; ++i) Step::apply(indexed[i], dense[i]);
}

/// A tile in which each row has one position.
template <class T, class Position, class Step>
void pair_slices(const Tile& tile, const Addressing& addressing) {
  constexpr int64_t kBatch = 256;
  constexpr int64_t kAhead = 8;
  const int64_t columns = tile.columns;
  const int64_t dense_step = tile.step[kDense];
  const int64_t indexed_step = tile.step[kIndexed];
  const int64_t row_bytes = indexed_step == 1 ? columns * int64_t{sizeof(T)} : 1;
  T* indexed_rows[kBatch];
  T* dense_rows[kBatch];
  for (int64_t first = 0; first < tile.rows; first += kBatch) {
    int64_t count = 0;
    for (int64_t row = first; row < std::min(first + kBatch, tile.rows); ++row) {
      const int64_t position = *tile.row<Position>(kPositions, row);
      indexed_rows[count] = tile.row<T>(kIndexed, row) + position * addressing.scale;
      dense_rows[count] = tile.row<T>(kDense, row);
      count += addressing.owns(position) ? 1 : 0;
    }
    for (int64_t at = 0; at < count; ++at) {
      if (at + kAhead < count) {
        prefetch_row(indexed_rows[at + kAhead], row_bytes);
        if (addressing.shares > 1) prefetch_row(dense_rows[at + kAhead], row_bytes);
      }
      T* indexed = indexed_rows[at];
      T* dense = dense_rows[at];
      if (dense_step == 1 && indexed_step == 1) {
        pair_packed<T, Step>(indexed, dense, columns);
      } else {
        for (int64_t i = 0; i < columns; ++i) {
          Step::apply(indexed[i * indexed_step], dense[i * dense_step]);
        }
      }
    }
  }
}

/// A tile in which each element has its own position.
template <class T, class Position, class Step>
void pair_elements(const Tile& tile, const Addressing& addressing) {
  const int64_t columns = tile.columns;
  const int64_t scale = addressing.scale;
  const int64_t dense_step = tile.step[kDense];
  const int64_t indexed_step = tile.step[kIndexed];
  const int64_t position_step = tile.step[kPositions];
  const bool packed = scale == 1 && indexed_step == 0 && position_step == 1 && dense_step == 1;
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* indexed = tile.row<T>(kIndexed, row);
    T* dense = tile.row<T>(kDense, row);
    const Position* positions = tile.row<Position>(kPositions, row);
    if (packed) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) Step::apply(indexed[positions[i]], dense[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i) {
        const int64_t offset = i * indexed_step + positions[i * position_step] * scale;
        Step::apply(indexed[offset], dense[i * dense_step]);
      }
    }
  }
}

template <class T, class Position, class Step>
void pair_tile(const Tile& tile, const Addressing& addressing) {
  if (tile.step[kPositions] == 0) {
    pair_slices<T, Position, Step>(tile, addressing);
  } else {
    pair_elements<T, Position, Step>(tile, addressing);
  }
}

/// The kernel that calls `Step::apply(indexed, dense)` on each pair of elements of type T.
template <class T, class Step>
IndexedKernel indexed_kernel(const Places& places) {
  const bool wide = places.positions.defined() && places.positions.dtype() == DType::Int64;
  return wide ? &pair_tile<T, int64_t, Step> : &pair_tile<T, int32_t, Step>;
}

}  // namespace tapegrad::kernels
