// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "ops/src/indexing/kernels/index_digits.h"
#include "tensor/src/indexing/offsets.h"
#include "tensor/src/loops/row_kernels.h"
#include "tensor/src/loops/strided_loop.h"
#include "tensor/src/memory/allocator.h"

// The loop behind every gather and scatter. It pairs each element of a *dense* tensor, shaped like
// the offsets, with the element of an *indexed* tensor at that offset.
namespace tapegrad::kernels {

inline constexpr int kDense = 0;
inline constexpr int kIndexed = 1;
inline constexpr int kPositions = 2;

/// When threads partition the destinations, each reads all the positions. That does not pay for
/// rows shorter than this.
inline constexpr int64_t kShortestSharedRowBytes = 32;

/// What a tile kernel needs besides its tile.
struct Addressing {
  int64_t scale = 0;
  /// When threads divide the destinations among them: how many shares, and which is this one.
  uint32_t shares = 1;
  uint32_t share = 0;
  /// Positions that differ only in this many low bits go to one thread, which avoids false sharing.
  int low_bits = 0;

  /// Whether this thread writes `position`: a multiplicative hash, scaled to [0, shares).
  bool owns(int64_t position) const {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    const uint32_t hash = static_cast<uint32_t>(position >> low_bits) * kGoldenRatio;
    return (uint64_t{hash} * shares) >> 32 == share;
  }
};

struct IndexCheck {
  IndexRange range;
  /// The block with the bad index is skipped.
  std::atomic<bool> has_failed = false;
};

struct IndexedKernel {
  void (*any_tile)(const Tile&, const Addressing&);
  /// An optional fast path, for tiles in which each position selects a row that is contiguous on
  /// both sides.
  RowPairsKernel contiguous_rows = nullptr;
  /// The operand that `contiguous_rows` writes.
  int written = kIndexed;
  /// Set if the positions are a user's contiguous index, which is then checked a block at a time.
  IndexCheck* check = nullptr;
};

/// Which of several elements with one offset is visited first.
enum class Order { Any, RowMajor, Reversed };

/// The operands in the order of their numbers above.
StridedLoop indexed_loop(const Tensor& x, const Offsets& offsets, const Tensor& dense);

/// Runs `kernel` over `offsets` in x's storage. Threads never share an offset unless the order is
/// Any, so the result does not depend on their number. Never allocates. A `dense` that is only
/// read is cast to x's dtype on the way.
void run_indexed(const Tensor& x, const Offsets& offsets, const Tensor& dense, Order order,
                 const IndexedKernel& kernel);

/// The same tile with a contiguous buffer in place of one operand.
inline Tile with_buffer(Tile tile, int operand, std::byte* buffer) {
  tile.data[operand] = buffer;
  tile.step[operand] = 1;
  tile.row_step[operand] = tile.columns;
  return tile;
}

struct LoadElement {
  template <class T>
  static void apply(const T& indexed, T& dense) {
    dense = indexed;
  }
};

struct StoreElement {
  template <class T>
  static void apply(T& indexed, const T& dense) {
    indexed = dense;
  }
};

/// A tile in which each row has one position.
template <class T, class Position, class Step>
void pair_slices(const Tile& tile, const Addressing& addressing) {
  constexpr int64_t kAhead = 8;
  const int64_t columns = tile.columns;
  const int64_t dense_step = tile.step[kDense];
  const int64_t indexed_step = tile.step[kIndexed];
  const auto position = [&](int64_t row) { return *tile.row<Position>(kPositions, row); };
  const auto slice = [&](int64_t row) {
    return tile.row<T>(kIndexed, row) + position(row) * addressing.scale;
  };
  for (int64_t row = 0; row < tile.rows; ++row) {
    if (row + kAhead < tile.rows) __builtin_prefetch(slice(row + kAhead));
    if (!addressing.owns(position(row))) continue;
    T* __restrict indexed = slice(row);
    T* __restrict dense = tile.row<T>(kDense, row);
    if (dense_step == 1 && indexed_step == 1) {
      for (int64_t i = 0; i < columns; ++i) Step::apply(indexed[i], dense[i]);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) {
        Step::apply(indexed[i * indexed_step], dense[i * dense_step]);
      }
    }
  }
}

/// A tile in which each element has its own position, and all three operands are contiguous. The
/// hardware cannot prefetch scattered offsets, so where they cover much of each row, the whole next
/// row is prefetched, a part with each run of elements.
template <class T, class Position, class Step>
void pair_contiguous_elements(const Tile& tile) {
  constexpr int64_t kRun = 8;
  const int64_t columns = tile.columns;
  const int64_t row_step = tile.row_step[kIndexed];
  const int64_t whole_share = row_step * kRun / columns;
  const bool is_dense = row_step > 0 && whole_share * sizeof(T) <= 2 * kCacheLine;
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* __restrict indexed = tile.row<T>(kIndexed, row);
    T* __restrict dense = tile.row<T>(kDense, row);
    const Position* __restrict positions = tile.row<Position>(kPositions, row);
    const int64_t share = is_dense && row + 1 < tile.rows ? whole_share : 0;
    const T* next = share > 0 ? indexed + row_step : indexed;
    int64_t i = 0;
    for (; i + kRun <= columns; i += kRun, next += share) {
      __builtin_prefetch(next);
      __builtin_prefetch(next + share / 2);
      for (int64_t j = i; j < i + kRun; ++j) Step::apply(indexed[positions[j]], dense[j]);
    }
    for (; i < columns; ++i) Step::apply(indexed[positions[i]], dense[i]);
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
  if (scale == 1 && indexed_step == 0 && position_step == 1 && dense_step == 1) {
    return pair_contiguous_elements<T, Position, Step>(tile);
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* indexed = tile.row<T>(kIndexed, row);
    T* dense = tile.row<T>(kDense, row);
    const Position* positions = tile.row<Position>(kPositions, row);
    for (int64_t i = 0; i < columns; ++i) {
      const int64_t offset = i * indexed_step + positions[i * position_step] * scale;
      Step::apply(indexed[offset], dense[i * dense_step]);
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
IndexedKernel indexed_kernel(const Offsets& offsets) {
  const bool wide = offsets.positions.defined() && offsets.positions.dtype() == DType::Int64;
  return {wide ? &pair_tile<T, int64_t, Step> : &pair_tile<T, int32_t, Step>};
}

}  // namespace tapegrad::kernels
