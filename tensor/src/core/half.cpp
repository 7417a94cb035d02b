#include <tapegrad/dtype.h>

#include <Eigen/Core>
#include <cmath>
#include <cstdint>

namespace tapegrad {

using Eigen::numext::bit_cast;

// Narrowing is written without branches, unlike Eigen's, so that the cast loops are vectorised.
namespace {

int32_t magnitude_bits(float value) { return bit_cast<int32_t>(value) & INT32_MAX; }

int32_t chosen_bits(bool first, int32_t a, int32_t b) { return b ^ ((a ^ b) & -int32_t{first}); }

/// Shifts right, rounding to the nearest and ties to even.
int32_t shifted_to_nearest(int32_t bits, int count) {
  const auto wide = static_cast<uint32_t>(bits);
  return static_cast<int32_t>((wide + (1U << (count - 1)) - 1 + (wide >> count & 1)) >> count);
}

}  // namespace

Float16::Float16(float value) noexcept {
  const int32_t size = magnitude_bits(value);
  const int32_t normal = shifted_to_nearest(size - ((127 - 15) << 23), 13);
  // The last place of 0.5 is that of a subnormal Float16, so the addition does the rounding.
  const int32_t subnormal = magnitude_bits(bit_cast<float>(size) + 0.5F) - magnitude_bits(0.5F);
  const int32_t finite = chosen_bits(size < magnitude_bits(0x1p-14F), subnormal, normal);
  const int32_t not_finite = chosen_bits(std::isnan(value), 0x7E00, 0x7C00);
  const int32_t sign = bit_cast<int32_t>(value) >> 16 & 0x8000;
  bits =
      static_cast<uint16_t>(sign | chosen_bits(size < magnitude_bits(0x1p16F), finite, not_finite));
}

Float16::operator float() const noexcept { return bit_cast<Eigen::half>(bits); }

BFloat16::BFloat16(float value) noexcept {
  const auto all = bit_cast<int32_t>(value);
  // A NaN's payload must not round up into the exponent.
  const int32_t kept = chosen_bits(std::isnan(value), (all & ~0x3FFFFF) | 0x400000, all);
  bits = static_cast<uint16_t>(shifted_to_nearest(kept, 16));
}

BFloat16::operator float() const noexcept { return bit_cast<Eigen::bfloat16>(bits); }

}  // namespace tapegrad
