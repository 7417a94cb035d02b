// Exponentials and logarithms of float and double vectors, and the tools of the other vector maths.
// Include it after <hwy/foreach_target.h>.
//
// Note [Vector maths]
// Each function is within 2.5 ULP over the whole range, and right for NaN, infinities, signed zeros
// and subnormals. A lane's result does not depend on its neighbours, although a rare lane may send
// the whole vector down a slower branch. Many processors take over a hundred cycles for arithmetic
// on a subnormal number, so with FMA no step from a normal operand makes one: a tiny operand is
// kept out of the higher powers, and a subnormal result is put together from its bits.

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
#include <cstdint>
#include <limits>
#include <numbers>

#include "ops/src/maths/kernels/polynomials.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace vector_maths {

/// A constant as the sum of two numbers.
template <class T>
struct TwoParts {
  /// From two doubles, since a long double is no wider than one on Apple's Arm CPUs.
  constexpr TwoParts(double nearest, double rest)
      : high(static_cast<T>(nearest)), low(static_cast<T>(nearest - high + rest)) {}

  T high, low;
};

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
  /// Within this magnitude, exp is normal with room to spare.
  static constexpr T kExpModerate = kIsFloat ? 80 : 700;
  /// Beyond these, exp rounds to zero, and half of it to infinity.
  static constexpr T kExpLowest = kIsFloat ? -104 : -746;
  static constexpr T kExpHighest = kIsFloat ? 90 : 711;
};

/// The terms from `First` on, `Step` apart, by Horner's rule.
template <size_t First = 0, size_t Step = 1, class D, size_t Terms>
HWY_INLINE hn::Vec<D> polynomial(D d, hn::Vec<D> x, const hn::TFromD<D> (&terms)[Terms]) {
  if constexpr (First + Step >= Terms) {
    return hn::Set(d, terms[First]);
  } else {
    return hn::MulAdd(polynomial<First + Step, Step>(d, x, terms), x, hn::Set(d, terms[First]));
  }
}

/// x^2, plus too little to change 1. Neither it nor its square is subnormal.
template <class D>
HWY_INLINE hn::Vec<D> floored_square(D d, hn::Vec<D> x) {
  return hn::MulAdd(x, x, hn::Set(d, 0x1p-62));
}

/// `polynomial` in half the latency, by a chain of even terms and one of odd terms.
template <class D, size_t Terms>
HWY_INLINE hn::Vec<D> long_polynomial(D d, hn::Vec<D> x, const hn::TFromD<D> (&terms)[Terms]) {
  if constexpr (Terms <= 5) {
    return polynomial(d, x, terms);
  } else {
    const auto square = floored_square(d, x);
    const auto rest =
        hn::MulAdd(polynomial<2, 2>(d, square, terms), x, polynomial<1, 2>(d, square, terms));
    return hn::MulAdd(rest, x, hn::Set(d, terms[0]));
  }
}

/// Zero for an x that would not change 1, and whose powers might be subnormal.
template <class D>
HWY_INLINE hn::Vec<D> unless_tiny(D d, hn::Vec<D> x) {
  const auto limit = hn::Set(d, std::numeric_limits<hn::TFromD<D>>::epsilon() / 16);
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), limit), x);
}

template <class D>
HWY_INLINE hn::Vec<D> square_unless_tiny(D d, hn::Vec<D> x) {
  x = unless_tiny(d, x);
  return hn::Mul(x, x);
}

/// The smaller of the two, or x if it is NaN.
template <class V>
HWY_INLINE V clamp_max(V x, V limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  // x86's min and max return their second operand if either is NaN.
  return hn::Min(limit, x);
#else
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
#endif
}

/// The larger of the two, or x if it is NaN.
template <class V>
HWY_INLINE V clamp_min(V x, V limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(limit, x);
#else
  return hn::IfThenElse(hn::Lt(x, limit), limit, x);
#endif
}

template <class D>
HWY_INLINE hn::Mask<D> is_positive_normal(D d, hn::Vec<D> x) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  return hn::And(hn::Ge(x, hn::Set(d, Limits::min())), hn::Le(x, hn::Set(d, Limits::max())));
}

template <class D, class Careful, class... V>
HWY_NOINLINE hn::Vec<D> with_careful_lanes(D d, hn::Mask<D> good, hn::Vec<D> quick, Careful careful,
                                           V... operands) {
  struct Lanes {
    hn::TFromD<D> at[hn::MaxLanes(D())];
  };
  const auto lanes_of = [&](hn::Vec<D> x) HWY_ATTR {
    Lanes lanes;
    hn::StoreU(x, d, lanes.at);
    return lanes;
  };
  Lanes results = lanes_of(quick);
  [&](const Lanes& is_good, const auto&... in) HWY_ATTR {
    for (size_t i = 0; i < hn::Lanes(d); ++i) {
      if (is_good.at[i] == 0) results.at[i] = careful(in.at[i]...);
    }
  }(lanes_of(hn::IfThenElseZero(good, hn::Set(d, 1))), lanes_of(operands)...);
  return hn::LoadU(d, results.at);
}

/// `quick` in the `good` lanes. The scalar function `careful` computes the others.
template <class D, class... V>
HWY_INLINE hn::Vec<D> mended(D d, hn::Mask<D> good, hn::Vec<D> quick,
                             hn::TFromD<D> (*careful)(hn::TFromV<V>...), V... operands) {
  if (HWY_LIKELY(hn::AllTrue(d, good))) return quick;
  return with_careful_lanes(d, good, quick, careful, operands...);
}

/// x as n log(2) + r, for a whole n and a small r.
template <class D>
struct SplitExp {
  using V = hn::Vec<D>;
  using T = hn::TFromD<D>;
  using C = Constants<T>;

  HWY_INLINE explicit SplitExp(V x)
      : biased(hn::MulAdd(x, hn::Set(D(), std::numbers::log2e_v<T>), rounder())),
        n(hn::Sub(biased, rounder())),
        r_high(hn::NegMulAdd(n, hn::Set(D(), C::kLn2High), x)),
        r(hn::NegMulAdd(n, hn::Set(D(), C::kLn2Low), r_high)) {}

  static HWY_INLINE V rounder() { return hn::Set(D(), C::kRounder + C::kBias); }

  /// 2^k, for `k + rounder()`.
  static HWY_INLINE V power_of_two(V biased_exponent) {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<D>(), biased_exponent);
    return hn::BitCast(D(), hn::ShiftLeft<C::kMantissaBits>(bits));
  }

  /// 2^n.
  HWY_INLINE V scale() const { return power_of_two(biased); }
  /// exp(r) - 1.
  HWY_INLINE V growth() const {
    return hn::MulAdd(r, hn::Mul(r, long_polynomial(D(), r, C::kExp)), r);
  }

  V biased, n;
  /// Exact. r is this less `n * kLn2Low`.
  V r_high;
  V r;
};

/// `factor * exp(x) + Addend`, for an x within kExpModerate.
template <int Addend = 0, class D>
HWY_INLINE hn::Vec<D> times_moderate_exp(D d, hn::Vec<D> factor, hn::Vec<D> x) {
  const SplitExp<D> split(x);
  const auto scale = hn::Mul(factor, split.scale());
  const auto base = Addend == 0 ? scale : hn::Add(scale, hn::Set(d, Addend));
  return hn::MulAdd(split.growth(), scale, base);
}

/// `factor * exp(x)`, for any x and a factor within a thousand.
template <class D>
HWY_NOINLINE hn::Vec<D> times_far_exp(D d, hn::Vec<D> factor, hn::Vec<D> x) {
  using T = hn::TFromD<D>;
  using C = Constants<T>;
  const hn::RebindToUnsigned<D> du;
  const auto bits = [&](hn::Vec<D> value) HWY_ATTR { return hn::BitCast(du, value); };
  const auto vanishes = hn::Lt(x, hn::Set(d, C::kExpLowest - 8));
  const SplitExp<D> split(clamp_max(hn::IfThenZeroElse(vanishes, x), hn::Set(d, C::kExpHighest)));

  // The result, moved towards 1 by 2^80.
  const auto is_low = hn::Lt(x, hn::Set(d, 1));
  const auto move = hn::IfThenElse(is_low, hn::Set(d, 80), hn::Set(d, -80));
  const auto scale = hn::Mul(hn::Abs(factor), split.power_of_two(hn::Add(split.biased, move)));
  const auto moved = hn::IfThenZeroElse(vanishes, hn::MulAdd(split.growth(), scale, scale));

  // An addition rounds a subnormal result, and leaves its digits in the low bits.
  const auto least = hn::Set(d, std::numeric_limits<T>::min() * T{0x1p80});
  const auto subnormal = hn::BitCast(d, hn::Sub(bits(hn::Add(moved, least)), bits(least)));
  const auto exponent = hn::Set(du, hwy::MakeUnsigned<T>{80} << C::kMantissaBits);
  const auto normal = hn::BitCast(d, hn::Sub(bits(moved), exponent));
  const auto low = hn::IfThenElse(hn::Lt(moved, least), subnormal, normal);
  return hn::CopySign(hn::IfThenElse(is_low, low, hn::Mul(moved, hn::Set(d, 0x1p80))), factor);
}

/// `factor * exp(x)` in the lanes that are `far`, and y in the others.
template <class D>
HWY_INLINE hn::Vec<D> with_far_exp(D d, hn::Mask<D> far, hn::Vec<D> y, hn::Vec<D> factor,
                                   hn::Vec<D> x) {
  if (HWY_LIKELY(hn::AllFalse(d, far))) return y;
  return hn::IfThenElse(far, times_far_exp(d, factor, x), y);
}

/// A positive normal x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
template <class D>
struct SplitLog {
  using V = hn::Vec<D>;
  using T = hn::TFromD<D>;
  using C = Constants<T>;

  HWY_INLINE explicit SplitLog(V x) {
    const D d;
    const hn::RebindToUnsigned<D> du;
    const auto one = hn::Set(d, 1);
    const auto rounder = hn::Set(d, C::kRounder);
    const auto lowest = hn::BitCast(du, hn::Set(d, std::numbers::sqrt2_v<T> / 2));
    const auto carried = hn::Add(hn::BitCast(du, x), hn::Sub(hn::BitCast(du, one), lowest));
    const auto field = hn::BitCast(d, hn::ShiftRight<C::kMantissaBits>(carried));
    n = hn::Sub(hn::Or(field, rounder), hn::Set(d, C::kRounder + C::kBias));
    const auto mantissa = hn::And(carried, hn::Set(du, hwy::MantissaMask<T>()));
    f = hn::Sub(hn::BitCast(d, hn::Add(mantissa, lowest)), one);
  }

  /// `log(x) + small`, to a base of 2 or 10, or for 0 the natural one.
  template <int Base = 0>
  HWY_INLINE V logarithm(V small) const {
    const D d;
    // log(1 + f) = 2 atanh(s) = f - s (f - s^2 P(s^2)), which keeps the leading term exact.
    const auto s = hn::Div(f, hn::Add(f, hn::Set(d, 2)));
    const auto z = hn::Mul(s, s);
    const auto factor = hn::NegMulAdd(z, long_polynomial(d, z, C::kLog), f);
    if constexpr (Base == 0) {
      const auto rest = hn::NegMulAdd(s, factor, hn::MulAdd(n, hn::Set(d, C::kLn2Low), small));
      return hn::MulAdd(n, hn::Set(d, C::kLn2High), hn::Add(f, rest));
    } else {
      // The logarithms of e and of 2.
      constexpr auto kUnit = Base == 2 ? TwoParts<T>(1.4426950408889634, 2.0355273740931033e-17)
                                       : TwoParts<T>(0.4342944819032518, 1.098319650216765e-17);
      constexpr auto kOctave =
          Base == 2 ? TwoParts<T>(1, 0) : TwoParts<T>(0.3010299956639812, -2.8037281277851704e-18);
      auto sum = hn::MulAdd(n, hn::Set(d, kOctave.low), hn::Mul(f, hn::Set(d, kUnit.low)));
      sum = hn::MulAdd(hn::NegMulAdd(s, factor, small), hn::Set(d, kUnit.high), sum);
      return hn::MulAdd(n, hn::Set(d, kOctave.high), hn::MulAdd(f, hn::Set(d, kUnit.high), sum));
    }
  }

  V n, f;
};

/// y, or the logarithm of x where that is not finite.
template <class D>
HWY_INLINE hn::Vec<D> with_limits_of_log(D d, hn::Vec<D> x, hn::Vec<D> y) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  y = hn::IfThenElse(hn::Lt(x, hn::Set(d, Limits::infinity())), y, x);
  y = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, Limits::quiet_NaN()), y);
  return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -Limits::infinity()), y);
}

}  // namespace vector_maths

/// `factor * exp(x)`, for a factor within a thousand. It may be normal although exp(x) is not.
template <class D>
HWY_INLINE hn::Vec<D> times_exp(D d, hn::Vec<D> factor, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto far = hn::Gt(hn::Abs(x), hn::Set(d, Constants<hn::TFromD<D>>::kExpModerate));
  if (HWY_UNLIKELY(!hn::AllFalse(d, far))) return times_far_exp(d, factor, x);
  return times_moderate_exp(d, factor, x);
}

/// exp(x), which stays on the quick branch for masked scores.
template <class D>
HWY_INLINE hn::Vec<D> exp_of(D d, hn::Vec<D> x) {
  const auto vanishes = hn::Lt(x, hn::Set(d, vector_maths::Constants<hn::TFromD<D>>::kExpLowest));
  return hn::IfThenZeroElse(vanishes, times_exp(d, hn::Set(d, 1), hn::IfThenZeroElse(vanishes, x)));
}

/// To a base of 2 or 10, which needs FMA, or else the natural logarithm.
template <int Base = 0, class D>
HWY_INLINE hn::Vec<D> log_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  SplitLog<D> split(x);
  const bool is_plain = hn::AllTrue(d, is_positive_normal(d, x));
  if (HWY_UNLIKELY(!is_plain)) {
    const auto is_small = hn::Lt(x, hn::Set(d, 1));
    split = SplitLog<D>(hn::IfThenElse(is_small, hn::Mul(x, hn::Set(d, 0x1p60)), x));
    split.n = hn::Sub(split.n, hn::IfThenElseZero(is_small, hn::Set(d, 60)));
  }
  const auto y = split.template logarithm<Base>(hn::Zero(d));
  return HWY_LIKELY(is_plain) ? y : with_limits_of_log(d, x, y);
}

/// log(1 + x), for a finite x above -1.
template <class D>
HWY_INLINE hn::Vec<D> finite_log1p_of(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1);
  const auto sum = hn::Add(one, x);
  const auto rounding_error = hn::Sub(x, hn::Sub(sum, one));
  return vector_maths::SplitLog<D>(sum).logarithm(hn::Div(rounding_error, sum));
}

template <class D>
HWY_INLINE hn::Vec<D> log1p_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto sum = hn::Add(hn::Set(d, 1), x);
  const auto y = hn::CopySign(finite_log1p_of(d, x), x);
  if (HWY_LIKELY(hn::AllTrue(d, is_positive_normal(d, sum)))) return y;
  return with_limits_of_log(d, sum, y);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
