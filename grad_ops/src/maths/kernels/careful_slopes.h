#pragma once

#include <cmath>
#include <type_traits>

#include "ops/src/common/long_double.h"
#include "ops/src/maths/kernels/complex_power.h"
#include "ops/src/maths/special/kernels/polygamma.h"

// What the kernels of slopes.h compute for an element whose quick formula leaves the range.
namespace tapegrad::kernels {

template <class T>
T careful_divisor_slope(T g, T a, T b) {
  return static_cast<T>(-extended(g) * (extended(a) / extended(b) / extended(b)));
}

template <class T>
T careful_angle_slope(T g, T a, T b) {
  const Extended<T> squares = extended(a) * extended(a) + extended(b) * extended(b);
  const bool is_flat = (a == T{0} && b == T{0}) || std::isinf(size_of(squares));
  return is_flat ? g * T{0} : static_cast<T>(extended(g) * (extended(a) / squares));
}

template <class T>
T careful_base_slope(T g, T a, T b) {
  Extended<T> power;
  if constexpr (std::is_floating_point_v<T>) {
    // For a negative base, whether b - 1 is whole must not depend on the width of a long double.
    power = std::pow(extended(a), a < 0 && b - 1 == -1 ? -1 : extended(b) - 1);
  } else {
    power = complex_power(extended(a), extended(b) - 1.0L);
  }
  // Neither x^0 nor a power that has vanished has a slope, although the formula may be 0 * inf.
  if (b == T{0} || power == 0.0L) return g * T{0};
  return static_cast<T>(extended(g) * extended(b) * power);
}

template <class T>
T careful_leg_slope(T g, T a, T b) {
  if (std::isinf(a) && !std::isnan(b)) {
    a = std::copysign(T{1}, a);
    b = std::isinf(b) ? 1 : 0;
  }
  const long double length = std::sqrt(extended(a) * a + extended(b) * b);
  return length == 0 ? g * T{0} : static_cast<T>(g * (a / length));
}

template <class T>
T careful_ratio_slope(T g, T a, T b) {
  return static_cast<T>(g * (extended(a) / b));
}

template <class T>
T careful_polygamma_slope(T g, T x, T order) {
  return static_cast<T>(g * polygamma(static_cast<int>(order), x));
}

}  // namespace tapegrad::kernels
