#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>

namespace tapegrad::kernels {

/// The indices of one axis, as a digit of row-major positions.
struct IndexRange {
  uint64_t extent;
  /// Added to a negative index: the extent, or 0 if those are refused.
  uint64_t wrap;
  /// Whether the positions have no digit yet, and so are not set.
  bool is_first;
};

/// Computes `position * extent + index` for each of `count` contiguous elements. False if an index
/// is out of range.
using AppendDigits = bool (*)(int32_t* positions, const std::byte* index, int64_t count,
                              const IndexRange& range);

/// For Int32 or Int64 indices.
AppendDigits append_digits_for(DType index);

}  // namespace tapegrad::kernels
