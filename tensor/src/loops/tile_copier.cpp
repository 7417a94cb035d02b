#include <algorithm>
#include <cstdlib>

#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

/// Half of a first-level cache.
constexpr int64_t kCopyBlockBytes = 16384;

/// A transposed block reads runs of this length.
constexpr int64_t kTransposedRunBytes = 256;

/// A shorter row is not worth a call of a cast loop.
constexpr int64_t kShortestCastRow = 32;

/// A larger tile is unlikely to be in the second-level cache.
constexpr int64_t kCachedTileBytes = 2 << 20;

}  // namespace

void prefetch_tile(const Tile& tile, int operand, int64_t element_bytes) {
  const bool in_rows = tile.step[operand] == 1;
  if (!in_rows && tile.row_step[operand] != 1) return;
  const int64_t length = (in_rows ? tile.columns : tile.rows) * element_bytes;
  const int64_t distance = (in_rows ? tile.row_step : tile.step)[operand] * element_bytes;
  for (int64_t run = 0; run < (in_rows ? tile.rows : tile.columns); ++run) {
    const std::byte* start = tile.data[operand] + run * distance;
    for (int64_t at = 0; at < length; at += kCacheLine) __builtin_prefetch(start + at);
    __builtin_prefetch(start + length - 1);
  }
  // Or else g++ finds that this has no effect, and drops its calls.
  asm volatile("");
}

TileCopier::TileCopier(DType to, DType from)
    : copy_to_(copy_loop_for(to)),
      copy_from_(copy_loop_for(from)),
      cast_(to == from ? nullptr : cast_loop_for(to, from)),
      to_bytes_(element_size(to)),
      from_bytes_(element_size(from)) {}

void TileCopier::operator()(const Tile& tile) const {
  const bool is_transposed =
      tile.rows > 1 && std::abs(tile.row_step[1]) == 1 && std::abs(tile.step[1]) > 1;
  if (cast_ == nullptr) {
    const bool fits = tile.rows * tile.columns * to_bytes_ <= kCopyBlockBytes;
    return is_transposed && !fits ? copy_in_blocks(tile, true) : copy_to_(tile);
  }
  if (tile.step[0] != 1 || tile.step[1] != 1 ||
      (tile.rows > 1 && tile.columns < kShortestCastRow)) {
    return copy_in_blocks(tile, is_transposed);
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    cast_(tile.data[0] + row * tile.row_step[0] * to_bytes_,
          tile.data[1] + row * tile.row_step[1] * from_bytes_, tile.columns);
  }
}

void TileCopier::copy_in_blocks(const Tile& tile, bool is_transposed) const {
  const int64_t capacity = kCopyBlockBytes / std::max(to_bytes_, from_bytes_);
  const int64_t fewest_rows =
      is_transposed ? std::min({tile.rows, kTransposedRunBytes / from_bytes_, capacity / 16}) : 1;
  const int64_t columns = std::min(tile.columns, capacity / fewest_rows & -16);
  const int64_t rows =
      columns < tile.columns ? fewest_rows : capacity / columns / fewest_rows * fewest_rows;
  const bool is_cached = tile.rows * tile.columns * from_bytes_ <= kCachedTileBytes;
  Tile block = tile;
  for (int64_t row = 0; row < tile.rows; row += rows) {
    block.rows = std::min(rows, tile.rows - row);
    for (int64_t column = 0; column < tile.columns; column += columns) {
      block.columns = std::min(columns, tile.columns - column);
      block.data[0] = tile.data[0] + (row * tile.row_step[0] + column * tile.step[0]) * to_bytes_;
      block.data[1] = tile.data[1] + (row * tile.row_step[1] + column * tile.step[1]) * from_bytes_;
      if (is_transposed) prefetch_tile(block, 0, to_bytes_);
      if (is_transposed && !is_cached) prefetch_tile(block, 1, from_bytes_);
      copy_block(block);
    }
  }
}

void TileCopier::copy_block(const Tile& block) const {
  alignas(kCacheLine) std::byte read[kCopyBlockBytes];
  alignas(kCacheLine) std::byte converted[kCopyBlockBytes];
  const int64_t columns = block.columns;
  const int64_t rows = block.rows;
  const auto is_packed = [&](int operand) {
    return block.step[operand] == 1 && (rows == 1 || block.row_step[operand] == columns);
  };
  // Rows that are a multiple of 1 KiB apart would evict one another while they are half written.
  const bool rows_collide = rows > 4 && block.row_step[0] * to_bytes_ % 1024 == 0;
  if (cast_ == nullptr && !rows_collide) return copy_to_(block);
  std::byte* values = block.data[1];
  if (!is_packed(1)) {
    copy_from_({{read, values}, {1, block.step[1]}, {columns, block.row_step[1]}, columns, rows});
    values = read;
  }
  if (cast_ != nullptr) {
    if (is_packed(0)) return cast_(block.data[0], values, rows * columns);
    cast_(converted, values, rows * columns);
    values = converted;
  }
  copy_to_(
      {{block.data[0], values}, {block.step[0], 1}, {block.row_step[0], columns}, columns, rows});
}

}  // namespace tapegrad::kernels
