#pragma once

#include <cmath>

#include "ops/src/common/long_double.h"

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

}  // namespace tapegrad::kernels
