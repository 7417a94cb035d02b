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
  int64_t position_bytes = 4;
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
  /// For tiles in which each position selects a row that is contiguous on both sides.
  RowPairsKernel contiguous_rows;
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

/// Keeps the loop that it is in from being vectorised. With strides or positions that gains little,
/// and it triples the time to compile.
[[gnu::always_inline]] inline void stay_scalar() { asm volatile(""); }

/// `contiguous_rows` for a step that writes the indexed side and has no vector kernel.
template <class T, class Step>
void pair_rows(const RowPairs& rows) {
  constexpr int64_t kAhead = 8;
  const int64_t columns = rows.row_bytes / int64_t{sizeof(T)};
  for (int64_t row = 0; row < rows.count; ++row) {
    if (row + kAhead < rows.count) __builtin_prefetch(rows.to[row + kAhead]);
    T* __restrict indexed = reinterpret_cast<T*>(rows.to[row]);
    const T* __restrict dense = reinterpret_cast<const T*>(rows.from[row]);
    for (int64_t i = 0; i < columns; ++i) Step::apply(indexed[i], dense[i]);
  }
}

/// A tile in which each row has one position.
template <class T, class Step>
void pair_slices(const Tile& tile, const Addressing& addressing) {
  constexpr int64_t kAhead = 8;
  const int64_t columns = tile.columns;
  const int64_t dense_step = tile.step[kDense];
  const int64_t indexed_step = tile.step[kIndexed];
  const auto position = [&](int64_t row) -> int64_t {
    return addressing.position_bytes == 4 ? *tile.row<int32_t>(kPositions, row)
                                          : *tile.row<int64_t>(kPositions, row);
  };
  const auto slice = [&](int64_t row) {
    return tile.row<T>(kIndexed, row) + position(row) * addressing.scale;
  };
  for (int64_t row = 0; row < tile.rows; ++row) {
    if (row + kAhead < tile.rows) __builtin_prefetch(slice(row + kAhead));
    if (!addressing.owns(position(row))) continue;
    T* indexed = slice(row);
    T* dense = tile.row<T>(kDense, row);
#pragma GCC unroll 2
    for (int64_t i = 0; i < columns; ++i) {
      stay_scalar();
      Step::apply(indexed[i * indexed_step], dense[i * dense_step]);
    }
  }
}

/// A tile in which each element has its own position, and all three operands are contiguous. The
/// hardware cannot prefetch scattered offsets, so where they cover much of each row, the whole next
/// row is prefetched, a part with each run of elements.
template <class T, class Step>
void pair_contiguous_elements(const Tile& tile) {
  constexpr int64_t kRun = 8;
  const int64_t columns = tile.columns;
  const int64_t row_step = tile.row_step[kIndexed];
  const int64_t whole_share = row_step * kRun / columns;
  const bool is_dense = row_step > 0 && whole_share * sizeof(T) <= 2 * kCacheLine;
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* __restrict indexed = tile.row<T>(kIndexed, row);
    T* __restrict dense = tile.row<T>(kDense, row);
    const int32_t* __restrict positions = tile.row<int32_t>(kPositions, row);
    // The last row may end before a whole step does.
    const int64_t share = is_dense && row + 2 < tile.rows ? whole_share : 0;
    const T* next = share > 0 ? indexed + row_step : indexed;
    int64_t i = 0;
    for (; i + kRun <= columns; i += kRun, next += share) {
      __builtin_prefetch(next);
      __builtin_prefetch(next + share / 2);
      for (int64_t j = 0; j < kRun; ++j) Step::apply(indexed[positions[i + j]], dense[i + j]);
    }
#pragma GCC unroll 1
    for (; i < columns; ++i) {
      stay_scalar();
      Step::apply(indexed[positions[i]], dense[i]);
    }
  }
}

/// A tile in which each element has its own position.
template <class T, class Position, class Step>
void pair_elements(const Tile& tile, int64_t scale) {
  const int64_t columns = tile.columns;
  const int64_t dense_step = tile.step[kDense];
  const int64_t indexed_step = tile.step[kIndexed];
  const int64_t position_step = tile.step[kPositions];
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* indexed = tile.row<T>(kIndexed, row);
    T* dense = tile.row<T>(kDense, row);
    const Position* positions = tile.row<Position>(kPositions, row);
    const auto place = [&](int64_t i) -> T& {
      return indexed[i * indexed_step + positions[i * position_step] * scale];
    };
    int64_t i = 0;
    for (; sizeof(Position) == 4 && i + 4 <= columns; i += 4) {
      // Positions that are read after a write would have to wait for its address.
      T* places[] = {&place(i), &place(i + 1), &place(i + 2), &place(i + 3)};
      stay_scalar();
      for (int64_t j = 0; j < 4; ++j) Step::apply(*places[j], dense[(i + j) * dense_step]);
    }
#pragma GCC unroll 1
    for (; i < columns; ++i) {
      stay_scalar();
      Step::apply(place(i), dense[i * dense_step]);
    }
  }
}

/// Calls `Step::apply(indexed, dense)` on each pair of elements of type T.
template <class T, class Step>
[[gnu::noinline]] void pair_tile(const Tile& tile, const Addressing& addressing) {
  if (tile.step[kPositions] == 0) {
    pair_slices<T, Step>(tile, addressing);
  } else if (addressing.position_bytes == 8) {
    pair_elements<T, int64_t, Step>(tile, addressing.scale);
  } else if (addressing.scale == 1 && tile.step[kIndexed] == 0 && tile.step[kPositions] == 1 &&
             tile.step[kDense] == 1) {
    pair_contiguous_elements<T, Step>(tile);
  } else {
    pair_elements<T, int32_t, Step>(tile, addressing.scale);
  }
}

/// For a step that writes the indexed side.
template <class T, class Step>
inline constexpr IndexedKernel kUpdatingKernel{pair_tile<T, Step>, pair_rows<T, Step>};

}  // namespace tapegrad::kernels
