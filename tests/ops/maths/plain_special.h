#pragma once

#include <cmath>
#include <initializer_list>
#include <numbers>

// The special functions that the C library lacks.
namespace test {

/// As `digamma(x) - digamma(root)` term by term, which keeps the digits near that root.
inline long double plain_digamma(long double x) {
  constexpr long double kPi = std::numbers::pi_v<long double>;
  if (x < 0) {
    const long double part = x - std::round(x);
    return part == 0 ? NAN : plain_digamma(1 - x) - kPi / std::tan(kPi * part);
  }
  if (std::isinf(x)) return x;
  constexpr double kRoot = 1.4616321449683622;
  constexpr int kTerms = 40;
  const long double gap = x - kRoot - 9.5499954299656977e-17L;
  const long double root = kRoot + 9.5499954299656977e-17L;
  const long double growth = std::log1p(gap / (root + kTerms));
  long double sum = growth + gap / (x + kTerms) / (root + kTerms) / 2;
  long double power = 1;
  int exponent = 0;
  for (const int divisor : {12, -120, 252, -240, 132}) {
    power /= (root + kTerms) * (root + kTerms);
    exponent += 2;
    sum -= power * std::expm1(-exponent * growth) / divisor;
  }
  for (int k = kTerms - 1; k > 0; --k) sum += gap / (x + k) / (root + k);
  return sum + gap / x / root;
}

/// By Newton's method: on erf near 0, and on the logarithm of erfc beyond.
inline long double plain_erfinv(long double x) {
  const long double a = std::abs(x);
  if (!(a < 1)) return a == 1 ? x * HUGE_VALL : NAN;
  const bool is_small = a < 0.5;
  long double y = is_small ? 0.9L * a : std::sqrt(-std::log(1 - a)) - 0.3L;
  for (int i = 0; i < 5; ++i) {
    const long double slope = 2 * std::numbers::inv_sqrtpi_v<long double> * std::exp(-y * y);
    const long double tail = is_small ? 0 : std::erfc(y);
    y += (is_small ? a - std::erf(y) : std::log(tail / (1 - a)) * tail) / slope;
  }
  return std::copysign(y, x);
}

inline long double plain_logaddexp(long double a, long double b) {
  if (a == b) return a + std::numbers::ln2_v<long double>;
  return a > b ? a + std::log1p(std::exp(b - a)) : b + std::log1p(std::exp(a - b));
}

}  // namespace test
