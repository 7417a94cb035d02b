// Internal interface, open to ops/.
#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>

// Note [16-bit floats]
// They are computed in Float32 and rounded once, but no operand is widened whole. A kernel either
// converts in registers, with half-inl.h, or runs its Float32 code on a block that these casts
// have put in a buffer in the first-level cache, which costs no further copy of that code.
// Ops save the 16-bit originals. Those may still be overwritten before backward, since a write
// to a saved 16-bit tensor keeps the old values, as under PreserveSavedGuard.
namespace tapegrad::kernels {

/// Casts contiguous elements.
using CastLoop = void (*)(std::byte* to, const std::byte* from, int64_t count);

/// From and to Float32.
struct HalfCasts {
  CastLoop widen;
  CastLoop round;
};

const HalfCasts& half_casts(DType half);

}  // namespace tapegrad::kernels
