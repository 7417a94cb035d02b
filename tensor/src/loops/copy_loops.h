// Internal interface, open to ops/.
#pragma once

#include "tensor/src/loops/half_casts.h"
#include "tensor/src/loops/strided_loop.h"

// The inner loops of `copy`, for kernels that pass elements through buffers of their own.
namespace tapegrad::kernels {

/// Copies a tile's second operand to its first. They must not overlap. It transposes in vectors,
/// but leaves blocking for the cache to its caller.
using CopyLoop = void (*)(const Tile& tile);
CopyLoop copy_loop_for(DType dtype);

CastLoop cast_loop_for(DType to, DType from);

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
