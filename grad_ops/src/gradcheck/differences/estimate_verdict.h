#pragma once

#include "grad_ops/src/gradcheck/differences/comparison.h"

namespace tapegrad {

/// An estimate's error is a typical bound, and this multiple of it a safe one.
inline constexpr double kErrorMargin = 4;

/// Noise up to this share of a function's size is what single precision leaves.
inline constexpr double kSingleGrain = 0x1p-18;

/// Holds backward's slope, which its own rounding may have moved by `backward_noise`, against one
/// estimate. It passes only if its double would not, or if both are zero within the noise.
Judgement judge_estimate(const Line& line, const Comparison& comparison,
                         const SlopeEstimate& estimate, double backward_noise);

}  // namespace tapegrad
