#include "ops/src/maths/function_table.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/maths/special/kernels/special_vector.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/maths/kernels/complex_maths-inl.h"
#include "ops/src/maths/kernels/half_loop-inl.h"
#include "ops/src/maths/special/kernels/gamma-inl.h"
#include "ops/src/maths/special/kernels/special-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace {

using kernels::MathsKernels;

/// For elements made of one or two `T`. The replacements are numbers, so their first elements stand
/// for all.
template <class Element, class T>
struct ReplacingStep {
  using D = hn::ScalableTag<T>;
  static constexpr size_t kSize = hn::MaxLanes(D());

  static HWY_INLINE void run(Element* out, const Element* in, const T* nan,
                             const std::complex<T>* ends) {
    const D d;
    for (size_t i = 0; i < (std::is_same_v<Element, T> ? kSize : 2 * kSize); i += kSize) {
      const auto x = hn::LoadU(d, reinterpret_cast<const T*>(in) + i);
      auto y = hn::IfThenElse(hn::Eq(x, x), x, hn::Set(d, *nan));
      y = hn::IfThenElse(hn::Eq(x, hn::Inf(d)), hn::Set(d, ends->real()), y);
      y = hn::IfThenElse(hn::Eq(x, hn::Neg(hn::Inf(d))), hn::Set(d, ends->imag()), y);
      hn::StoreU(y, d, reinterpret_cast<T*>(out) + i);
    }
  }
};

template <class Element, class T = Element>
void add_replacing_loop(MathsKernels& k) {
  using Loop = SteppedLoop<ReplacingStep<Element, T>, Element, Element, T, std::complex<T>>;
  k.nan_to_num.add(dtype_of<Element>, Loop::at_cost(kStreaming * sizeof(Element) / 4));
}

template <class T>
struct PairingStep {
  using D = hn::ScalableTag<T>;
  static constexpr size_t kSize = hn::MaxLanes(D());

  static HWY_INLINE void run(std::complex<T>* out, const T* re, const T* im) {
    hn::StoreInterleaved2(hn::LoadU(D(), re), hn::LoadU(D(), im), D(), reinterpret_cast<T*>(out));
  }
};

template <class T>
void add_pairing_loop(MathsKernels& k) {
  k.make_complex.add(
      dtype_of<T>, uniform_loop<2, PairingStep<T>, std::complex<T>, T>(kStreaming * sizeof(T) / 2));
}

/// A count that is negative, or the width or more, shifts every bit out.
template <bool Left>
struct BitShift {
  /// By the bits of the count from `Places` down, since bytes shift only by constants.
  template <int Places, class D>
  static HWY_INLINE hn::Vec<D> in_stages(D d, hn::Vec<D> x, hn::Vec<D> count) {
    const auto moved = Left ? hn::ShiftLeft<Places>(x) : hn::ShiftRight<Places>(x);
    x = hn::IfThenElse(hn::TestBit(count, hn::Set(d, Places)), moved, x);
    if constexpr (Places > 1) x = in_stages<Places / 2>(d, x, count);
    return x;
  }

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, hn::Vec<D> x, hn::Vec<D> signed_count) const {
    constexpr int kWidth = 8 * sizeof(hn::TFromD<D>);
    const hn::RebindToUnsigned<D> du;
    // Complementing a negative x before and after keeps its sign.
    auto sign = hn::Zero(d);
    if constexpr (!Left && std::is_signed_v<hn::TFromD<D>>) sign = hn::BroadcastSignBit(x);
    auto bits = hn::BitCast(du, hn::Xor(x, sign));
    const auto count = hn::BitCast(du, signed_count);
    const auto within = hn::And(count, hn::Set(du, kWidth - 1));
    if constexpr (kWidth == 8) {
      bits = in_stages<kWidth / 2>(du, bits, count);
    } else {
      bits = Left ? hn::Shl(bits, within) : hn::Shr(bits, within);
    }
    return hn::Xor(hn::BitCast(d, hn::IfThenElseZero(hn::Eq(within, count), bits)), sign);
  }
};

template <class T>
void add_shift_loops(MathsKernels& k) {
  constexpr float kCost = kStreaming * sizeof(T) / 4;
  k.left_shift.add(dtype_of<T>, uniform_loop<2, VectorStep<BitShift<true>, T>, T>(kCost));
  k.right_shift.add(dtype_of<T>, uniform_loop<2, VectorStep<BitShift<false>, T>, T>(kCost));
}

template <bool kDivides>
struct HuberCurve {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, hn::Vec<D> x, hn::Vec<D> delta) const {
    const auto size = hn::Abs(x);
    const auto limited = vector_maths::clamp_max(size, delta);
    return hn::Mul(kDivides ? hn::Div(limited, delta) : limited,
                   hn::NegMulAdd(hn::Set(d, 0.5), limited, size));
  }
};

#if HWY_NATIVE_FMA
void add_fine_functions(MathsKernels& k) {
  constexpr float kCost = 2 * kPolynomial;
  define<1>(k.asinh, kCost, [](auto d, auto x) HWY_ATTR { return area_of<false>(d, x); });
  define<1>(k.acosh, kCost, [](auto d, auto x) HWY_ATTR { return area_of<true>(d, x); });
  define<1>(k.atanh, kCost, [](auto d, auto x) HWY_ATTR { return atanh_of(d, x); });
  define<1>(k.erfc, kCost, [](auto d, auto x) HWY_ATTR { return erfc_of(d, x); });
  define<1>(k.lgamma, 2 * kCost, [](auto d, auto x) HWY_ATTR { return lgamma_of(d, x); });
  define<1>(k.digamma, 2 * kCost, [](auto d, auto x) HWY_ATTR { return digamma_of(d, x); });
  define<2>(k.logaddexp, kCost,
            [](auto d, auto a, auto b) HWY_ATTR { return logaddexp_of(d, a, b); });
  define<2>(k.xlogy, kPolynomial,
            [](auto d, auto x, auto y) HWY_ATTR { return xlogy_of(d, x, y); });
  define_with_halves<Rounding<kHalf, kHalf, kHalf>, Rounding<kHalf, kHalf, kNumber>>(
      k.lerp, [](auto d, auto a, auto b, auto w) HWY_ATTR { return lerp_of(d, a, b, w); });
}

void add_special_complex_functions(MathsKernels& k) {
  namespace c = complex_maths;
  using c::Z;
  using K = MathsKernels;
  constexpr float kCost = 8 * kPolynomial;
  define_complex<&K::asinh>(
      k, kCost, [](auto, Z z) HWY_ATTR { return c::times_i(c::arcsine<false>(c::over_i(z))); });
  define_complex<&K::acosh>(k, kCost, [](auto, Z z) HWY_ATTR {
    const Z turned = c::arcsine<true>(z);
    return Z{hn::Abs(turned.im), hn::CopySign(turned.re, z.im)};
  });
  define_complex<&K::atanh>(k, kCost,
                            [](auto, Z z) HWY_ATTR { return c::over_i(c::atan(c::times_i(z))); });
  const auto blend = []<class C>(auto d, C a, C b, C w) HWY_ATTR {
    const auto is_late = hn::Ge(w.re, hn::Set(d, 0.5));
    const C step = c::multiply(C{hn::Sub(w.re, hn::IfThenElseZero(is_late, hn::Set(d, 1))), w.im},
                               C{hn::Sub(b.re, a.re), hn::Sub(b.im, a.im)});
    return C{hn::Add(hn::IfThenElse(is_late, b.re, a.re), step.re),
             hn::Add(hn::IfThenElse(is_late, b.im, a.im), step.im)};
  };
  define_complex<&K::lerp, float, 3>(k, 4 * kStreaming, blend);
  define_complex<&K::lerp, double, 3>(k, 8 * kStreaming, blend);
  const auto phase = [](auto d, auto z) HWY_ATTR { return atan2_of(d, z.im, z.re); };
  define_complex<&K::angle, float, 1, float>(k, kPolynomial, phase);
  define_complex<&K::angle, double, 1, double>(k, 2 * kPolynomial, phase);
}
#endif

void add_special_vectors(MathsKernels& k) {
  define_with_halves<Exactly<kHalf, kHalf>>(
      k.copysign, [](auto, auto a, auto b) HWY_ATTR { return hn::CopySign(a, b); });
  define_with_halves<Rounding<kHalf>>(k.angle, []<class D>(D d, auto x) HWY_ATTR {
    const auto sign = hn::BroadcastSignBit(hn::BitCast(hn::RebindToSigned<D>(), x));
    const auto turn = hn::And(hn::BitCast(d, sign), hn::Set(d, std::numbers::pi));
    return hn::IfThenElse(hn::Eq(x, x), turn, x);
  });
  add_shift_loops<uint8_t>(k);
  add_shift_loops<int8_t>(k);
  add_shift_loops<int16_t>(k);
  add_shift_loops<int32_t>(k);
  add_shift_loops<int64_t>(k);
  add_pairing_loop<float>(k);
  add_pairing_loop<double>(k);
  add_replacing_loop<float>(k);
  add_replacing_loop<double>(k);
  add_replacing_loop<std::complex<float>, float>(k);
  add_replacing_loop<std::complex<double>, double>(k);
  define<2>(k.hypot, kPolynomial,
            [](auto d, auto a, auto b) HWY_ATTR { return hypot_of(d, a, b); });
  define<2>(k.huber, kStreaming, HuberCurve<false>());
  define<2>(k.smooth_l1, kOneDivision, HuberCurve<true>());
  define<1>(k.erfinv, 2 * kPolynomial, [](auto d, auto x) HWY_ATTR { return erfinv_of(d, x); });
#if HWY_NATIVE_FMA
  add_fine_functions(k);
  add_special_complex_functions(k);
#endif
}

}  // namespace
}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad {

HWY_EXPORT(add_special_vectors);

void kernels::add_special_vector_loops(MathsKernels& kernels) {
  TAPEGRAD_DISPATCH(add_special_vectors)(kernels);
}

}  // namespace tapegrad
#endif
