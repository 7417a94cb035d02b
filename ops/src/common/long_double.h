// Internal interface, open to grad_ops/.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <type_traits>

// A kernel whose intermediate has left the range computes that element again in long double, whose
// exponents reach sixteen times as far as a double's.
namespace tapegrad::kernels {

template <class T>
using Extended =
    std::conditional_t<std::is_floating_point_v<T>, long double, std::complex<long double>>;

template <class T>
Extended<T> extended(T x) {
  return x;
}

/// The magnitude of the larger part, which unlike the modulus cannot overflow. NaN if either is.
template <class T>
auto size_of(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(x);
  } else {
    return std::isnan(x.imag()) ? x.imag() : std::max(std::abs(x.real()), std::abs(x.imag()));
  }
}

}  // namespace tapegrad::kernels
