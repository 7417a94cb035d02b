// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <cmath>
#include <iterator>
#include <limits>

#include "ops/src/maths/kernels/polynomials.h"

// The logarithm of the gamma function and its derivatives, one element at a time.
namespace tapegrad::kernels {

/// The positive root of digamma, in two parts.
inline constexpr double kDigammaRoot = 1.4616321449683622;
inline constexpr double kDigammaRootLow = 9.549995429965697e-17;

/// `std::lgamma` writes the sign to a global variable.
template <class T>
T log_gamma(T x) {
  int sign = 0;
  return static_cast<T>(sizeof(T) == 4 ? ::lgamma_r(x, &sign) : ::lgammal_r(x, &sign));
}

/// The sum of `(x + k)^-(order + 1)` over k from 0, for a positive x. For order 0, where that
/// diverges, it is minus digamma.
inline long double hurwitz_sum(int order, long double x) {
  // The Bernoulli numbers 2 to 16.
  constexpr long double kBernoulli[] = {1.0L / 6,  -1.0L / 30,     1.0L / 42, -1.0L / 30,
                                        5.0L / 66, -691.0L / 2730, 7.0L / 6,  -3617.0L / 510};
  const auto power = [order](long double base) {
    long double product = 1;
    for (int i = 0; i < order; ++i) product *= base;
    return product;
  };
  long double sum = 0;
  for (; x < 16 + order; x += 1) sum += 1 / (x * power(x));
  // Euler and Maclaurin's formula gives the rest.
  const long double inverse = 1 / x;
  long double factor = power(inverse) * inverse * inverse * (order + 1) / 2;
  sum += (order == 0 ? -std::log(x) : power(inverse) / order) + power(inverse) * inverse / 2;
  int n = 2;
  for (const long double number : kBernoulli) {
    sum += number * factor;
    factor *= inverse * inverse * (order + n) * (order + n + 1) / ((n + 1) * (n + 2));
    n += 2;
  }
  return sum;
}

/// The derivative of digamma of that order. At a pole it is the limit, if there is one.
inline long double polygamma(int order, long double x) {
  const bool is_odd = order % 2 != 0;
  if (x < 0) {
    // The terms left of zero are those of 1 - x and beyond, mirrored.
    const long double gap = std::ceil(x) - x;
    if (gap == 0 && !is_odd) return std::numeric_limits<long double>::quiet_NaN();
    const long double mirrored = polygamma(order, 1 - x) - polygamma(order, gap);
    return polygamma(order, 1 - gap) + (is_odd ? -mirrored : mirrored);
  }
  if (order == 0 && std::abs(x - kDigammaRoot) < 0.01) {
    // The sum cancels here.
    const auto& terms = Polynomials<double>::kDigamma;
    long double rest = 0;
    for (auto term = std::rbegin(terms); term != std::rend(terms); ++term) {
      rest = rest * (x - 1.25) + *term;
    }
    return (x - kDigammaRoot - kDigammaRootLow) * (1 / (kDigammaRoot * x) + rest);
  }
  long double factor = -1;
  for (int i = 1; i <= order; ++i) factor *= -i;
  return factor * hurwitz_sum(order, x);
}

}  // namespace tapegrad::kernels
