#include "ops/src/maths/kernels/scalar_loop.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/maths/kernels/maths_vector.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/maths/kernels/activations-inl.h"
#include "ops/src/maths/kernels/complex_maths-inl.h"
#include "ops/src/maths/kernels/constant_rows-inl.h"
#include "ops/src/maths/kernels/half_loop-inl.h"
#include "ops/src/maths/kernels/powers-inl.h"
#include "ops/src/maths/kernels/trigonometry-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace {

using kernels::MathsKernels;

/// NaN wins, and a tie goes to b.
template <class V>
HWY_INLINE V larger_of(V a, V b) {
  return hn::IfThenElse(hn::Eq(a, a), vector_maths::clamp_min(b, a), a);
}

template <class V>
HWY_INLINE V smaller_of(V a, V b) {
  return hn::IfThenElse(hn::Eq(a, a), vector_maths::clamp_max(b, a), a);
}

void add_streaming_loops(MathsKernels& k) {
  using Two = Rounding<kHalf, kHalf>;
  using WithNumber = Rounding<kHalf, kNumber>;
  define_operator<Two, WithNumber>(k.add,
                                   [](auto, auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
  define_operator<Two, WithNumber>(k.subtract,
                                   [](auto, auto a, auto b) HWY_ATTR { return hn::Sub(a, b); });
  define_operator<Two, WithNumber>(k.multiply,
                                   [](auto, auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
  define_operator<Two, WithNumber, Rounding<kNumber, kHalf>>(
      k.divide, [](auto, auto a, auto b) HWY_ATTR { return hn::Div(a, b); }, kOneDivision);
  define_with_halves<Rounding<kHalf>>(
      k.cube, [](auto, auto x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
  define_with_halves<Exactly<kHalf>>(k.negative, [](auto, auto x) HWY_ATTR { return hn::Neg(x); });
  define_with_halves<Exactly<kHalf>>(k.abs, [](auto, auto x) HWY_ATTR { return hn::Abs(x); });
  define_with_halves<Exactly<kHalf>>(k.sign, [](auto d, auto x) HWY_ATTR { return sign_of(d, x); });
  define_with_halves<Exactly<kHalf, kHalf>>(
      k.maximum, [](auto, auto a, auto b) HWY_ATTR { return larger_of(a, b); });
  define_with_halves<Exactly<kHalf, kHalf>>(
      k.minimum, [](auto, auto a, auto b) HWY_ATTR { return smaller_of(a, b); });
  define_with_halves<Rounding<kHalf, kNumber, kNumber>>(
      k.clip, [](auto, auto x, auto low, auto high)
                  HWY_ATTR { return smaller_of(larger_of(x, low), high); });
  define_with_halves<Exactly<kHalf>>(k.relu, [](auto d, auto x) HWY_ATTR { return relu_of(d, x); });
  define_with_halves<WithNumber>(k.leaky_relu, [](auto d, auto x, auto slope) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(x, slope));
  });
}

void add_everyday_functions(MathsKernels& k) {
  define_with_halves<Rounding<kHalf>>(
      k.sqrt, [](auto d, auto x) HWY_ATTR { return sqrt_of(d, x); }, kOneDivision);
  define_with_halves<Rounding<kHalf>>(
      k.rsqrt, [](auto d, auto x) HWY_ATTR { return hn::Div(hn::Set(d, 1), sqrt_of(d, x)); },
      2 * kOneDivision);
  define_with_halves<Rounding<kHalf>>(
      k.inverse_root,
      [](auto d, auto x) HWY_ATTR {
        const auto is_end = hn::Or(hn::Eq(x, hn::Zero(d)), hn::Eq(x, hn::Neg(hn::Inf(d))));
        return hn::Div(hn::Set(d, 1), sqrt_of(d, hn::IfThenElse(is_end, hn::Abs(x), x)));
      },
      2 * kOneDivision);
  define<1>(k.inverse_square, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return inverse_square_of(d, x); });
  define<1>(k.exp, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return times_exp(d, hn::Set(d, 1), x); });
  define<1>(k.log, kPolynomial, [](auto d, auto x) HWY_ATTR { return log_of(d, x); });
  define<1>(k.sin, kPolynomial, [](auto d, auto x) HWY_ATTR { return sine_of<false>(d, x); });
  define<1>(k.cos, kPolynomial, [](auto d, auto x) HWY_ATTR { return sine_of<true>(d, x); });
  define<1>(k.tanh, kPolynomial, [](auto d, auto x) HWY_ATTR { return tanh_of(d, x); });
  define<1>(k.erf, kPolynomial, [](auto d, auto x) HWY_ATTR { return erf_of(d, x); });

  define<1>(k.sigmoid, kPolynomial, [](auto d, auto x) HWY_ATTR { return sigmoid_of(d, x); });
  define<1>(k.softplus, kPolynomial, [](auto d, auto x) HWY_ATTR { return softplus_of(d, x); });
  define<1>(k.log_sigmoid, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return hn::Neg(softplus_of(d, hn::Neg(x))); });
  define<1>(k.silu, kPolynomial, [](auto d, auto x) HWY_ATTR { return gated(d, x, x); });
  define<1>(k.gelu, kPolynomial, [](auto d, auto x) HWY_ATTR { return gelu_of(d, x); });
  define<1>(k.gelu_tanh, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return gated(d, x, vector_maths::gelu_cubic(d, x)); });
  define<2>(k.elu, kPolynomial,
            [](auto d, auto x, auto alpha) HWY_ATTR { return elu_of(d, x, alpha); });
}

// Few processors lack FMA. They keep the portable loops of the rest, which keeps the build short.
#if HWY_NATIVE_FMA
void add_other_functions(MathsKernels& k) {
  define_with_halves<Exactly<kHalf>>(k.floor, [](auto, auto x) HWY_ATTR { return hn::Floor(x); });
  define_with_halves<Exactly<kHalf>>(k.ceil, [](auto, auto x) HWY_ATTR { return hn::Ceil(x); });
  define_with_halves<Exactly<kHalf>>(k.round, [](auto, auto x) HWY_ATTR { return hn::Round(x); });
  define_with_halves<Exactly<kHalf>>(k.trunc, [](auto, auto x) HWY_ATTR { return hn::Trunc(x); });
  define<2>(k.floor_divide, kPolynomial,
            [](auto d, auto a, auto b) HWY_ATTR { return floor_division_of<false>(d, a, b); });
  define<2>(k.remainder, kPolynomial,
            [](auto d, auto a, auto b) HWY_ATTR { return floor_division_of<true>(d, a, b); });
  define<2>(k.pow, 3 * kPolynomial,
            [](auto d, auto a, auto b) HWY_ATTR { return pow_of(d, a, b); });
  define<3>(k.power_of_base, kPolynomial, [](auto d, auto x, auto high, auto low) HWY_ATTR {
    return power_of_base(d, x, high, low);
  });

  define<1>(k.expm1, kPolynomial, [](auto d, auto x) HWY_ATTR { return expm1_of(d, x); });
  define<1>(k.log1p, kPolynomial, [](auto d, auto x) HWY_ATTR { return log1p_of(d, x); });
  define<1>(k.log2, kPolynomial, [](auto d, auto x) HWY_ATTR { return log_of<2>(d, x); });
  define<1>(k.log10, kPolynomial, [](auto d, auto x) HWY_ATTR { return log_of<10>(d, x); });
  define<1>(k.sinh, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return hyperbolic_of<false>(d, x); });
  define<1>(k.cosh, kPolynomial, [](auto d, auto x) HWY_ATTR { return hyperbolic_of<true>(d, x); });
  define<1>(k.tan, kPolynomial, [](auto d, auto x) HWY_ATTR { return tan_of(d, x); });
  define<1>(k.asin, kPolynomial, [](auto d, auto x) HWY_ATTR { return arcsine_of<false>(d, x); });
  define<1>(k.acos, kPolynomial, [](auto d, auto x) HWY_ATTR { return arcsine_of<true>(d, x); });
  define<1>(k.atan, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return plain_atan2_of(d, x, hn::Set(d, 1)); });
  define<2>(k.atan2, kPolynomial,
            [](auto d, auto y, auto x) HWY_ATTR { return atan2_of(d, y, x); });
}

template <class T>
void add_complex_arithmetic(MathsKernels& k) {
  namespace c = complex_maths;
  constexpr float kCost = kStreaming * sizeof(T);
  define_complex<&MathsKernels::multiply, T, 2>(
      k, kCost, [](auto, auto a, auto b) HWY_ATTR { return c::multiply(a, b); });
  define_complex<&MathsKernels::divide, T, 2>(
      k, 2 * kCost, [](auto d, auto a, auto b) HWY_ATTR { return c::divide(d, a, b); });
  define_complex<&MathsKernels::cube, T>(
      k, kCost, [](auto, auto z) HWY_ATTR { return c::multiply(c::multiply(z, z), z); });
  define_complex<&MathsKernels::abs, T, 1, T>(k, kCost,
                                              [](auto d, auto z) HWY_ATTR { return c::abs(d, z); });
}

/// Complex64 is computed in Complex128.
void add_complex_functions(MathsKernels& k) {
  namespace c = complex_maths;
  using c::Z;
  using K = MathsKernels;
  constexpr float kCost = 8 * kPolynomial;
  define_complex<&K::sign>(k, kCost,
                           [](auto d, Z z) HWY_ATTR { return c::divided(z, c::abs(d, z)); });
  define_complex<&K::sqrt>(k, kCost, [](auto, Z z) HWY_ATTR { return c::sqrt(z); });
  define_complex<&K::rsqrt>(
      k, kCost, [](auto d, Z z) HWY_ATTR { return c::divided(c::conj(c::sqrt(z)), c::abs(d, z)); });
  define_complex<&K::pow, double, 2>(k, kCost,
                                     [](auto, Z a, Z b) HWY_ATTR { return c::pow(a, b); });
  define_complex<&K::inverse_square>(k, kCost, [](auto, Z z) HWY_ATTR {
    const Z inverse = c::inverse(z);
    return c::multiply(inverse, inverse);
  });
  define_complex<&K::power_of_base, double, 3>(k, kCost, [](auto, Z z, Z high, Z /*low*/) HWY_ATTR {
    return c::exp(c::scaled(z, high.re));
  });
  define_complex<&K::exp>(k, kCost, [](auto, Z z) HWY_ATTR { return c::exp(z); });
  define_complex<&K::expm1>(k, kCost, [](auto, Z z) HWY_ATTR { return c::expm1(z); });
  define_complex<&K::sigmoid>(k, kCost, [](auto, Z z) HWY_ATTR { return c::sigmoid(z); });
  define_complex<&K::log>(k, kCost, [](auto, Z z) HWY_ATTR { return c::log(z); });
  define_complex<&K::log1p>(k, kCost, [](auto, Z z) HWY_ATTR { return c::log1p(z); });
  define_complex<&K::log2>(k, kCost, [](auto, Z z) HWY_ATTR {
    return c::divided(c::log(z), c::all(std::numbers::ln2));
  });
  define_complex<&K::log10>(k, kCost, [](auto, Z z) HWY_ATTR {
    return c::divided(c::log(z), c::all(std::numbers::ln10));
  });
  define_complex<&K::sinh>(k, kCost, [](auto, Z z) HWY_ATTR { return c::sinh(z); });
  define_complex<&K::cosh>(k, kCost, [](auto, Z z) HWY_ATTR { return c::cosh(z); });
  define_complex<&K::tanh>(k, kCost, [](auto, Z z) HWY_ATTR { return c::tanh(z); });
  define_complex<&K::sin>(k, kCost,
                          [](auto, Z z) HWY_ATTR { return c::over_i(c::sinh(c::times_i(z))); });
  define_complex<&K::cos>(k, kCost, [](auto, Z z) HWY_ATTR { return c::cosh(c::times_i(z)); });
  define_complex<&K::tan>(k, kCost,
                          [](auto, Z z) HWY_ATTR { return c::over_i(c::tanh(c::times_i(z))); });
  define_complex<&K::asin>(k, kCost, [](auto, Z z) HWY_ATTR { return c::arcsine<false>(z); });
  define_complex<&K::acos>(k, kCost, [](auto, Z z) HWY_ATTR { return c::arcsine<true>(z); });
  define_complex<&K::atan>(k, kCost, [](auto, Z z) HWY_ATTR { return c::atan(z); });
}
#endif

void add_maths_loops(MathsKernels& k) {
  add_streaming_loops(k);
  add_everyday_functions(k);
#if HWY_NATIVE_FMA
  add_other_functions(k);
  add_complex_arithmetic<float>(k);
  add_complex_arithmetic<double>(k);
  add_complex_functions(k);
#endif
}

bool is_avx2_or_better() { return HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2; }

}  // namespace
}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad {

HWY_EXPORT(add_maths_loops);
HWY_EXPORT(is_avx2_or_better);

bool kernels::uses_avx2() { return TAPEGRAD_DISPATCH(is_avx2_or_better)(); }

void kernels::add_vector_loops(MathsKernels& kernels) {
  TAPEGRAD_DISPATCH(add_maths_loops)(kernels);
}

}  // namespace tapegrad
#endif
