// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

#include "ops/src/common/float_arrays.h"

namespace tapegrad::kernels {

/// A double or a complex double with an exponent of its own, so that no product of any length
/// overflows or underflows. The exponent moves in large steps and seldom, so most operations are
/// the plain ones and a test that the result still fits.
template <class T>
class Unbounded {
 public:
  Unbounded() = default;
  [[gnu::always_inline]] explicit Unbounded(T x) : Unbounded(normalized(x, 0)) {}

  /// The nearest T.
  [[gnu::always_inline]] T rounded() const { return shifted(value_, exponent_); }
  [[gnu::always_inline]] T rounded_product(Unbounded other) const {
    return shifted(plain_product(value_, other.value_), exponent_ + other.exponent_);
  }

  [[gnu::always_inline]] Unbounded times(T x) const {
    const T product = plain_product(value_, x);
    if (fits(product) || (product == T() && value_ == T())) return {product, exponent_};
    return *this * Unbounded(x);
  }

  [[gnu::always_inline]] Unbounded times_plus(T x, T term) const {
    if (const T sum = plain_product(value_, x) + term; exponent_ == 0 && fits(sum)) return {sum, 0};
    return term == T() ? times(x) : times(x) + Unbounded(term);
  }

  /// Multiplies by four real factors and writes each product, unless one does not fit. Only one of
  /// these multiplications has to wait for those before.
  template <class Element>
  [[gnu::always_inline]] bool try_times_four(Element* out, const Element* x) {
    const T two = T(x[0]) * T(x[1]);
    const T three = two * T(x[2]);
    const T products[] = {value_ * T(x[0]), value_ * two, value_ * three,
                          value_ * (three * T(x[3]))};
    uint64_t heights = 0;
    for (const T product : products) heights |= height_of(product);
    if (heights >= 2 * kStepBits && (value_ != T() || products[3] != T())) return false;
    const double root = root_of_power(exponent_);
    for (int i = 0; i < 4; ++i) out[i] = static_cast<Element>(products[i] * root * root);
    value_ = products[3];
    return true;
  }

  [[gnu::always_inline]] friend Unbounded operator*(Unbounded a, Unbounded b) {
    return normalized(plain_product(a.value_, b.value_), a.exponent_ + b.exponent_);
  }

  [[gnu::always_inline]] friend Unbounded operator+(Unbounded a, Unbounded b) {
    if (a.exponent_ == b.exponent_) return normalized(a.value_ + b.value_, a.exponent_);
    if (a.value_ == T()) return b;
    if (b.value_ == T()) return a;
    const int64_t top = std::max(a.exponent_, b.exponent_);
    return normalized(shifted(a.value_, a.exponent_ - top) + shifted(b.value_, b.exponent_ - top),
                      top);
  }

 private:
  static constexpr int64_t kStepBits = 256;
  static constexpr double kStep = 0x1p256;

  Unbounded(T value, int64_t exponent) : value_(value), exponent_(exponent) {}

  static double size_of(double x) { return std::abs(x); }
  static double size_of(std::complex<double> z) {
    return std::abs(z.real()) / 2 + std::abs(z.imag()) / 2;
  }

  /// The powers of two from `1 / kStep` up to x. It wraps round for a smaller x.
  static uint64_t height_of(T x) {
    return (std::bit_cast<uint64_t>(size_of(x)) >> 52) - (1023 - kStepBits);
  }
  static bool fits(T x) { return height_of(x) < 2 * kStepBits; }

  [[gnu::always_inline]] static Unbounded normalized(T x, int64_t exponent) {
    if (fits(x)) [[likely]] {
      return {x, exponent};
    }
    if (x == T() || !std::isfinite(size_of(x))) return {x, 0};
    for (; size_of(x) >= kStep; exponent += kStepBits) x /= kStep;
    for (; size_of(x) < 1 / kStep; exponent -= kStepBits) x *= kStep;
    return {x, exponent};
  }

  /// The square root of `2^shift`. It is zero if even a product of two numbers that fit would
  /// vanish, since some processors are slow to underflow.
  static double root_of_power(int64_t shift) {
    if (shift < -6 * kStepBits) return 0;
    return std::bit_cast<double>((1023 + std::min<int64_t>(shift / 2, 1023)) << 52);
  }

  /// `x * 2^shift`.
  [[gnu::always_inline]] static T shifted(T x, int64_t shift) {
    if (shift == 0 || !std::isfinite(size_of(x))) return x;
    const double root = root_of_power(shift);
    return x * root * root;
  }

  /// It fits, unless it is zero or not finite: then the exponent is 0.
  T value_;
  int64_t exponent_;
};

/// What products of elements of type T are carried in.
template <class T>
using UnboundedOf =
    Unbounded<std::conditional_t<std::is_floating_point_v<T>, double, std::complex<double>>>;

}  // namespace tapegrad::kernels
