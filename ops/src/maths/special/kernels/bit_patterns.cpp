// `signbit` and `nextafter`, which work on the bits of floating numbers.
#include <algorithm>
#include <limits>
#include <type_traits>

#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/scalar_loop.h"

namespace tapegrad::kernels {
namespace {

/// `nextafter` for the floats whose infinity has those bits.
template <class Bits, Bits kInfinity>
struct NextAfter {
  Bits operator()(Bits from, Bits to) const {
    constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
    const Bits size = from & kMagnitude;
    const Bits goal = to & kMagnitude;
    // On the same side of zero the order of the bits is that of the magnitudes.
    const bool grows = (int{(from ^ to) >= 0} & int{goal > size}) != 0;
    Bits next = static_cast<Bits>(static_cast<std::make_unsigned_t<Bits>>(from) + (grows ? 1 : -1));
    next = size == 0 ? static_cast<Bits>((to ^ goal) | 1) : next;
    next = (int{from == to} | int{(size | goal) == 0}) != 0 ? to : next;
    return std::max(size, goal) > kInfinity ? static_cast<Bits>(kInfinity | kInfinity >> 1) : next;
  }
};

/// Gives a floating dtype its loops, which see it as integers of its size.
template <class Bits, Bits kInfinity>
void add_float_bits(MathsKernels& k, DType dtype) {
  const ElementLoop next = scalar_loop<NextAfter<Bits, kInfinity>, Bits, Bits, Bits>(kMemoryBound);
  k.nextafter.add(dtype, {next.run, 2 * next.nanoseconds, dtype, {dtype, dtype}});
  const ElementLoop sign = k.signbit[dtype_of<Bits>];
  k.signbit.add(dtype, {sign.run, sign.nanoseconds, DType::Bool, {dtype}});
}

}  // namespace

void add_bit_loops(MathsKernels& k) {
  define(k.signbit, Types<bool>(), kMemoryBound, [](bool) { return false; });
  define(k.signbit, Types<int16_t, int32_t, int64_t>(), kMemoryBound, [](auto x) { return x < 0; });
  add_float_bits<int16_t, 0x7C00>(k, DType::Float16);
  add_float_bits<int16_t, 0x7F80>(k, DType::BFloat16);
  add_float_bits<int32_t, 0x7F800000>(k, DType::Float32);
  add_float_bits<int64_t, int64_t{0x7FF} << 52>(k, DType::Float64);
}

}  // namespace tapegrad::kernels
