// expm1, the hyperbolic functions, powers and floor division: see Note [Vector maths]. All but
// `sqrt_of` and `inverse_square_of` need FMA. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_POWERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_POWERS_INL_H
#undef TAPEGRAD_POWERS_INL_H
#else
#define TAPEGRAD_POWERS_INL_H
#endif

#include "ops/src/maths/kernels/floor_division.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace vector_maths {

/// sinh(a) or cosh(a), for a from 0 to kExpModerate.
template <bool Cosine, class D>
HWY_INLINE hn::Vec<D> moderate_hyperbolic(D d, hn::Vec<D> a) {
  using C = Constants<hn::TFromD<D>>;
  // The addition formula for n log(2) + r. The even terms of exp(r) are cosh(r), and the odd sinh.
  const SplitExp<D> split(a);
  const auto less_one = hn::Sub(split.rounder(), hn::Set(d, 1));
  const auto rising = split.power_of_two(hn::Add(less_one, split.n));
  const auto falling = split.power_of_two(hn::Sub(less_one, split.n));
  const auto value = Cosine ? hn::Add(rising, falling) : hn::Sub(rising, falling);
  const auto slope = Cosine ? hn::Sub(rising, falling) : hn::Add(rising, falling);
  const auto z = square_unless_tiny(d, split.r);
  const auto even = hn::Mul(z, polynomial<0, 2>(d, z, C::kExp));
  const auto odd = hn::MulSub(hn::Mul(split.r, z), polynomial<1, 2>(d, z, C::kExp),
                              hn::Mul(split.n, hn::Set(d, C::kLn2Low)));
  return hn::Add(hn::MulAdd(slope, split.r_high, value),
                 hn::MulAdd(value, even, hn::Mul(slope, odd)));
}

/// A number to more than the working precision.
template <class D>
struct Sum {
  hn::Vec<D> high, low;
};

/// `a + b` exactly, for an a that is zero or the larger.
template <class D>
HWY_INLINE Sum<D> exact_sum(D /*d*/, hn::Vec<D> a, hn::Vec<D> b) {
  const auto high = hn::Add(a, b);
  return {high, hn::Add(hn::Sub(a, high), b)};
}

template <class D>
HWY_INLINE Sum<D> product(D /*d*/, hn::Vec<D> a, Sum<D> b) {
  const auto high = hn::Mul(a, b.high);
  return {high, hn::MulAdd(a, b.low, hn::MulSub(a, b.high, high))};
}

/// The logarithm of a positive normal x, with a dozen extra bits.
template <class D>
HWY_INLINE Sum<D> fine_log(D d, hn::Vec<D> x) {
  using T = hn::TFromD<D>;
  using C = Constants<T>;
  constexpr TwoParts<T> kTwoThirds(2.0 / 3, 0x1p-53 / 3);
  const SplitLog<D> split(x);
  const auto two = hn::Set(d, 2);
  // log(1 + f) = 2 atanh(s), for s = f / (2 + f).
  const auto s = hn::Div(split.f, hn::Add(split.f, two));
  const auto z = hn::Mul(s, s);
  const Sum<D> cube = product(d, s, Sum<D>{z, hn::MulSub(s, s, z)});
  const Sum<D> cubic = product(d, hn::Set(d, kTwoThirds.high), cube);
  const auto higher = hn::MulAdd(z, polynomial(d, z, C::kFineLog), hn::Set(d, kTwoThirds.low));
  // The division's remainder adds itself times 1 / (1 + s), which this series is near enough to.
  const auto remainder = hn::NegMulAdd(s, split.f, hn::NegMulAdd(s, two, split.f));
  const auto first_order = hn::Sub(hn::Set(d, 1), s);
  const auto weight = hn::MulAdd(first_order, hn::MulAdd(z, z, z), first_order);
  const Sum<D> series = exact_sum(d, hn::Add(s, s), cubic.high);
  const Sum<D> whole = exact_sum(d, hn::Mul(split.n, hn::Set(d, C::kLn2High)), series.high);
  const auto errors = hn::MulAdd(remainder, weight, hn::Add(cubic.low, series.low));
  const auto low = hn::MulAdd(split.n, hn::Set(d, C::kLn2Low), hn::Add(whole.low, errors));
  return {whole.high, hn::MulAdd(cube.high, higher, low)};
}

/// `exp(x) / 2^n` for the `split` of x, near enough that a power which fits comes out exact.
template <class D>
HWY_INLINE hn::Vec<D> fine_mantissa(D d, Sum<D> x, const SplitExp<D>& split) {
  using C = Constants<hn::TFromD<D>>;
  const auto r_high = hn::NegMulAdd(split.n, hn::Set(d, C::kLn2High), x.high);
  const auto r_low = hn::NegMulAdd(split.n, hn::Set(d, C::kLn2Low), x.low);
  const auto r = unless_tiny(d, hn::Add(r_high, r_low));
  const Sum<D> linear = exact_sum(d, hn::Set(d, 1), r_high);
  const auto rest =
      hn::MulAdd(hn::Mul(r, r), long_polynomial(d, r, C::kExp), hn::Add(linear.low, r_low));
  return hn::Add(linear.high, rest);
}

template <class D>
HWY_NOINLINE hn::Vec<D> far_fine_exp(D d, hn::Vec<D> high, hn::Vec<D> low) {
  using C = Constants<hn::TFromD<D>>;
  const auto clamped =
      clamp_max(clamp_min(high, hn::Set(d, C::kExpLowest - 1)), hn::Set(d, C::kExpHighest));
  // The low part of a huge product may be huge too, or NaN.
  const Sum<D> x = {clamped, hn::IfThenElseZero(hn::Eq(clamped, high), low)};
  const SplitExp<D> split(hn::Add(x.high, x.low));
  // 2^n may not fit, so it is applied in two halves.
  const auto half = hn::MulAdd(split.n, hn::Set(d, 0.5), split.rounder());
  const auto rest = hn::Sub(split.biased, hn::Sub(half, split.rounder()));
  return hn::Mul(hn::Mul(fine_mantissa(d, x, split), split.power_of_two(half)),
                 split.power_of_two(rest));
}

template <class D>
HWY_INLINE hn::Vec<D> fine_exp(D d, Sum<D> x) {
  const auto far = hn::Gt(hn::Abs(x.high), hn::Set(d, Constants<hn::TFromD<D>>::kExpModerate));
  if (HWY_UNLIKELY(!hn::AllFalse(d, far))) return far_fine_exp(d, x.high, x.low);
  const SplitExp<D> split(hn::Add(x.high, x.low));
  return hn::Mul(fine_mantissa(d, x, split), split.scale());
}

}  // namespace vector_maths

template <class D>
HWY_INLINE hn::Vec<D> expm1_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using C = Constants<hn::TFromD<D>>;
  const auto one = hn::Set(d, 1);
  const auto limit = hn::Set(d, C::kExpModerate);
  const SplitExp<D> split(clamp_max(clamp_min(x, hn::Set(d, -40)), limit));
  const auto scale = split.scale();
  const auto r = unless_tiny(d, split.r);
  const auto rest = hn::MulSub(hn::Mul(r, r), long_polynomial(d, r, C::kExp),
                               hn::Mul(split.n, hn::Set(d, C::kLn2Low)));
  const auto y = hn::MulAdd(scale, rest, hn::MulAdd(scale, split.r_high, hn::Sub(scale, one)));
  return with_far_exp(d, hn::Gt(x, limit), hn::CopySign(y, x), one, x);
}

template <bool Cosine, class D>
HWY_INLINE hn::Vec<D> hyperbolic_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto limit = hn::Set(d, Constants<hn::TFromD<D>>::kExpModerate);
  const auto a = hn::Abs(x);
  const auto moderate = moderate_hyperbolic<Cosine>(d, clamp_max(a, limit));
  const auto y = with_far_exp(d, hn::Gt(a, limit), moderate, hn::Set(d, 0.5), a);
  return Cosine ? y : hn::CopySign(y, x);
}

template <class D>
HWY_INLINE hn::Vec<D> pow_of(D d, hn::Vec<D> x, hn::Vec<D> y) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  const auto zero = hn::Zero(d);
  const auto is_normal = is_positive_normal(d, hn::Abs(x));
  const auto a = hn::IfThenElse(is_normal, hn::Abs(x), hn::Set(d, 1));
  const Sum<D> exponent = product(d, y, fine_log(d, a));
  const auto is_sure = hn::And(is_normal, hn::Eq(exponent.high, exponent.high));
  const auto power = fine_exp(d, exponent);
  if (HWY_LIKELY(hn::AllTrue(d, hn::And(is_sure, hn::Gt(x, zero))))) return power;

  const auto is_zero = hn::And(hn::Eq(x, zero), hn::Gt(y, zero));
  const auto is_whole = hn::Eq(hn::Floor(y), y);
  const auto half = hn::Mul(y, hn::Set(d, 0.5));
  const auto is_odd = hn::AndNot(hn::Eq(hn::Floor(half), half), is_whole);
  const auto quick = hn::IfThenElse(
      hn::AndNot(is_whole, hn::Lt(x, zero)), hn::NaN(d),
      hn::CopySign(hn::IfThenZeroElse(is_zero, power), hn::IfThenElseZero(is_odd, x)));
  return mended(
      d, hn::Or(is_sure, is_zero), quick, +[](T base, T to) { return std::pow(base, to); }, x, y);
}

/// `exp(x * (high + low))`, for the logarithm of a base in two parts.
template <class D>
HWY_INLINE hn::Vec<D> power_of_base(D d, hn::Vec<D> x, hn::Vec<D> high, hn::Vec<D> low) {
  using namespace vector_maths;
  return fine_exp(d, product(d, x, Sum<D>{high, low}));
}

/// Correctly rounded. For doubles, AVX-512's instruction is slower than Newton's method.
template <class D>
HWY_INLINE hn::Vec<D> sqrt_of([[maybe_unused]] D d, hn::Vec<D> x) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(hn::TFromD<D>) == 8) {
    const auto is_nonzero = hn::Not(hn::Eq(x, hn::Zero(d)));
    // The residual of a tiny number might be subnormal.
    if (!hn::AllFalse(d, hn::And(is_nonzero, hn::Lt(x, hn::Set(d, 0x1p-800))))) return hn::Sqrt(x);
    const hn::Vec<D> inverse{_mm512_maskz_rsqrt14_pd(is_nonzero.raw, x.raw)};
    auto root = hn::Mul(x, inverse);
    auto slope = hn::Mul(inverse, hn::Set(d, 0.5));
    const auto error = hn::NegMulAdd(root, slope, hn::Set(d, 0.5));
    root = hn::MulAdd(root, error, root);
    slope = hn::MulAdd(slope, error, slope);
    root = hn::NegMulAdd(hn::MulSub(root, root, x), slope, root);
    // The slope has 27 good bits, so the true root lies between these two.
    const auto step = hn::Mul(hn::MulSub(root, root, x), slope);
    const auto near = hn::NegMulAdd(step, hn::Set(d, 1 - 0x1p-25), root);
    const auto far = hn::NegMulAdd(step, hn::Set(d, 1 + 0x1p-25), root);
    if (HWY_LIKELY(hn::AllTrue(d, hn::Eq(near, far)))) return hn::CopySign(near, x);
  }
#endif
  return hn::Sqrt(x);
}

/// `1 / x^2`. It takes a second division only where the square is out of range.
template <class D>
HWY_INLINE hn::Vec<D> inverse_square_of(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1);
  const auto square = hn::Mul(x, x);
  const auto fits = vector_maths::is_positive_normal(d, square);
  const auto quick = hn::Div(one, square);
  if (HWY_LIKELY(hn::AllTrue(d, fits))) return quick;
  return hn::IfThenElse(fits, quick, hn::Div(hn::Div(one, x), x));
}

/// The quotient rounded down, or its remainder.
template <bool Remainder, class D>
HWY_INLINE hn::Vec<D> floor_division_of(D d, hn::Vec<D> a, hn::Vec<D> b) {
  using T = hn::TFromD<D>;
  const auto quotient = hn::Floor(hn::Div(a, b));
  const auto rest = hn::NegMulAdd(quotient, b, a);
  // The division may have rounded up to a whole number. Then the rest is exact, and of the wrong
  // sign.
  const auto overshot = hn::Lt(hn::Xor(rest, hn::And(b, hn::SignBit(d))), hn::Zero(d));
  const auto good =
      hn::And(hn::Lt(hn::Abs(quotient), hn::Set(d, 0.25 / std::numeric_limits<T>::epsilon())),
              hn::Lt(hn::Abs(b), hn::Inf(d)));
  if constexpr (Remainder) {
    const auto quick = hn::CopySign(hn::Add(rest, hn::IfThenElseZero(overshot, b)), b);
    return vector_maths::mended(d, good, quick, kernels::floor_remainder<T>, a, b);
  } else {
    const auto quick = hn::Sub(quotient, hn::IfThenElseZero(overshot, hn::Set(d, 1)));
    return vector_maths::mended(d, good, quick, kernels::floor_quotient<T>, a, b);
  }
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
