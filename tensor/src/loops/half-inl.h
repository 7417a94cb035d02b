// Internal interface, open to ops/, nn/.
// Loads and stores that convert the 16-bit floats in registers. Compiled once for each instruction
// set: include it after <hwy/foreach_target.h>.
#if defined(TAPEGRAD_HALF_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_HALF_INL_H
#undef TAPEGRAD_HALF_INL_H
#else
#define TAPEGRAD_HALF_INL_H
#endif

#include <hwy/highway.h>
#include <tapegrad/dtype.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Elsewhere, Highway's Float16 conversions truncate and know no infinity.
inline constexpr bool kConvertsFloat16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class D>
HWY_INLINE auto load_16_bits(D /*d*/, const void* from) {
  const hn::Rebind<uint16_t, D> d16;
  return hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(d16, static_cast<const uint16_t*>(from)));
}

/// Each lane must fit.
template <class V, class D>
HWY_INLINE void store_16_bits(V bits, D /*d*/, void* to) {
  const hn::Rebind<uint16_t, D> d16;
  hn::StoreU(hn::DemoteTo(d16, hn::BitCast(hn::RebindToSigned<D>(), bits)), d16,
             static_cast<uint16_t*>(to));
}

/// Shifts unsigned lanes right, rounding to the nearest and ties to even.
template <int kCount, class D>
HWY_INLINE hn::Vec<D> shift_to_nearest(D d, hn::Vec<D> bits) {
  const auto odd = hn::And(hn::ShiftRight<kCount>(bits), hn::Set(d, 1));
  return hn::ShiftRight<kCount>(hn::Add(hn::Add(bits, hn::Set(d, (1U << (kCount - 1)) - 1)), odd));
}

/// A vector of d's type, from memory of that type or, for floats, of a 16-bit one.
template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const hn::TFromD<D>* from) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const BFloat16* from) {
  return hn::BitCast(d, hn::ShiftLeft<16>(load_16_bits(d, from)));
}

template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const Float16* from) {
  if constexpr (kConvertsFloat16) {
    const hn::Rebind<hwy::float16_t, D> d16;
    return hn::PromoteTo(d, hn::LoadU(d16, reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    const hn::RebindToSigned<D> di;
    const auto bits = load_16_bits(d, from);
    const auto size = hn::And(bits, hn::Set(di, 0x7FFF));
    const auto bias = hn::Set(di, (127 - 15) << 23);
    const auto not_finite = hn::IfThenElseZero(hn::Gt(size, hn::Set(di, 0x7BFF)), bias);
    const auto normal = hn::Add(hn::Add(hn::ShiftLeft<13>(size), bias), not_finite);
    const auto subnormal = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, size), hn::Set(d, 0x1p-24F)));
    const auto wide = hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x400)), subnormal, normal);
    return hn::BitCast(d, hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(bits, size))));
  }
}

/// The reverse of `load_widened`. It rounds to the nearest, and ties to even.
template <class D>
HWY_INLINE void store_rounded(hn::Vec<D> x, D d, hn::TFromD<D>* to) {
  hn::StoreU(x, d, to);
}

template <class D>
HWY_INLINE void store_rounded(hn::Vec<D> x, D d, BFloat16* to) {
  const hn::RebindToUnsigned<D> du;
  // A NaN's payload must not round up into the exponent.
  const auto bits = hn::BitCast(du, x);
  const auto nan = hn::Or(hn::And(bits, hn::Set(du, 0xFFC00000U)), hn::Set(du, 0x400000U));
  const auto kept = hn::IfThenElse(hn::RebindMask(du, hn::Eq(x, x)), bits, nan);
  store_16_bits(shift_to_nearest<16>(du, kept), d, to);
}

template <class D>
HWY_INLINE void store_rounded(hn::Vec<D> x, D d, Float16* to) {
  if constexpr (kConvertsFloat16) {
    const hn::Rebind<hwy::float16_t, D> d16;
    hn::StoreU(hn::DemoteTo(d16, x), d16, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    const hn::RebindToUnsigned<D> du;
    const auto choose = [&](auto mask, auto yes, auto no)
                            HWY_ATTR { return hn::IfThenElse(hn::RebindMask(du, mask), yes, no); };
    const auto size = hn::Abs(x);
    const auto normal =
        shift_to_nearest<13>(du, hn::Sub(hn::BitCast(du, size), hn::Set(du, (127 - 15) << 23)));
    // The last place of 0.5 is that of a subnormal Float16, so the addition does the rounding.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal = hn::Sub(hn::BitCast(du, hn::Add(size, half)), hn::BitCast(du, half));
    const auto finite = choose(hn::Lt(size, hn::Set(d, 0x1p-14F)), subnormal, normal);
    const auto not_finite = choose(hn::Eq(x, x), hn::Set(du, 0x7C00), hn::Set(du, 0x7E00));
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(du, x)), hn::Set(du, 0x8000));
    store_16_bits(hn::Or(sign, choose(hn::Lt(size, hn::Set(d, 0x1p16F)), finite, not_finite)), d,
                  to);
  }
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
