#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/src/maths/kernels/element_loop.h"

namespace tapegrad::kernels {

/// Consecutive arithmetic in Float32 or Float64, whose separate loops would do little but load and
/// store. A few vectors of an accumulator go through all the links in registers.
struct Chain {
  /// `SubtractFrom` and `DivideInto` take the accumulator second.
  enum class Op : uint8_t {
    Load,
    Store,
    Add,
    Multiply,
    Subtract,
    SubtractFrom,
    Divide,
    DivideInto
  };

  struct Link {
    Op op;
    /// The slot holds one value, not a block.
    bool is_single;
    uint32_t slot;
  };

  explicit Chain(DType dtype);

  void (*run)(const Chain& chain, std::byte* const* slots, int64_t count);
  std::vector<Link> links;
};

/// Writes the sum of Float32 or Float64 elements, as a double.
ContiguousLoop sum_loop_for(DType dtype);

}  // namespace tapegrad::kernels
