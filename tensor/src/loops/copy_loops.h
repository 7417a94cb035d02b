// Internal interface, open to ops/, grad_ops/src/convolution/.
#pragma once

#include <algorithm>

#include "tensor/src/loops/half_casts.h"
#include "tensor/src/loops/strided_loop.h"

// The inner loops of `copy`, for kernels that pass elements through buffers of their own.
namespace tapegrad::kernels {

/// Copies a tile's second operand to its first. They must not overlap. It transposes in vectors,
/// but leaves blocking for the cache to its caller.
using CopyLoop = void (*)(const Tile& tile);
CopyLoop copy_loop_for(DType dtype);

CastLoop cast_loop_for(DType to, DType from);

/// The tile that copies one operand of `tile` to a contiguous buffer.
inline Tile packing(const Tile& tile, int operand, std::byte* buffer) {
  return {{buffer, tile.data[operand]},
          {1, tile.step[operand]},
          {tile.columns, tile.row_step[operand]},
          tile.columns,
          tile.rows};
}

/// Calls `visit` on blocks of at most `capacity` elements, in row-major order. `bytes` has the size
/// of each operand's elements.
template <size_t kOperands, class Visit>
void for_each_block(const Tile& tile, int64_t capacity, const int64_t (&bytes)[kOperands],
                    const Visit& visit) {
  const int64_t rows = std::max<int64_t>(capacity / tile.columns, 1);
  Tile block = tile;
  for (int64_t row = 0; row < tile.rows; row += rows) {
    block.rows = std::min(rows, tile.rows - row);
    for (int64_t column = 0; column < tile.columns; column += capacity) {
      block.columns = std::min(capacity, tile.columns - column);
      for (size_t operand = 0; operand < kOperands; ++operand) {
        const int64_t offset = row * tile.row_step[operand] + column * tile.step[operand];
        block.data[operand] = tile.data[operand] + offset * bytes[operand];
      }
      visit(block);
    }
  }
}

/// Asks for all of an operand's cache lines at once. The hardware does not foresee many short runs,
/// and a transposition would wait for each in turn.
void prefetch_tile(const Tile& tile, int operand, int64_t element_bytes);

/// Copies and casts tiles of any size and strides, through the first-level cache where that helps.
class TileCopier {
 public:
  TileCopier(DType to, DType from);
  void operator()(const Tile& tile) const;

 private:
  void copy_in_blocks(const Tile& tile, bool is_transposed) const;
  void copy_block(const Tile& block) const;

  CopyLoop copy_to_;
  CopyLoop copy_from_;
  /// Null for equal dtypes.
  CastLoop cast_;
  int64_t to_bytes_;
  int64_t from_bytes_;
};

}  // namespace tapegrad::kernels
