#pragma once

#include <tapegrad/convolution.h>

#include <cstddef>
#include <cstdint>
#include <span>

// Pooling works on blocks that are laid out as [row][column][plane]. With a plane in each lane, one
// loop serves all windows, strides and paddings.
namespace tapegrad::kernels {

/// The part of the source that makes an element of the result, along one axis.
struct PoolSpan {
  int64_t first;
  int64_t last;
  double divisor;
};

/// The loops may read and write this far past the end of a block.
inline constexpr int64_t kPoolOverrunBytes = 64;

struct PoolBlock {
  std::byte* result;
  /// May be null.
  std::byte* positions;
  const std::byte* source;
  /// The row with which the source starts, and its number of columns.
  int64_t top;
  int64_t width;
  /// The distance between the source's pixels. The result's are `lanes` apart.
  int64_t source_step;
  int64_t lanes;
  std::span<const PoolSpan> rows;
  std::span<const PoolSpan> columns;
  /// The distance between the pixels of a span. Only `Largest` heeds it.
  Size2d dilation;
};

using PoolLoop = void (*)(const PoolBlock& block);

enum class Pooling {
  /// The first of a tie, or the first NaN. Positions are as wide as the elements.
  Largest,
  /// Nothing overflows on the way.
  Mean,
  /// Heeds no divisor.
  Sum
};

/// For Float32 and Float64, and for the largest of Int64.
PoolLoop pool_loop_for(Pooling pooling, DType dtype);

}  // namespace tapegrad::kernels
