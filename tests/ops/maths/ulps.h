#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

namespace test {

inline constexpr double kMostUlps = 2.5;

/// The error in units of the last place of `exact`, or of `scale` if that is larger.
/// Infinite where a NaN, an infinity or the sign of a zero is wrong.
template <class T, class W>
double ulps(T found, W exact, T scale = 0) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(exact) || std::isnan(found)) {
    return std::isnan(exact) && std::isnan(found) ? 0 : HUGE_VAL;
  }
  if (std::signbit(found) != std::signbit(exact)) return HUGE_VAL;
  if (found == static_cast<T>(exact) && std::isinf(found)) return 0;
  if (exact == 0 && scale == 0 && found != 0) return HUGE_VAL;
  const W size = std::max({std::abs(exact), W{std::abs(scale)}, W{Limits::min()}});
  const W unit = std::ldexp(W{Limits::epsilon()}, std::min(std::ilogb(size), Limits::max_exponent));
  return static_cast<double>(std::abs(found - exact) / unit);
}

}  // namespace test
