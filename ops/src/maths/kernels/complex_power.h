// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <complex>

#include "ops/src/common/long_double.h"

namespace tapegrad::kernels {

/// `std::pow`, with the limits at a zero base or exponent.
template <class T>
std::complex<T> complex_power(std::complex<T> base, std::complex<T> exponent) {
  if (exponent == T{0}) return 1;
  if (base == T{0} && exponent.real() > 0) return 0;
  // It is exp(exponent * log(base)), so a long logarithm costs digits.
  if (size_of(base) > 0x1p-24 && size_of(base) < 0x1p24 && size_of(exponent) < 0x1p24) {
    return libm::pow(base, exponent);
  }
  return static_cast<std::complex<T>>(libm::pow(extended(base), extended(exponent)));
}

}  // namespace tapegrad::kernels
