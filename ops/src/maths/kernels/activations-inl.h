// Internal interface, open to grad_ops/src/maths/.
// The activations, and what their forward and backward kernels share: see Note [Vector maths].
// Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_ACTIVATIONS_INL_H
#undef TAPEGRAD_ACTIVATIONS_INL_H
#else
#define TAPEGRAD_ACTIVATIONS_INL_H
#endif

#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace vector_maths {

/// `-abs(x)`, but no lower than where exp is moderate.
template <class D>
HWY_INLINE hn::Vec<D> moderate_depth(D d, hn::Vec<D> x) {
  const auto lowest = hn::Set(d, -Constants<hn::TFromD<D>>::kExpModerate);
  return clamp_min(hn::Or(x, hn::SignBit(d)), lowest);
}

/// y, or `factor * exp(x)` where x is below the `moderate_depth`.
template <class D>
HWY_INLINE hn::Vec<D> with_lower_tail(D d, hn::Vec<D> y, hn::Vec<D> factor, hn::Vec<D> x) {
  const auto far = hn::Lt(x, hn::Set(d, -Constants<hn::TFromD<D>>::kExpModerate));
  return with_far_exp(d, far, y, factor, x);
}

/// `factor * sigmoid(x)`, but for the lower tail.
template <class D>
HWY_INLINE hn::Vec<D> times_moderate_sigmoid(D d, hn::Vec<D> factor, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1);
  const auto limit = hn::Set(d, Constants<hn::TFromD<D>>::kExpModerate);
  const SplitExp<D> split(hn::Neg(clamp_max(clamp_min(x, hn::Neg(limit)), limit)));
  // 1 + exp(-x) has three terms. The largest comes last, so that only one rounding counts in full.
  const auto scale = split.scale();
  const auto lesser = hn::MulAdd(split.growth(), scale, hn::Min(scale, one));
  return hn::Div(factor, hn::Add(lesser, hn::Max(scale, one)));
}

/// Clamps x to the range beyond which the gate is 0 or 1.
template <class D>
HWY_INLINE hn::Vec<D> clamp_gate(D d, hn::Vec<D> x) {
  return clamp_max(clamp_min(x, hn::Set(d, -kernels::kGateSaturation)),
                   hn::Set(d, kernels::kGateSaturation));
}

/// The argument of the sigmoid in the tanh form of gelu, or for a `Cubic` of 3, x times its slope.
template <int Cubic = 1, class D>
HWY_INLINE hn::Vec<D> gelu_cubic(D d, hn::Vec<D> x) {
  return hn::Mul(x, hn::MulAdd(floored_square(d, x), hn::Set(d, Cubic * kernels::kGeluCubic),
                               hn::Set(d, kernels::kGeluLinear)));
}

/// `abs(x)`, but no more than where gelu has levelled off on that side.
template <class D>
HWY_INLINE hn::Vec<D> gelu_distance(D d, hn::Vec<D> x) {
  return hn::Abs(clamp_max(clamp_min(x, hn::Set(d, -40)), hn::Set(d, 10)));
}

/// `Q(x) / exp(-x^2 / 2)` for x >= 0, where Q is the standard normal tail probability. GELU and its
/// derivative are each that exponential times a smooth factor.
template <class D>
HWY_INLINE hn::Vec<D> scaled_normal_tail(D d, hn::Vec<D> x) {
  const auto w = hn::Div(x, hn::Add(x, hn::Set(d, 3)));
  const auto p = long_polynomial(d, w, Polynomials<hn::TFromD<D>>::kNormalTail);
  return hn::NegMulAdd(w, p, p);
}

/// `factor * exp(-x^2 / 2)`.
template <class D>
HWY_INLINE hn::Vec<D> times_gaussian(D d, hn::Vec<D> factor, hn::Vec<D> x) {
  return times_exp(d, factor, hn::Mul(floored_square(d, x), hn::Set(d, -0.5)));
}

}  // namespace vector_maths

template <class D>
HWY_INLINE hn::Vec<D> sign_of(D d, hn::Vec<D> x) {
  const auto size = hn::Abs(x);
  return hn::IfThenElse(hn::Gt(size, hn::Zero(d)), hn::CopySignToAbs(hn::Set(d, 1), x), size);
}

template <class D>
HWY_INLINE hn::Vec<D> relu_of(D d, hn::Vec<D> x) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x);
}

template <class D>
HWY_INLINE hn::Vec<D> sigmoid_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  return with_lower_tail(d, times_moderate_sigmoid(d, one, x), one, x);
}

/// `x * sigmoid(u)`, for a u of x's sign that is at least as large. Not computed as that product,
/// since the sigmoid underflows before the result does.
template <class D>
HWY_INLINE hn::Vec<D> gated(D d, hn::Vec<D> x, hn::Vec<D> u) {
  using namespace vector_maths;
  return with_lower_tail(d, times_moderate_sigmoid(d, x, u), clamp_gate(d, x), u);
}

template <class D>
HWY_INLINE hn::Vec<D> softplus_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  const auto excess = finite_log1p_of(d, times_moderate_exp(d, one, moderate_depth(d, x)));
  return with_lower_tail(d, hn::Add(relu_of(d, x), excess), one, x);
}

template <class D>
HWY_INLINE hn::Vec<D> elu_of(D d, hn::Vec<D> x, hn::Vec<D> alpha) {
  using namespace vector_maths;
  const auto below =
      hn::CopySign(times_moderate_exp<-1>(d, hn::Set(d, 1), moderate_depth(d, x)), x);
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(alpha, below));
}

template <class D>
HWY_INLINE hn::Vec<D> gelu_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto a = gelu_distance(d, x);
  const auto shortfall = times_gaussian(d, hn::Mul(a, scaled_normal_tail(d, a)), a);
  // Given a choice between the two sides, Clang would subtract the subnormal shortfalls too.
  const auto negative =
      hn::BitCast(d, hn::BroadcastSignBit(hn::BitCast(hn::RebindToSigned<D>(), x)));
  const auto above = hn::Sub(clamp_min(x, hn::Zero(d)), hn::AndNot(negative, shortfall));
  return hn::CopySign(hn::Or(above, hn::And(negative, shortfall)), x);
}

template <class D>
HWY_INLINE hn::Vec<D> tanh_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  // (1 - e) / (1 + e) for e = exp(-2 abs(x)), where neither side is made from a rounded e.
  const auto one = hn::Set(d, 1);
  const SplitExp<D> split(moderate_depth(d, hn::Add(x, x)));
  const auto growth = split.growth();
  const auto scale = split.scale();
  const auto size = hn::Div(hn::NegMulAdd(growth, scale, hn::Sub(one, scale)),
                            hn::MulAdd(growth, scale, hn::Add(one, scale)));
  return hn::CopySignToAbs(size, x);
}

template <class D>
HWY_INLINE hn::Vec<D> erf_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using C = Constants<hn::TFromD<D>>;
  // Beyond this it rounds to one.
  const auto a = clamp_max(hn::Abs(x), hn::Set(d, C::kIsFloat ? 4 : 6));
  const auto depth = hn::NegMulSub(a, long_polynomial(d, a, C::kErf), a);
  return hn::CopySign(times_moderate_exp<-1>(d, hn::Set(d, 1), depth), x);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
