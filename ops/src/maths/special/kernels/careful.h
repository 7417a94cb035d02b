#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/src/common/long_double.h"

// One element of a function, for any operands.
namespace tapegrad::kernels {

template <class T>
T careful_logaddexp(T a, T b) {
  if (a == b) return static_cast<T>(a + std::numbers::ln2_v<long double>);
  return static_cast<T>(std::max(a, b) + std::log1p(std::exp(-std::abs(extended(a) - b))));
}

/// An end that has no weight may hold anything, and the ends may be too far apart to subtract.
template <class T>
T careful_lerp(T start, T end, T weight) {
  if (weight == T{0}) return start;
  if (weight == T{1} || (start == end && std::isfinite(size_of(weight)))) return end;
  const Extended<T> share = extended(weight);
  const Extended<T> span = extended(end) - extended(start);
  if (!std::isfinite(size_of(span))) {
    return static_cast<T>((1.0L - share) * extended(start) + share * extended(end));
  }
  return static_cast<T>(std::real(share) < 0.5 ? extended(start) + share * span
                                               : extended(end) + (share - 1.0L) * span);
}

}  // namespace tapegrad::kernels
