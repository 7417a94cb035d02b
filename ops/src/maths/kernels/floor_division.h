#pragma once

#include <cmath>
#include <type_traits>

// Division that rounds down. The ops have refused an integer divisor of zero.
namespace tapegrad::kernels {

template <class T>
T floor_remainder(T a, T b) {
  T rest = 0;
  if constexpr (std::is_integral_v<T>) {
    if (b != -1) rest = a % b;
    if (rest == 0) return 0;
  } else {
    rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(T{0}, b);
  }
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Built on the exact remainder: `floor(a / b)` would give 10 for 1 and 0.1.
template <class T>
T floor_quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == -1) return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
    return a / b - (int{a % b != 0} & int{(a ^ b) < 0});
  } else {
    if (b == 0) return a / b;
    const T rest = std::fmod(a, b);
    const T nearly_whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    if (nearly_whole == 0) return std::copysign(T{0}, a / b);
    const T below = std::floor(nearly_whole);
    return nearly_whole - below > T{0.5} ? below + 1 : below;
  }
}

}  // namespace tapegrad::kernels
