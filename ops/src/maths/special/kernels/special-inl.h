// The inverse hyperbolic functions, the relatives of erf, and the smooth functions of two or three
// operands: see Note [Vector maths]. All but `erfinv_of` and `hypot_of` need FMA. Include it after
// <hwy/foreach_target.h>.

#if defined(TAPEGRAD_SPECIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_SPECIAL_INL_H
#undef TAPEGRAD_SPECIAL_INL_H
#else
#define TAPEGRAD_SPECIAL_INL_H
#endif

#include "ops/src/maths/kernels/powers-inl.h"
#include "ops/src/maths/special/kernels/careful.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

/// asinh or acosh, which are `log(a + sqrt(a^2 ± 1))`.
template <bool Cosine, class D>
HWY_INLINE hn::Vec<D> area_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  const auto size = Cosine ? x : hn::Abs(x);
  // From here on the sum is 2 a, which may not fit.
  const auto limit = hn::Set(d, 0x1p28);
  const auto is_large = hn::Gt(size, limit);
  const auto a = clamp_max(size, limit);
  const auto b = Cosine ? a : unless_tiny(d, a);
  const auto radicand = hn::MulAdd(b, b, hn::Set(d, Cosine ? -1 : 1));
  const auto root = hn::Sqrt(radicand);
  const auto residual = Cosine ? hn::NegMulAdd(root, root, radicand)
                               : hn::MulAdd(b, b, hn::NegMulAdd(root, root, one));
  const Sum<D> sum = Cosine ? exact_sum(d, a, root) : exact_sum(d, root, a);
  // The root is short by `residual / (2 root)`. The addend keeps acosh(1) from 0 / 0.
  const auto twice = hn::MulAdd(root, hn::Set(d, 2), hn::Set(d, 0x1p-60));
  const auto small = hn::Div(hn::MulAdd(twice, sum.low, residual), hn::Mul(twice, sum.high));
  SplitLog<D> split(hn::IfThenElse(is_large, size, sum.high));
  split.n = hn::Add(split.n, hn::IfThenElseZero(is_large, one));
  const auto y = hn::IfThenElse(hn::Lt(size, hn::Inf(d)), split.logarithm(small), size);
  return Cosine ? hn::IfThenElse(hn::Lt(x, one), hn::NaN(d), y) : hn::CopySign(y, x);
}

template <class D>
HWY_INLINE hn::Vec<D> atanh_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  const auto a = hn::Abs(x);
  const auto gap = hn::Sub(one, a);
  const auto ratio = hn::Div(hn::Add(one, a), gap);
  // The ratio's relative error is this over 1 + a. It counts only for a small a, where 1 - a is
  // near enough to that inverse.
  const auto residual = hn::Add(hn::MulAdd(ratio, a, hn::Sub(one, ratio)), a);
  auto y = hn::Mul(SplitLog<D>(ratio).logarithm(hn::Mul(residual, gap)), hn::Set(d, 0.5));
  if (HWY_UNLIKELY(!hn::AllTrue(d, hn::Lt(a, one)))) y = with_limits_of_log(d, ratio, y);
  return hn::CopySign(y, x);
}

template <class D>
HWY_INLINE hn::Vec<D> erfc_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  const auto two = hn::Set(d, 2);
  // Beyond these it rounds to two and to zero.
  const auto clamped = clamp_max(clamp_min(x, hn::Set(d, -6)), hn::Set(d, 28));
  const auto a = hn::Abs(unless_tiny(d, clamped));
  const auto w = hn::Div(a, hn::Add(a, hn::Set(d, 3)));
  auto excess =
      hn::Mul(w, long_polynomial(d, hn::MulSub(w, two, one), Polynomials<hn::TFromD<D>>::kErfc));
  // The rounding errors of the square and of the inverse join the excess.
  const auto square = hn::Mul(a, a);
  const auto twice = hn::Add(a, a);
  const Sum<D> divisor = exact_sum(d, hn::Max(one, twice), hn::Min(one, twice));
  const auto inverse = hn::Div(one, divisor.high);
  const auto lost = hn::NegMulAdd(inverse, divisor.low, hn::NegMulAdd(inverse, divisor.high, one));
  const auto error = hn::Sub(lost, hn::MulSub(a, a, square));
  excess = hn::Add(excess, hn::MulAdd(error, excess, error));
  const auto y = times_exp(d, hn::MulAdd(inverse, excess, inverse), hn::Neg(square));
  // Every lane is subtracted, so subnormal ones are raised first. Clang would optimise a mask away.
  const hn::RebindToSigned<D> di;
  const auto least = hn::Set(d, std::numeric_limits<hn::TFromD<D>>::min());
  const auto normal = hn::BitCast(d, hn::Max(hn::BitCast(di, y), hn::BitCast(di, least)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(two, normal), y);
}

template <class D>
HWY_INLINE hn::Vec<D> erfinv_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using P = Polynomials<hn::TFromD<D>>;
  const auto one = hn::Set(d, 1);
  const auto a = hn::Abs(x);
  const auto gap = hn::Sub(one, a);
  const auto room = HWY_NATIVE_FMA ? hn::NegMulAdd(a, a, one) : hn::MulAdd(gap, a, gap);
  const auto w = hn::Neg(SplitLog<D>(room).logarithm(hn::Zero(d)));
  const auto excess = hn::MulAdd(w, long_polynomial(d, hn::Sub(w, hn::Set(d, 3)), P::kErfinv),
                                 hn::Set(d, -0.11377307454724199));  // sqrt(pi) / 2 - 1
  auto y = hn::MulAdd(a, excess, a);
  const auto is_central = hn::And(hn::Le(w, hn::Set(d, 6.25)), hn::Lt(a, one));
  if (HWY_UNLIKELY(!hn::AllTrue(d, is_central))) {
    const auto s = hn::Sqrt(w);
    const auto tail = hn::Add(s, long_polynomial(d, hn::Sub(s, hn::Set(d, 3.5)), P::kErfinvTail));
    const auto edge = hn::IfThenElse(hn::Eq(a, one), hn::Inf(d), hn::NaN(d));
    y = hn::IfThenElse(is_central, y, hn::IfThenElse(hn::Lt(a, one), tail, edge));
  }
  return hn::CopySign(y, x);
}

template <class D>
HWY_INLINE hn::Vec<D> hypot_of(D d, hn::Vec<D> a, hn::Vec<D> b) {
  using T = hn::TFromD<D>;
  using Limits = std::numeric_limits<T>;
  const hn::RebindToSigned<D> di;
  const auto bits = [&](hn::Vec<D> value) HWY_ATTR { return hn::BitCast(di, value); };
  a = hn::Abs(a);
  b = hn::Abs(b);
  // The larger side is scaled to about 1 by a power of two, and a negligible one is dropped.
  const auto larger = vector_maths::clamp_min(hn::Max(a, b), hn::Set(d, Limits::min()));
  const auto unit =
      hn::And(vector_maths::clamp_max(larger, hn::Set(d, Limits::max() / 2)), hn::Inf(d));
  const auto one = bits(hn::Set(d, 1));
  const auto inverse = hn::BitCast(d, hn::Add(hn::Sub(one, bits(unit)), one));
  const auto least = hn::Sub(bits(unit), hn::Sub(bits(hn::Set(d, 0x1p30)), one));
  const auto scaled_square = [&](hn::Vec<D> side) HWY_ATTR {
    side = hn::Mul(hn::IfThenZeroElse(hn::RebindMask(d, hn::Lt(bits(side), least)), side), inverse);
    return hn::Mul(side, side);
  };
  // Without FMA, so that it commutes.
  const auto y = hn::Mul(hn::Sqrt(hn::Add(scaled_square(a), scaled_square(b))), unit);
  return hn::IfThenElse(hn::Or(hn::Eq(a, hn::Inf(d)), hn::Eq(b, hn::Inf(d))), hn::Inf(d), y);
}

template <class D>
HWY_INLINE hn::Vec<D> logaddexp_of(D d, hn::Vec<D> a, hn::Vec<D> b) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  using Limits = std::numeric_limits<T>;
  const auto larger = hn::Max(a, b);
  // Equal infinities have no difference.
  const auto gap = hn::Or(hn::IfThenZeroElse(hn::Eq(a, b), hn::Sub(a, b)), hn::SignBit(d));
  const auto lowest = hn::Set(d, -Constants<T>::kExpModerate);
  const auto is_far = hn::Lt(gap, lowest);
  const auto excess =
      finite_log1p_of(d, times_moderate_exp(d, hn::Set(d, 1), clamp_min(gap, lowest)));
  const auto y = hn::Add(larger, hn::IfThenZeroElse(is_far, excess));
  // What is that far below shows only beside next to nothing.
  const auto least = hn::Set(d, Limits::min() / Limits::epsilon() / Limits::epsilon());
  const auto shows = hn::And(hn::And(is_far, hn::Lt(hn::Abs(larger), least)),
                             hn::Gt(gap, hn::Set(d, Constants<T>::kExpLowest)));
  return mended(d, hn::Not(shows), y, kernels::careful_logaddexp<T>, a, b);
}

template <class D>
HWY_INLINE hn::Vec<D> xlogy_of(D d, hn::Vec<D> x, hn::Vec<D> y) {
  const auto vanishes = hn::And(hn::Eq(x, hn::Zero(d)), hn::Eq(y, y));
  const auto logarithm = log_of(d, hn::IfThenElse(vanishes, hn::Set(d, 1), y));
  return hn::IfThenZeroElse(vanishes, hn::Mul(x, logarithm));
}

/// It sets out from the nearer end, so that both ends are exact.
template <class D>
HWY_INLINE hn::Vec<D> lerp_of(D d, hn::Vec<D> start, hn::Vec<D> end, hn::Vec<D> weight) {
  const auto is_late = hn::Ge(weight, hn::Set(d, 0.5));
  const auto step = hn::IfThenElse(is_late, hn::Sub(weight, hn::Set(d, 1)), weight);
  const auto y = hn::MulAdd(step, hn::Sub(end, start), hn::IfThenElse(is_late, end, start));
  return vector_maths::mended(d, hn::Lt(hn::Abs(y), hn::Inf(d)), y,
                              kernels::careful_lerp<hn::TFromD<D>>, start, end, weight);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
