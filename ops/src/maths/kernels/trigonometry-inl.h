// The circular functions and their inverses: see Note [Vector maths]. All but the sine and cosine
// need FMA. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_TRIGONOMETRY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_TRIGONOMETRY_INL_H
#undef TAPEGRAD_TRIGONOMETRY_INL_H
#else
#define TAPEGRAD_TRIGONOMETRY_INL_H
#endif

#include "ops/src/maths/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace vector_maths {

template <class T>
struct QuarterTurn {
  static constexpr bool kIsFloat = sizeof(T) == 4;
  /// Rounded down, so that taking no turns from -0 leaves its sign.
  static constexpr T kHigh = kIsFloat ? 0x1.921fb4p0 : 0x1.921fb54442d18p0;
  static constexpr T kLow = kIsFloat ? 7.549789954891882e-08 : 6.123233995736766e-17;
  /// For want of FMA, kHigh in two parts that have exact products with whole numbers up to kFar.
  static constexpr T kShort[] = {kIsFloat ? 0x1.92p0 : 0x1.921fb5p0,
                                 kIsFloat ? 0x1.fb4p-12 : 0x1.110b46p-26};
  /// A larger angle needs more digits of pi.
  static constexpr T kFar =
      HWY_NATIVE_FMA ? (kIsFloat ? 0x1p16 : 0x1p40) : (kIsFloat ? 0x1p12 : 0x1p26);
};

/// x as n pi / 2 + r, for a whole n and a small r.
template <class D>
struct SplitAngle {
  using V = hn::Vec<D>;
  using T = hn::TFromD<D>;
  using C = Constants<T>;
  using Turn = QuarterTurn<T>;

  HWY_INLINE explicit SplitAngle(V x) {
    const D d;
    const auto rounder = hn::Set(d, C::kRounder);
    const auto rounded = hn::MulAdd(x, hn::Set(d, 2 * std::numbers::inv_pi_v<T>), rounder);
    quarters = hn::BitCast(hn::RebindToUnsigned<D>(), rounded);
    n = hn::Sub(rounded, rounder);
    r_high = hn::NegMulAdd(n, hn::Set(d, HWY_NATIVE_FMA ? Turn::kHigh : Turn::kShort[0]), x);
    if constexpr (!HWY_NATIVE_FMA) r_high = hn::NegMulAdd(n, hn::Set(d, Turn::kShort[1]), r_high);
    r = hn::NegMulAdd(n, hn::Set(d, Turn::kLow), r_high);
    // Very near a multiple of pi / 2, too, r needs more digits.
    is_good = hn::And(hn::Le(hn::Abs(x), hn::Set(d, Turn::kFar)),
                      hn::Ge(hn::Abs(r), hn::Abs(hn::Mul(n, hn::Set(d, 8 * Turn::kLow)))));
  }

  /// The sine of x plus `Ahead` quarter turns.
  template <int Ahead>
  HWY_INLINE V sine() const {
    const D d;
    const hn::RebindToUnsigned<D> du;
    const auto z = floored_square(d, r);
    const auto odd = hn::CopySign(hn::MulAdd(r, hn::Mul(z, polynomial(d, z, C::kSin)), r), r);
    const auto even = hn::MulAdd(z, polynomial(d, z, C::kCos), hn::Set(d, 1));
    const auto turned = hn::Add(quarters, hn::Set(du, Ahead));
    const auto sign = hn::And(hn::BitCast(d, hn::ShiftLeft<8 * sizeof(T) - 2>(turned)),  //
                              hn::SignBit(d));
    return hn::Xor(hn::IfThenElse(is_odd(), Ahead == 0 ? even : odd, Ahead == 0 ? odd : even),
                   sign);
  }

  HWY_INLINE hn::Mask<D> is_odd() const {
    return hn::RebindMask(D(), hn::TestBit(quarters, hn::Set(hn::RebindToUnsigned<D>(), 1)));
  }

  /// n, in the low bits.
  hn::Vec<hn::RebindToUnsigned<D>> quarters;
  V n;
  /// Exact. r is this less `n * kLow`.
  V r_high;
  V r;
  hn::Mask<D> is_good;
};

/// `quarters * pi / 2 + t (1 + excess)`.
template <class D>
HWY_INLINE hn::Vec<D> turned(D d, hn::Vec<D> quarters, hn::Vec<D> t, hn::Vec<D> excess) {
  using Turn = QuarterTurn<hn::TFromD<D>>;
  return hn::Add(hn::MulAdd(quarters, hn::Set(d, Turn::kHigh), t),
                 hn::MulAdd(t, excess, hn::Mul(quarters, hn::Set(d, Turn::kLow))));
}

}  // namespace vector_maths

template <bool Cosine, class D>
HWY_INLINE hn::Vec<D> sine_of(D d, hn::Vec<D> x) {
  using T = hn::TFromD<D>;
  const vector_maths::SplitAngle<D> angle(x);
  return vector_maths::mended(
      d, angle.is_good, angle.template sine < Cosine ? 1 : 0 > (),
      +[](T far) { return Cosine ? std::cos(far) : std::sin(far); }, x);
}

template <class D>
HWY_INLINE hn::Vec<D> tan_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  using T = hn::TFromD<D>;
  const SplitAngle<D> angle(x);
  const auto r = angle.r;
  const auto z = square_unless_tiny(d, r);
  // The tangent magnifies the rounding error of r.
  const auto lost =
      hn::NegMulAdd(angle.n, hn::Set(d, QuarterTurn<T>::kLow), hn::Sub(angle.r_high, r));
  const auto rest = hn::MulAdd(hn::Mul(r, z), long_polynomial(d, z, Polynomials<T>::kTan),
                               hn::MulAdd(lost, z, lost));
  const auto t = hn::CopySign(hn::Add(r, rest), r);
  const auto y = hn::IfThenElse(angle.is_odd(), hn::Div(hn::Set(d, -1), t), t);
  return mended(
      d, angle.is_good, y, +[](T far) { return std::tan(far); }, x);
}

template <bool Cosine, class D>
HWY_INLINE hn::Vec<D> arcsine_of(D d, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto half = hn::Set(d, 0.5);
  const auto one = hn::Set(d, 1);
  const auto a = hn::Abs(x);
  // Beyond 1/2, acos(a) = 2 asin(sqrt((1 - a) / 2)).
  const auto is_steep = hn::Gt(a, half);
  const auto z = hn::IfThenElse(is_steep, hn::NegMulAdd(a, half, half), square_unless_tiny(d, a));
  const auto t = hn::IfThenElse(is_steep, hn::Mul(hn::Sqrt(z), hn::Set(d, -2)), a);
  const auto excess = hn::Mul(z, long_polynomial(d, z, Polynomials<hn::TFromD<D>>::kAsin));
  const auto quarters = hn::IfThenElseZero(is_steep, one);
  if constexpr (!Cosine) return hn::CopySign(turned(d, quarters, t, excess), x);
  // acos(x) = pi / 2 - asin(x).
  const auto flip = hn::AndNot(x, hn::SignBit(d));
  return turned(d, hn::Add(one, hn::Xor(quarters, flip)), hn::Xor(t, flip), excess);
}

/// The angle of (x, y), unless both are zero or both are infinite.
template <class D>
HWY_INLINE hn::Vec<D> plain_atan2_of(D d, hn::Vec<D> y, hn::Vec<D> x) {
  using namespace vector_maths;
  const auto one = hn::Set(d, 1);
  const auto rise = hn::Abs(y);
  const auto run = hn::Abs(x);
  // The angle is measured from the nearer axis, and then mirrored for a negative x.
  const auto is_steep = hn::Gt(rise, run);
  const auto t = hn::Div(hn::IfThenElse(is_steep, hn::Neg(run), rise),  //
                         hn::IfThenElse(is_steep, rise, run));
  const auto z = square_unless_tiny(d, t);
  const auto excess = hn::Mul(z, long_polynomial(d, z, Polynomials<hn::TFromD<D>>::kAtan));
  const auto mirror = hn::And(x, hn::SignBit(d));
  const auto quarters = hn::Sub(one, hn::IfThenZeroElse(is_steep, hn::Xor(one, mirror)));
  return hn::CopySign(turned(d, quarters, hn::Xor(t, mirror), excess), y);
}

template <class D>
HWY_INLINE hn::Vec<D> atan2_of(D d, hn::Vec<D> y, hn::Vec<D> x) {
  const auto is_tied = hn::Eq(hn::Abs(y), hn::Abs(x));
  if (HWY_UNLIKELY(!hn::AllFalse(d, is_tied))) {
    // A point of the same angle that gives neither 0 / 0 nor inf / inf.
    const auto one = hn::Set(d, 1);
    y = hn::IfThenElse(hn::AndNot(hn::Eq(y, hn::Zero(d)), is_tied), hn::CopySignToAbs(one, y), y);
    x = hn::IfThenElse(is_tied, hn::CopySignToAbs(one, x), x);
  }
  return plain_atan2_of(d, y, x);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
