// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <limits>

// Note [Quick, then careful]
// An op whose intermediates can leave the range, or meet as `0 * inf`, first computes in the plain
// way and puts a few numbers to one of these tests. Only if that fails does it start again with a
// careful formula: in Float64, scaled by powers of two, and without the terms that do not count.
namespace tapegrad::kernels {

/// The magnitudes from `least` to `most`, and perhaps zero. NaN is never among them.
struct Magnitudes {
  double least = 0;
  double most = std::numeric_limits<double>::max();
  bool or_zero = true;
};

/// Whether every element of a floating x, or every part of a complex one, has such a magnitude.
bool is_within(const Tensor& x, const Magnitudes& allowed);
bool is_within(const float* x, int64_t count, const Magnitudes& allowed);
bool is_within(const double* x, int64_t count, const Magnitudes& allowed);

inline bool all_finite(const Tensor& x) { return is_within(x, {}); }

/// Those of which this many can be multiplied or divided, well within the compute dtype's range.
Magnitudes moderate(DType dtype, int factors);

/// Whether x is undefined, or all zero or `moderate`.
inline bool is_moderate(const Tensor& x, int factors) {
  return !x.defined() || is_within(x, moderate(x.dtype(), factors));
}

}  // namespace tapegrad::kernels
