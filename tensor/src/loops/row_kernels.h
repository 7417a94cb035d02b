// Internal interface, open to ops/.
#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>

// Memory-bound kernels, built for each instruction set.
namespace tapegrad::kernels {

/// A result this large would be evicted from a typical last-level cache before it is read again.
/// *Streaming* (non-temporal) stores bypass the cache, which spares reading the old contents first.
inline constexpr int64_t kStreamedBytes = int64_t{8} << 20;

/// Contiguous rows of one length, each with its destination. They are visited in order.
struct RowPairs {
  static constexpr int64_t kCapacity = 512;

  int64_t row_bytes;
  int64_t count = 0;
  /// Which side is at irregular addresses, and so needs software prefetch.
  bool to_is_scattered;
  bool from_is_scattered;
  std::byte* to[kCapacity];
  std::byte* from[kCapacity];
};

using RowPairsKernel = void (*)(const RowPairs& rows);

/// Contiguous rows of 16-bit floats, grouped by destination: `from[starts[i]]` and those after it,
/// up to `starts[i + 1]`, go to `to[i]`.
struct RowGroups {
  int64_t columns;
  std::byte* const* to;
  const int64_t* starts;
  const std::byte* const* from;
};

/// For one 16-bit dtype. They add in Float32 and round once.
struct HalfRowKernels {
  RowPairsKernel add_rows;
  void (*add_groups)(const RowGroups& groups, int64_t first, int64_t last);
};

struct RowKernels {
  /// A null `from` stands for zeros.
  void (*stream)(std::byte* to, const std::byte* from, int64_t bytes);
  RowPairsKernel copy_rows;
  /// Streams if the destinations, which are adjacent, are whole cache lines; else copies.
  RowPairsKernel stream_rows;
  RowPairsKernel add_float_rows;
  RowPairsKernel add_double_rows;
  HalfRowKernels float16;
  HalfRowKernels bfloat16;

  const HalfRowKernels& of_half(DType half) const {
    return half == DType::Float16 ? float16 : bfloat16;
  }
};

const RowKernels& row_kernels();

}  // namespace tapegrad::kernels
