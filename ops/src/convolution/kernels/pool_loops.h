#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/src/convolution/kernels/windows.h"

// Pooling works on blocks that are laid out as [row][column][plane]. With a plane in each lane, one
// loop serves all windows, strides and paddings.
namespace tapegrad::kernels {

/// The part of the source that makes an element of the result, along one axis.
struct PoolSpan {
  int64_t first;
  int64_t last;
  double divisor;
};

/// The pixels in a window.
inline PoolSpan window_span(const Windows& w, int64_t Size2d::*axis, int64_t window,
                            bool count_padding) {
  const int64_t start = window * w.stride.*axis - w.padding.*axis;
  const int64_t end = start + (w.kernel.*axis - 1) * w.dilation.*axis + 1;
  const int64_t first = w.first_pixel(axis, window);
  const int64_t last = std::min(end, w.input.*axis);
  const int64_t padded = std::min(end, w.input.*axis + w.padding.*axis) - start;
  return {first, last, static_cast<double>(count_padding ? padded : last - first)};
}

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

/// Some windows of one contiguous signal. The pointers are to the start of the whole.
struct SignalPiece {
  std::byte* result;
  /// May be null.
  std::byte* positions;
  const std::byte* source;
  int64_t first;
  int64_t last;
};

using SignalLoop = void (*)(const SignalPiece& piece, const Windows& windows);

/// `Largest` with neighbouring elements in the lanes, for Float32 and Float64. It overruns nothing.
SignalLoop largest_in_signal_for(DType dtype);

}  // namespace tapegrad::kernels
