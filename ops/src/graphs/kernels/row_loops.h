#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>

// The vector loops of the commonest passes. They keep their sums in registers, and widen 16-bit
// rows there. Offsets and strides are in bytes.
namespace tapegrad::kernels {

/// How many edges ahead a kernel fetches the rows that it will gather.
inline constexpr int64_t kEdgesAhead = 16;

/// The row that an operand has at each place of a walk.
struct WalkedRows {
  const std::byte* data;
  int64_t stride;
  const int32_t* rows;

  [[gnu::always_inline]] const std::byte* at(int64_t place) const {
    return data + rows[place] * stride;
  }
};

/// Slots of an EdgeOrder that follow each other, or one piece of a hub.
struct Stretch {
  const int32_t* starts;
  int64_t slots;
  /// The rows of `sums` to which they are reduced. Null for the first rows, in order.
  const int32_t* rows;
  /// The node whose row comes first in `sums`.
  int64_t first_node;
  std::byte* sums;

  [[gnu::always_inline]] int64_t row_of(int64_t slot) const {
    return rows != nullptr ? rows[slot] : slot;
  }
};

/// Copies `bytes` of the rows at `count` places, one after another.
using GatherRows = void (*)(WalkedRows from, int64_t first, int64_t count, int64_t last_place,
                            int64_t bytes, std::byte* to);
GatherRows gather_rows_loop();

/// Where a vector or a line starts in the rows of two operands and of the result.
struct RowOffsets {
  int64_t first, second, result;
};

/// For each node of a stretch, reduces a row of `values` for each of its edges. All else is in
/// their compute dtype.
struct NodeRows {
  enum class Kind : uint8_t {
    Sum,
    /// `factors` has a number for each line.
    WeightedSum,
    Extreme,
    /// Sums `factors` where the values equal `extremes` or are NaN. Both are laid out as the sums.
    TiedSum,
  };

  WalkedRows values, factors, extremes;
  int64_t last_place;
  int64_t sums_stride;
  bool keeps_smallest;
};

/// Takes some vectors of each row. In the values, all but the last of them follow each other.
using NodeRowsLoop = void (*)(const NodeRows& rows, Stretch stretch, const RowOffsets* vectors);

struct NodeRowsLoops {
  static constexpr size_t kMostVectors = 8;

  /// 0 if there are no loops.
  int64_t lanes;
  /// By the count of vectors. Some are null, but not that of one.
  NodeRowsLoop of[kMostVectors + 1];
};

/// The loops with the widest vectors that lines of this length fill.
NodeRowsLoops node_rows_loops(NodeRows::Kind kind, DType values, int64_t length);

/// For each place of a walk, the dot products of the lines of two rows.
struct RowDots {
  static constexpr int64_t kMostLines = 128;

  WalkedRows first, second;
  int64_t lines;
  int64_t length;
  /// From one line to the next.
  int64_t first_step, second_step;
  /// Contiguous, and in the compute dtype.
  std::byte* results;
  const int32_t* result_rows;
};

using RowDotsLoop = void (*)(const RowDots& dots, int64_t begin, int64_t end);

/// Null if there is none.
RowDotsLoop row_dots_loop(DType dtype, const RowDots& dots);

}  // namespace tapegrad::kernels
