// Internal interface, open to grad_ops/src/maths/.
// lgamma and its first two derivatives: see Note [Vector maths]. All but `trigamma_of` need FMA.
// Below zero each is a difference, whose error is on the scale of its terms. Include it after
// <hwy/foreach_target.h>.

#if defined(TAPEGRAD_GAMMA_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_GAMMA_INL_H
#undef TAPEGRAD_GAMMA_INL_H
#else
#define TAPEGRAD_GAMMA_INL_H
#endif

#include "ops/src/maths/kernels/powers-inl.h"
#include "ops/src/maths/special/kernels/polygamma.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace vector_maths {

/// `a + b` exactly, whichever is the larger.
template <class D>
HWY_INLINE Sum<D> unordered_sum(D /*d*/, hn::Vec<D> a, hn::Vec<D> b) {
  const auto high = hn::Add(a, b);
  const auto from_b = hn::Sub(high, a);
  return {high, hn::Add(hn::Sub(a, hn::Sub(high, from_b)), hn::Sub(b, from_b))};
}

/// Whether x is normal, not a pole, and far enough from the end of the range.
template <class D>
HWY_INLINE hn::Mask<D> suits_gamma(D d, hn::Vec<D> x) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  const auto distance = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(x, hn::Round(x)), x);
  return hn::And(hn::Ge(hn::Abs(distance), hn::Set(d, Limits::min())),
                 hn::Lt(x, hn::Set(d, Limits::max() / 4096)));
}

/// Below zero, a result this near a root has lost too many digits.
template <class D>
HWY_INLINE hn::Mask<D> has_cancelled(D d, hn::Vec<D> x, hn::Vec<D> y) {
  return hn::And(hn::Lt(x, hn::Zero(d)), hn::Lt(hn::Abs(y), hn::Set(d, 1.0 / 64)));
}

/// `pi cot(pi x)`, as the term of the nearest pole and the rest.
template <class D>
HWY_INLINE Sum<D> pi_cotangent(D d, hn::Vec<D> x) {
  const auto t = hn::Sub(x, hn::Round(x));
  const auto rest =
      long_polynomial(d, square_unless_tiny(d, t), Polynomials<hn::TFromD<D>>::kCotPi);
  const auto pole = hn::Div(hn::Set(d, 1), t);
  return {pole, hn::MulAdd(t, rest, hn::Mul(pole, hn::NegMulAdd(pole, t, hn::Set(d, 1))))};
}

/// lgamma from -1/2 on, as a series plus a multiple of one logarithm.
template <class D>
HWY_INLINE Sum<D> fine_lgamma(D d, hn::Vec<D> x) {
  using T = hn::TFromD<D>;
  using P = Polynomials<T>;
  constexpr TwoParts<T> kSlopeAtTwo(0.42278433509846713, 4.942915152430645e-18);  // 1 - gamma
  // (log(2 pi) - 1) / 2
  constexpr TwoParts<T> kStirlingConstant(0.4189385332046727, 1.6728209650585413e-17);
  const auto one = hn::Set(d, 1);
  const auto limit = hn::Set(d, 2.5);
  const auto is_large = hn::Gt(x, limit);

  // Up to the limit, x is at most two steps below 2 + t, and each step divides gamma by its start.
  const auto whole = hn::Round(x);
  const auto t = unless_tiny(d, hn::Sub(x, whole));
  const Sum<D> slope = exact_sum(d, hn::Set(d, kSlopeAtTwo.high),
                                 hn::MulAdd(t, long_polynomial(d, t, P::kLgamma),  //
                                            hn::Set(d, kSlopeAtTwo.low)));
  const Sum<D> series = product(d, t, slope);
  auto argument = hn::IfThenElse(hn::Eq(whole, hn::Zero(d)), hn::Abs(hn::MulAdd(x, t, x)), x);
  argument = hn::IfThenElse(hn::Eq(whole, hn::Set(d, 2)), one, argument);

  // Beyond it, (x - 1/2) (log(x) - 1) and a constant leave a small remainder.
  const auto w = hn::Div(one, hn::Max(x, limit));
  const auto remainder = hn::MulAdd(w, long_polynomial(d, floored_square(d, w), P::kStirling),
                                    hn::Set(d, kStirlingConstant.low));

  Sum<D> logarithm = fine_log(d, argument);
  logarithm.high = hn::Sub(logarithm.high, hn::IfThenElseZero(is_large, one));
  const Sum<D> multiple =
      product(d, hn::IfThenElse(is_large, hn::Sub(x, hn::Set(d, 0.5)), hn::Set(d, -1)), logarithm);
  const Sum<D> sum = unordered_sum(
      d, hn::IfThenElse(is_large, hn::Set(d, kStirlingConstant.high), series.high), multiple.high);
  const auto low = hn::IfThenElse(is_large, remainder, series.low);
  return {sum.high, hn::Add(hn::Add(sum.low, multiple.low), low)};
}

}  // namespace vector_maths

template <class D>
HWY_INLINE hn::Vec<D> lgamma_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  const auto is_mirrored = hn::Lt(x, hn::Set(d, -0.5));
  const Sum<D> plain = fine_lgamma(d, hn::IfThenElse(is_mirrored, hn::Neg(x), x));
  auto y = hn::Add(plain.high, plain.low);
  if (!hn::AllFalse(d, is_mirrored)) {
    // gamma(x) gamma(-x) = -pi / (x sin(pi x)).
    const auto t = hn::IfThenElseZero(is_mirrored, hn::Sub(x, hn::Round(x)));
    const auto z = hn::Mul(t, t);
    const auto sine = hn::MulAdd(hn::Mul(t, z), polynomial(d, z, Polynomials<T>::kSinPi), t);
    const Sum<D> other = fine_log(d, hn::Abs(hn::Mul(x, sine)));
    const auto sum = hn::Add(hn::Add(plain.high, other.high), hn::Add(plain.low, other.low));
    y = hn::IfThenElse(is_mirrored, hn::Neg(sum), y);
  }
  const auto good = hn::AndNot(has_cancelled(d, x, y), suits_gamma(d, x));
  return mended(d, good, y, kernels::log_gamma<T>, x);
}

template <class D>
HWY_INLINE hn::Vec<D> digamma_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  using P = Polynomials<T>;
  constexpr TwoParts<T> kRoot(kernels::kDigammaRoot, kernels::kDigammaRootLow);
  constexpr TwoParts<T> kInverseRoot(0.6841666717870696, -4.2470892676890727e-17);
  const auto one = hn::Set(d, 1);
  const auto limit = hn::Set(d, 2.5);
  const auto is_mirrored = hn::Lt(x, hn::Zero(d));
  const auto u = hn::IfThenElse(is_mirrored, hn::Sub(one, x), x);
  const auto is_large = hn::Gt(u, limit);

  const auto far = hn::Sub(hn::Max(u, limit), hn::Set(d, 0.5));
  const auto z = floored_square(d, hn::Div(one, far));
  auto y = SplitLog<D>(far).logarithm(hn::Mul(z, long_polynomial(d, z, P::kFarDigamma)));
  if (!hn::AllTrue(d, is_large)) {
    // The distance from the root is a factor, so the result keeps its digits there.
    const auto near = hn::Min(u, limit);
    const Sum<D> gap = exact_sum(d, hn::Set(d, -kRoot.high), near);
    const auto pole = hn::Div(hn::Set(d, kInverseRoot.high), near);
    const auto lost = hn::Add(hn::NegMulAdd(pole, near, hn::Set(d, kInverseRoot.high)),
                              hn::Set(d, kInverseRoot.low));
    Sum<D> factor =
        unordered_sum(d, pole, long_polynomial(d, hn::Sub(near, hn::Set(d, 1.25)), P::kDigamma));
    factor.low = hn::MulAdd(hn::Mul(lost, hn::Set(d, kRoot.high)), pole, factor.low);
    const auto rest = hn::MulAdd(factor.high, hn::Sub(gap.low, hn::Set(d, kRoot.low)),
                                 hn::Mul(factor.low, gap.high));
    y = hn::IfThenElse(is_large, y, hn::MulAdd(factor.high, gap.high, rest));
  }
  if (!hn::AllFalse(d, is_mirrored)) {
    const Sum<D> cotangent = pi_cotangent(d, x);
    y = hn::IfThenElse(is_mirrored, hn::Sub(hn::Sub(y, cotangent.low), cotangent.high), y);
  }
  const auto good = hn::AndNot(has_cancelled(d, x, y), suits_gamma(d, x));
  return mended(
      d, good, y, +[](T rare) { return static_cast<T>(kernels::polygamma(0, rare)); }, x);
}

/// Right wherever it gives a normal number.
template <class D>
HWY_INLINE hn::Vec<D> trigamma_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  const auto is_mirrored = hn::Lt(x, hn::Zero(d));
  const auto u = hn::IfThenElse(is_mirrored, hn::Sub(one, x), x);
  const auto w = hn::Div(one, hn::Add(u, hn::Set(d, 2.5)));
  const auto z = square_unless_tiny(d, w);
  auto y =
      hn::MulAdd(hn::Mul(w, z), long_polynomial(d, z, Polynomials<hn::TFromD<D>>::kFarTrigamma), w);
  for (const int step : {2, 1, 0}) {
    const auto inverse = hn::Div(one, hn::Add(u, hn::Set(d, step)));
    y = hn::MulAdd(inverse, inverse, y);
  }
  if (hn::AllFalse(d, is_mirrored)) return y;
  const Sum<D> parts = pi_cotangent(d, x);
  const auto cotangent = hn::Add(parts.high, parts.low);
  const auto rest = hn::Sub(hn::Set(d, std::numbers::pi * std::numbers::pi), y);
  return hn::IfThenElse(is_mirrored, hn::MulAdd(cotangent, cotangent, rest), y);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
