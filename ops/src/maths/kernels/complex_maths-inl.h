// Internal interface, open to grad_ops/src/maths/.
// Complex functions of everyday arguments, for `define_complex`. Each is NaN for the others. They
// need FMA. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_COMPLEX_MATHS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_COMPLEX_MATHS_INL_H
#undef TAPEGRAD_COMPLEX_MATHS_INL_H
#else
#define TAPEGRAD_COMPLEX_MATHS_INL_H
#endif

#include "ops/src/maths/kernels/complex_loop-inl.h"
#include "ops/src/maths/kernels/powers-inl.h"
#include "ops/src/maths/kernels/trigonometry-inl.h"

#if HWY_NATIVE_FMA
HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE::complex_maths {

using namespace vector_maths;

template <class D>
HWY_INLINE hn::Vec<D> only_if(D d, hn::Mask<D> is_sure, hn::Vec<D> x) {
  return hn::Or(x, hn::IfThenZeroElse(is_sure, hn::NaN(d)));
}

/// Whether x is far enough from both ends of the range that its digits, and its inverse's, fit.
template <class D>
HWY_INLINE hn::Mask<D> is_midrange(D d, hn::Vec<D> x) {
  constexpr bool kIsFloat = sizeof(hn::TFromD<D>) == 4;
  return hn::And(hn::Gt(x, hn::Set(d, kIsFloat ? 0x1p-100 : 0x1p-900)),
                 hn::Lt(x, hn::Set(d, kIsFloat ? 0x1p100 : 0x1p900)));
}

template <class V>
HWY_INLINE V norm(ComplexVector<V> z) {
  return hn::MulAdd(z.re, z.re, hn::Mul(z.im, z.im));
}

template <class V>
HWY_INLINE V size(ComplexVector<V> z) {
  return hn::Add(hn::Abs(z.re), hn::Abs(z.im));
}

template <class D, class V>
HWY_INLINE V abs(D d, ComplexVector<V> z) {
  const V squares = norm(z);
  return only_if(d, hn::Or(is_midrange(d, squares), hn::Eq(size(z), hn::Zero(d))),
                 hn::Sqrt(squares));
}

/// Without FMA, so that it commutes, and a number times its conjugate is real.
template <class V>
HWY_INLINE ComplexVector<V> multiply(ComplexVector<V> a, ComplexVector<V> b) {
  return {hn::Sub(hn::Mul(a.re, b.re), hn::Mul(a.im, b.im)),
          hn::Add(hn::Mul(a.re, b.im), hn::Mul(a.im, b.re))};
}

/// Smith's method, which divides each part by a real b in one rounding.
template <class D, class V>
HWY_INLINE ComplexVector<V> divide(D d, ComplexVector<V> a, ComplexVector<V> b) {
  const auto is_steep = hn::Lt(hn::Abs(b.re), hn::Abs(b.im));
  const auto turned = [&](ComplexVector<V> z) HWY_ATTR {
    return ComplexVector<V>{hn::IfThenElse(is_steep, z.im, z.re),
                            hn::IfThenElse(is_steep, hn::Neg(z.re), z.im)};
  };
  const V top = size(a);
  a = turned(a);
  b = turned(b);
  const auto is_sure = hn::And(is_midrange(d, hn::Abs(b.re)),  //
                               hn::Or(is_midrange(d, top), hn::Eq(top, hn::Zero(d))));
  const V ratio = hn::Div(b.im, b.re);
  const V bottom = hn::Add(b.re, hn::Mul(b.im, ratio));
  return {only_if(d, is_sure, hn::Div(hn::Add(a.re, hn::Mul(a.im, ratio)), bottom)),
          hn::Div(hn::Sub(a.im, hn::Mul(a.re, ratio)), bottom)};
}

// The rest is in double only. Larger pieces are out of line, and take the parts one by one, since
// those pass in registers.
using D = hn::ScalableTag<double>;
using V = hn::Vec<D>;
using Z = ComplexVector<V>;

HWY_INLINE V all(double value) { return hn::Set(D(), value); }
HWY_INLINE Z scaled(Z z, V by) { return {hn::Mul(z.re, by), hn::Mul(z.im, by)}; }
HWY_INLINE Z divided(Z z, V by) { return {hn::Div(z.re, by), hn::Div(z.im, by)}; }
HWY_INLINE Z negative(Z z) { return {hn::Neg(z.re), hn::Neg(z.im)}; }
HWY_INLINE Z conj(Z z) { return {z.re, hn::Neg(z.im)}; }
HWY_INLINE Z times_i(Z z) { return {hn::Neg(z.im), z.re}; }
HWY_INLINE Z over_i(Z z) { return {z.im, hn::Neg(z.re)}; }

/// `product`, if it has all its digits or its `factor` is zero.
HWY_INLINE Z if_midrange(Z product, Z factor) {
  const auto is_sure = hn::Or(is_midrange(D(), size(product)), hn::Eq(size(factor), all(0)));
  return {only_if(D(), is_sure, product.re), product.im};
}

HWY_INLINE Z inverse(Z z) {
  const V squares = norm(z);
  return scaled(conj(z), only_if(D(), is_midrange(D(), squares), hn::Div(all(1), squares)));
}

/// x, if its exponential and the square of that are in range.
HWY_INLINE V if_moderate(V x) { return only_if(D(), hn::Lt(hn::Abs(x), all(300)), x); }

/// The cosine and the sine.
inline HWY_NOINLINE Z circle(V x) {
  const SplitAngle<D> angle(x);
  return {only_if(D(), angle.is_good, angle.sine<1>()), angle.sine<0>()};
}

/// cosh and sinh.
inline HWY_NOINLINE Z hyperbola(V x) {
  const V a = if_moderate(hn::Abs(x));
  return {moderate_hyperbolic<true>(D(), a), hn::CopySign(moderate_hyperbolic<false>(D(), a), x)};
}

inline HWY_NOINLINE V angle(V y, V x) { return plain_atan2_of(D(), y, x); }

/// `log(x + small)`, for an x that absorbs `small`.
inline HWY_NOINLINE V log_of_sum(V x, V small) {
  return only_if(D(), is_midrange(D(), x), SplitLog<D>(x).logarithm(hn::Div(small, x)));
}

HWY_INLINE V log_of_one_plus(V x) {
  const Sum<D> sum = exact_sum(D(), all(1), x);
  return log_of_sum(sum.high, sum.low);
}

HWY_INLINE V asinh(V x) {
  const V square = hn::Mul(x, x);
  const V excess = hn::Div(square, hn::Add(all(1), hn::Sqrt(hn::Add(all(1), square))));
  return hn::CopySign(log_of_one_plus(hn::Add(hn::Abs(x), excess)), x);
}

inline HWY_NOINLINE V real_exp(V x) { return times_moderate_exp(D(), all(1), if_moderate(x)); }

HWY_INLINE Z exp(Z z) { return scaled(circle(z.im), real_exp(z.re)); }

HWY_INLINE Z expm1(Z z) {
  // With half the angle, cos - 1 is -2 sin^2, which does not cancel.
  const Z half = circle(hn::Mul(z.im, all(0.5)));
  const V twice = hn::Mul(real_exp(z.re), hn::Add(half.im, half.im));
  return {hn::NegMulAdd(twice, half.im, expm1_of(D(), z.re)), hn::Mul(twice, half.re)};
}

/// The logarithm of a number whose real part is `re + lost`.
inline HWY_NOINLINE Z log(V re, V im, V lost) {
  const Z z = {re, im};
  // Near the unit circle the result is made of the norm's rounding errors.
  const V larger = hn::Max(hn::Abs(z.re), hn::Abs(z.im));
  const V smaller = hn::Min(hn::Abs(z.re), hn::Abs(z.im));
  const V major = hn::Mul(larger, larger);
  const V minor = hn::Mul(smaller, smaller);
  const Sum<D> squares = exact_sum(D(), major, minor);
  const V errors = hn::Add(hn::MulSub(larger, larger, major), hn::MulSub(smaller, smaller, minor));
  const V small = hn::MulAdd(hn::Add(z.re, z.re), lost, hn::Add(squares.low, errors));
  return {hn::Mul(log_of_sum(squares.high, small), all(0.5)), angle(z.im, z.re)};
}

HWY_INLINE Z log(Z z) { return log(z.re, z.im, all(0)); }

HWY_INLINE Z log1p(Z z) {
  const Sum<D> sum = exact_sum(D(), all(1), z.re);
  return log(sum.high, z.im, sum.low);
}

inline HWY_NOINLINE Z sqrt(V re, V im) {
  const Z z = {re, im};
  const V larger = hn::Sqrt(hn::Mul(hn::Add(abs(D(), z), hn::Abs(z.re)), all(0.5)));
  const V smaller = hn::Div(hn::Abs(z.im), hn::Add(larger, larger));
  const auto is_left = hn::Lt(z.re, all(0));
  return {hn::IfThenElse(is_left, smaller, larger),
          hn::CopySign(hn::IfThenElse(is_left, larger, smaller), z.im)};
}

HWY_INLINE Z sqrt(Z z) { return sqrt(z.re, z.im); }

HWY_INLINE Z pow(Z base, Z exponent) {
  // A long logarithm, or a large multiple of it, costs digits.
  const Z logarithm = log(base);
  const auto is_sure = hn::And(hn::Lt(hn::Abs(logarithm.re), all(16)),  //
                               hn::Lt(size(exponent), all(0x1p24)));
  return exp(multiply(exponent, Z{only_if(D(), is_sure, logarithm.re), logarithm.im}));
}

HWY_INLINE Z sigmoid(Z z) {
  const Z e = exp(negative(z));
  return inverse({hn::Add(all(1), e.re), e.im});
}

HWY_INLINE Z sinh(Z z) {
  const Z h = hyperbola(z.re);
  const Z c = circle(z.im);
  return {hn::Mul(h.im, c.re), hn::Mul(h.re, c.im)};
}

HWY_INLINE Z cosh(Z z) {
  const Z h = hyperbola(z.re);
  const Z c = circle(z.im);
  return {hn::Mul(h.re, c.re), hn::Mul(h.im, c.im)};
}

HWY_INLINE Z tanh(Z z) {
  const Z h = hyperbola(z.re);
  const Z c = circle(z.im);
  return divided({hn::Mul(h.re, h.im), hn::Mul(c.re, c.im)}, norm(Z{h.im, c.re}));
}

/// Kahan's formulas, whose square roots put each side of a branch cut where it belongs.
template <bool Cosine>
HWY_INLINE Z arcsine(Z z) {
  const Z a = sqrt(hn::Sub(all(1), z.re), hn::Neg(z.im));
  const Z b = sqrt(hn::Add(all(1), z.re), z.im);
  const V height = asinh(multiply(conj(a), b).im);
  if constexpr (Cosine) return {hn::Mul(angle(a.re, b.re), all(2)), hn::Neg(height)};
  return {angle(z.re, multiply(a, b).re), height};
}

HWY_INLINE Z atan(Z z) {
  const V y = hn::Abs(z.im);
  const V gap = hn::Sub(all(1), y);
  const V run = hn::NegMulAdd(z.re, z.re, hn::Mul(gap, hn::Add(all(1), y)));
  const V distance = norm(Z{z.re, gap});
  const V height = log_of_one_plus(hn::Div(hn::Mul(y, all(4)), distance));
  return {
      only_if(D(), is_midrange(D(), distance), hn::Mul(angle(hn::Add(z.re, z.re), run), all(0.5))),
      hn::CopySign(hn::Mul(height, all(0.25)), z.im)};
}

}  // namespace tapegrad::HWY_NAMESPACE::complex_maths
HWY_AFTER_NAMESPACE();
#endif

#endif
