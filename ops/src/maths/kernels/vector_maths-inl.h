// Vector maths for float and double: within 2.5 ULP over the whole range, with or without FMA, and
// right for NaN, infinities, signed zeros and subnormals. Include it after <hwy/foreach_target.h>.

// Highway's guard, which lets the header in once for each instruction set.
#if defined(TAPEGRAD_VECTOR_MATHS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_VECTOR_MATHS_INL_H
#undef TAPEGRAD_VECTOR_MATHS_INL_H
#else
#define TAPEGRAD_VECTOR_MATHS_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>

#include "ops/src/maths/kernels/polynomials.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace vector_maths {

template <class T>
struct Constants : Polynomials<T> {
  static constexpr bool kIsFloat = sizeof(T) == 4;
  static constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  /// Adding this rounds to an integer, and leaves that integer in the low bits.
  static constexpr T kRounder = kIsFloat ? 0x1.8p23 : 0x1.8p52;
  /// log(2) in two parts. The first is short enough that its product with an exponent is exact.
  static constexpr T kLn2High = kIsFloat ? 0x1.62e4p-1 : 0x1.62e42fefap-1;
  static constexpr T kLn2Low = kIsFloat ? 1.4286068203094173e-06 : 1.6465949582897082e-12;
  /// pi / 2 in three parts. The first two have exact products with any whole number up to
  /// kFarAngle.
  static constexpr T kQuarterTurn[] = {kIsFloat ? 0x1.92p0 : 0x1.921fb5p0,
                                       kIsFloat ? 0x1.fb4p-12 : 0x1.110b46p-26,
                                       kIsFloat ? 7.549789954891882e-08 : 6.123233995736766e-17};
  static constexpr T kFarAngle = kIsFloat ? 0x1p12 : 0x1p26;
  /// Beyond these, exp rounds to zero or infinity.
  static constexpr T kExpLowest = kIsFloat ? -104 : -746;
  static constexpr T kExpHighest = kIsFloat ? 89 : 710;
  /// Beyond these, tanh and erf round to one.
  static constexpr T kTanhSaturation = kIsFloat ? 10 : 20;
  static constexpr T kErfSaturation = kIsFloat ? 4 : 6;
};

template <size_t First = 0, class D, size_t Terms>
HWY_INLINE hn::Vec<D> polynomial(D d, hn::Vec<D> x, const hn::TFromD<D> (&terms)[Terms]) {
  if constexpr (First + 1 == Terms) {
    return hn::Set(d, terms[First]);
  } else {
    return hn::MulAdd(polynomial<First + 1>(d, x, terms), x, hn::Set(d, terms[First]));
  }
}

/// The smaller of the two, or x if it is NaN.
template <class V>
HWY_INLINE V clamp_max(V x, V limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  // x86's min returns its second operand if either is NaN.
  return hn::Min(limit, x);
#else
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
#endif
}

/// The number whose exponent field is the low bits of `biased`.
template <class D, class Bits>
HWY_INLINE hn::Vec<D> power_of_two(D d, Bits biased) {
  return hn::BitCast(d, hn::ShiftLeft<Constants<hn::TFromD<D>>::kMantissaBits>(biased));
}

/// Splits exp(x) into 2^n (1 + q). Returns q, and puts n + Offset in the low bits of `exponent`.
template <int Offset, class D, class Bits>
HWY_INLINE hn::Vec<D> split_exp(D d, hn::Vec<D> x, Bits& exponent) {
  using T = hn::TFromD<D>;
  using C = Constants<T>;
  const auto rounder = hn::Set(d, C::kRounder + Offset);
  const auto rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<T>), rounder);
  exponent = hn::BitCast(hn::RebindToUnsigned<D>(), rounded);
  const auto n = hn::Sub(rounded, rounder);
  const auto r =
      hn::NegMulAdd(n, hn::Set(d, C::kLn2Low), hn::NegMulAdd(n, hn::Set(d, C::kLn2High), x));
  return hn::MulAdd(hn::Mul(r, r), polynomial(d, r, C::kExp), r);
}

/// exp(x) + Addend, for an x whose exp is a normal number.
template <int Addend, class D>
HWY_INLINE hn::Vec<D> moderate_exp_plus(D d, hn::Vec<D> x) {
  auto exponent = hn::Zero(hn::RebindToUnsigned<D>());
  const auto q = split_exp<Constants<hn::TFromD<D>>::kBias>(d, x, exponent);
  const auto scale = power_of_two(d, exponent);
  return hn::MulAdd(q, scale, Addend == 0 ? scale : hn::Add(scale, hn::Set(d, Addend)));
}

/// `factor * exp(x)` in one rounding, for an x that is at most a little beyond exp's range.
template <class D>
HWY_INLINE hn::Vec<D> times_exp(D d, hn::Vec<D> factor, hn::Vec<D> x) {
  auto exponent = hn::Zero(hn::RebindToUnsigned<D>());
  const auto q = split_exp<2 * Constants<hn::TFromD<D>>::kBias>(d, x, exponent);
  // 2^n comes in two factors, since it may be out of range when the result is not.
  const auto half = hn::ShiftRight<1>(exponent);
  const auto first = hn::Mul(factor, power_of_two(d, half));
  return hn::Mul(hn::MulAdd(q, first, first), power_of_two(d, hn::Sub(exponent, half)));
}

/// `top / (1 + e)`, for a finite top and e from 0 to 1.
template <class D>
HWY_INLINE hn::Vec<D> over_one_plus(D d, hn::Vec<D> top, hn::Vec<D> e) {
  const auto one = hn::Set(d, 1);
  const auto sum = hn::Add(one, e);
  const auto quotient = hn::Div(top, sum);
  // Compensates for the sum's rounding error; 1 - e / 2 is near enough to 1 / sum.
  const auto rounding_error = hn::Sub(e, hn::Sub(sum, one));
  const auto relative = hn::Mul(rounding_error, hn::NegMulAdd(e, hn::Set(d, 0.5), one));
  return hn::NegMulAdd(quotient, relative, quotient);
}

/// Has the C library compute the sine or cosine in the lanes that `needed` selects.
template <bool Cosine, class D>
HWY_NOINLINE hn::Vec<D> with_library_sine(D d, hn::Mask<D> needed, hn::Vec<D> x, hn::Vec<D> y) {
  hn::TFromD<D> lanes[hn::MaxLanes(d)];
  hn::StoreU(hn::IfThenElseZero(needed, x), d, lanes);
  for (auto& angle : lanes) angle = Cosine ? std::cos(angle) : std::sin(angle);
  return hn::IfThenElse(needed, hn::LoadU(d, lanes), y);
}

}  // namespace vector_maths

template <class D>
HWY_INLINE hn::Vec<D> exp_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using C = Constants<hn::TFromD<D>>;
  // Masked scores are common, and many processors are slow to underflow: keep those lanes out.
  const auto vanishes = hn::Lt(x, hn::Set(d, C::kExpLowest));
  x = clamp_max(hn::IfThenZeroElse(vanishes, x), hn::Set(d, C::kExpHighest));
  return hn::IfThenZeroElse(vanishes, times_exp(d, hn::Set(d, 1), x));
}

/// exp(x) - 1, for x that is not positive.
template <class D>
HWY_INLINE hn::Vec<D> expm1_of_negative(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto depth =
      clamp_max(hn::Abs(x), hn::Set(d, 2 * Constants<hn::TFromD<D>>::kTanhSaturation));
  return hn::CopySign(moderate_exp_plus<-1>(d, hn::Neg(depth)), x);
}

template <class D>
HWY_INLINE hn::Vec<D> log_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  using C = Constants<T>;
  using Limits = std::numeric_limits<T>;
  const hn::RebindToUnsigned<D> du;
  const auto bits = [&](T value) HWY_ATTR { return hn::BitCast(du, hn::Set(d, value)); };
  const auto one = hn::Set(d, 1);

  // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto subnormal = hn::Lt(x, hn::Set(d, Limits::min()));
  const auto normal = hn::IfThenElse(subnormal, hn::Mul(x, hn::Set(d, 0x1p60)), x);
  const auto carry = hn::Sub(bits(1), bits(std::numbers::sqrt2_v<T> / 2));
  const auto field = hn::ShiftRight<C::kMantissaBits>(hn::Add(hn::BitCast(du, normal), carry));
  const auto offset =
      hn::Add(hn::Set(d, C::kRounder + C::kBias), hn::IfThenElseZero(subnormal, hn::Set(d, 60)));
  const auto n = hn::Sub(hn::BitCast(d, hn::Or(field, bits(C::kRounder))), offset);
  const auto unscaled =
      hn::Sub(hn::Add(hn::BitCast(du, normal), bits(1)), hn::ShiftLeft<C::kMantissaBits>(field));
  const auto f = hn::Sub(hn::BitCast(d, unscaled), one);

  // log(1 + f) = 2 atanh(s) = f - s (f - s^2 P(s^2)), which keeps the leading term exact.
  const auto s = hn::Div(f, hn::Add(f, hn::Set(d, 2)));
  const auto z = hn::Mul(s, s);
  const auto rest = hn::NegMulAdd(s, hn::NegMulAdd(z, polynomial(d, z, C::kLog), f),
                                  hn::Mul(n, hn::Set(d, C::kLn2Low)));
  auto y = hn::MulAdd(n, hn::Set(d, C::kLn2High), hn::Add(f, rest));

  y = hn::IfThenElse(hn::Lt(x, hn::Set(d, Limits::infinity())), y, x);
  y = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, Limits::quiet_NaN()), y);
  return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -Limits::infinity()), y);
}

/// log(1 + x), for x from 0 to 1.
template <class D>
HWY_INLINE hn::Vec<D> log1p_of_fraction(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1);
  const auto sum = hn::Add(one, x);
  const auto rounding_error = hn::Sub(x, hn::Sub(sum, one));
  return hn::Add(log_of(d, sum), hn::Div(rounding_error, sum));
}

template <class D>
HWY_INLINE hn::Vec<D> tanh_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using C = Constants<hn::TFromD<D>>;
  const auto a = clamp_max(hn::Abs(x), hn::Set(d, C::kTanhSaturation));
  const auto z = hn::Mul(a, a);
  const auto inner = hn::MulAdd(hn::Mul(a, z), polynomial(d, z, C::kTanh), a);
  const auto outer =
      hn::Sub(hn::Set(d, 1), hn::Div(hn::Set(d, 2), moderate_exp_plus<1>(d, hn::Add(a, a))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, hn::Set(d, 0.625)), inner, outer), x);
}

template <bool Cosine, class D>
HWY_INLINE hn::Vec<D> sine_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  using C = Constants<T>;
  const hn::RebindToUnsigned<D> du;

  // x = n pi / 2 + r, where only the last subtraction rounds. A cosine is a quarter turn ahead.
  const auto rounder = hn::Set(d, C::kRounder + (Cosine ? 1 : 0));
  const auto rounded = hn::MulAdd(x, hn::Set(d, 2 * std::numbers::inv_pi_v<T>), rounder);
  const auto n = hn::Sub(rounded, rounder);
  const auto rest = hn::Mul(n, hn::Set(d, C::kQuarterTurn[2]));
  const auto r = hn::Sub(hn::NegMulAdd(n, hn::Set(d, C::kQuarterTurn[1]),
                                       hn::NegMulAdd(n, hn::Set(d, C::kQuarterTurn[0]), x)),
                         rest);

  const auto z = hn::Mul(r, r);
  const auto sine = hn::CopySign(hn::MulAdd(hn::Mul(r, z), polynomial(d, z, C::kSin), r), r);
  const auto cosine = hn::MulAdd(z, polynomial(d, z, C::kCos), hn::Set(d, 1));
  const auto quarters = hn::BitCast(du, rounded);
  const auto is_odd = hn::RebindMask(d, hn::TestBit(quarters, hn::Set(du, 1)));
  const auto sign = hn::ShiftLeft<8 * sizeof(T) - 1>(hn::ShiftRight<1>(quarters));
  const auto y = hn::Xor(hn::IfThenElse(is_odd, cosine, sine), hn::BitCast(d, sign));

  // For large x, or very near a multiple of pi / 2, r needs more digits of pi.
  const auto hard = hn::Or(hn::Gt(hn::Abs(x), hn::Set(d, C::kFarAngle)),
                           hn::Lt(hn::Abs(r), hn::Mul(hn::Abs(rest), hn::Set(d, 8))));
  return HWY_LIKELY(hn::AllFalse(d, hard)) ? y : with_library_sine<Cosine>(d, hard, x, y);
}

template <class D>
HWY_INLINE hn::Vec<D> sigmoid_of(D d, hn::Vec<D> x) {
  const auto e = exp_of(d, hn::Neg(hn::Abs(x)));
  const auto top = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), e, hn::Set(d, 1));
  return vector_maths::over_one_plus(d, top, e);
}

/// x sigmoid(x). Not computed as that product: for very negative x, sigmoid underflows before the
/// result does.
template <class D>
HWY_INLINE hn::Vec<D> silu_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto saturation = hn::Set(d, 8 - Constants<hn::TFromD<D>>::kExpLowest);
  const auto a = clamp_max(hn::Abs(x), saturation);
  const auto top = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), times_exp(d, a, hn::Neg(a)), a);
  const auto size = over_one_plus(d, top, times_exp(d, hn::Set(d, 1), hn::Neg(a)));
  return hn::IfThenElse(hn::Gt(x, saturation), x, hn::CopySignToAbs(size, x));
}

template <class D>
HWY_INLINE hn::Vec<D> erf_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using C = Constants<hn::TFromD<D>>;
  const auto one = hn::Set(d, 1);
  const auto a = clamp_max(hn::Abs(x), hn::Set(d, C::kErfSaturation));
  const auto inner = hn::MulAdd(a, polynomial(d, hn::Mul(a, a), C::kErf), a);
  const auto tail = moderate_exp_plus<0>(d, polynomial(d, hn::Sub(a, one), C::kErfTail));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, one), inner, hn::Sub(one, tail)), x);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
