// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

namespace tapegrad::kernels {

/// A double or a complex double with an exponent of its own, so that no product of any length
/// overflows or underflows. The exponent moves in large steps, which keeps branches predictable.
template <class T>
class Unbounded {
 public:
  Unbounded() = default;
  explicit Unbounded(float x) : value_(x), exponent_(0) {}
  explicit Unbounded(T x, int64_t exponent = 0) : value_(x), exponent_(exponent) {
    double size = size_of(x);
    if (size >= 1 / kStep && size <= kStep) [[likely]] {
      return;
    }
    if (size == 0 || !std::isfinite(size)) {
      exponent_ = 0;
      return;
    }
    for (; size > kStep; size /= kStep, exponent_ += kStepBits) value_ /= kStep;
    for (; size < 1 / kStep; size *= kStep, exponent_ -= kStepBits) value_ *= kStep;
  }

  /// The nearest T.
  T rounded() const { return over_power_of_two(0); }

  friend Unbounded operator*(Unbounded a, Unbounded b) {
    return Unbounded(a.value_ * b.value_, a.exponent_ + b.exponent_);
  }

  friend Unbounded operator+(Unbounded a, Unbounded b) {
    if (a.exponent_ == b.exponent_) return Unbounded(a.value_ + b.value_, a.exponent_);
    if (a.value_ == T()) return b;
    if (b.value_ == T()) return a;
    const int64_t exponent = std::max(a.exponent_, b.exponent_);
    return Unbounded(a.over_power_of_two(exponent) + b.over_power_of_two(exponent), exponent);
  }

 private:
  static constexpr int64_t kStepBits = 256;
  static constexpr double kStep = 0x1p256;

  static double size_of(double x) { return std::abs(x); }
  static double size_of(std::complex<double> z) {
    return std::max(std::abs(z.real()), std::abs(z.imag()));
  }

  T over_power_of_two(int64_t exponent) const {
    const int64_t shift = exponent_ - exponent;
    if (shift == 0) return value_;
    // Some processors are slow to underflow.
    if (shift < -6 * kStepBits) return std::isfinite(size_of(value_)) ? value_ * 0.0 : value_;
    const auto root = std::bit_cast<double>((1023 + std::min<int64_t>(shift / 2, 1023)) << 52);
    return value_ * root * root;
  }

  T value_;
  int64_t exponent_;
};

/// What products of elements of type T are carried in.
template <class T>
using UnboundedOf = Unbounded<std::conditional_t<std::is_same_v<T, float>, double, T>>;

}  // namespace tapegrad::kernels
