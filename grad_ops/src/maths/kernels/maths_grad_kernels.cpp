#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"

#include <cmath>
#include <limits>

#include "grad_ops/src/maths/kernels/careful_slopes.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/maths/kernels/maths_grad_kernels.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/maths/kernels/activations-inl.h"
#include "ops/src/maths/kernels/complex_maths-inl.h"
#include "ops/src/maths/kernels/half_loop-inl.h"
#include "ops/src/maths/special/kernels/gamma-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace {

/// The slope of `x * sigmoid(u)`, for `rate = x * du/dx`.
template <class D>
HWY_INLINE hn::Vec<D> gated_slope(D d, hn::Vec<D> u, hn::Vec<D> rate) {
  const auto one = hn::Set(d, 1);
  const auto gate = vector_maths::times_moderate_sigmoid(d, one, u);
  const auto slope = hn::MulAdd(hn::Mul(gate, hn::Sub(one, gate)), rate, gate);
  return vector_maths::with_lower_tail(d, slope, hn::Add(one, rate), u);
}

/// `g * slope`, for a slope that was computed by way of `step`. Both should be normal.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> checked_product(D d, hn::Vec<D> g, hn::Vec<D> a, hn::Vec<D> b,
                                      hn::Vec<D> step, hn::Vec<D> slope, T (*careful)(T, T, T)) {
  // A zero in `a` is common, and its zero slope is exact.
  const auto is_zero = hn::And(hn::Eq(a, hn::Zero(d)), hn::Eq(slope, hn::Zero(d)));
  const auto are_normal = hn::And(vector_maths::is_positive_normal(d, hn::Abs(step)),
                                  vector_maths::is_positive_normal(d, hn::Abs(slope)));
  return vector_maths::mended(d, hn::Or(are_normal, is_zero), hn::Mul(g, slope), careful, g, a, b);
}

/// Calls a forward loop of one or two operands, which is too large to compile twice.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> by_forward_loop(D d, const kernels::ElementKernel& kernel, hn::Vec<D> a,
                                      hn::Vec<D> b) {
  T lanes[2][hn::MaxLanes(D())];
  hn::StoreU(a, d, lanes[0]);
  hn::StoreU(b, d, lanes[1]);
  const void* const inputs[] = {lanes[0], lanes[1]};
  kernel[dtype_of<T>].run(lanes[0], inputs, hn::MaxLanes(d));
  return hn::LoadU(d, lanes[0]);
}

void add_binary_slopes(kernels::MathsGradKernels& k) {
  define<3>(k.divisor, kPolynomial, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    const auto quotient = hn::Div(a, b);
    return checked_product(d, g, a, b, quotient, hn::Neg(hn::Div(quotient, b)),
                           kernels::careful_divisor_slope<hn::TFromD<D>>);
  });
  define<3>(k.base, 4 * kPolynomial, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    const auto power = by_forward_loop(d, kernels::maths().pow, a, hn::Sub(b, hn::Set(d, 1)));
    return checked_product(d, g, a, b, power, hn::Mul(b, power),
                           kernels::careful_base_slope<hn::TFromD<D>>);
  });
  define<3>(k.angle, kPolynomial, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    const auto squares = hn::MulAdd(b, b, hn::Mul(a, a));
    return checked_product(d, g, a, b, squares, hn::Div(a, squares),
                           kernels::careful_angle_slope<hn::TFromD<D>>);
  });
}

void add_special_slopes(kernels::MathsGradKernels& k) {
  define<3>(k.leg, kPolynomial, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    // The origin is common, and this gives it a zero slope.
    const auto at_origin = hn::And(hn::Eq(a, hn::Zero(d)), hn::Eq(b, hn::Zero(d)));
    const auto squares = hn::MulAdd(b, b, hn::IfThenElse(at_origin, hn::Set(d, 1), hn::Mul(a, a)));
    return checked_product(d, g, a, b, squares, hn::Div(a, hn::Sqrt(squares)),
                           kernels::careful_leg_slope<hn::TFromD<D>>);
  });
  define<3>(k.share, kPolynomial, [](auto d, auto g, auto a, auto b) HWY_ATTR {
    // Equal infinities have no difference. Taking the vanished shares out keeps the quick branch.
    const auto lead = hn::IfThenZeroElse(hn::Eq(a, b), hn::Sub(a, b));
    const auto vanishes = hn::And(hn::Eq(a, hn::Neg(hn::Inf(d))), hn::Eq(b, b));
    return hn::Mul(g,
                   hn::IfThenZeroElse(vanishes, sigmoid_of(d, hn::IfThenZeroElse(vanishes, lead))));
  });
  define<3>(k.ratio, kOneDivision, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    const auto at_origin = hn::And(hn::Eq(a, hn::Zero(d)), hn::Eq(b, hn::Zero(d)));
    const auto slope = hn::IfThenZeroElse(at_origin, hn::Div(a, b));
    return checked_product(d, g, a, b, slope, slope, kernels::careful_ratio_slope<hn::TFromD<D>>);
  });
  define<3>(k.polygamma, 4 * kPolynomial, []<class D>(D d, auto g, auto x, auto order) HWY_ATTR {
    // The higher orders go to the careful function.
    auto slope = hn::Zero(d);
    if (hn::GetLane(order) == 0) slope = by_forward_loop(d, kernels::maths().digamma, x, x);
    if (hn::GetLane(order) == 1) slope = trigamma_of(d, x);
    return vector_maths::mended(d, vector_maths::is_positive_normal(d, hn::Abs(slope)),
                                hn::Mul(g, slope), kernels::careful_polygamma_slope<hn::TFromD<D>>,
                                g, x, order);
  });
}

void add_function_slopes(kernels::MathsGradKernels& k) {
  define_with_halves<Rounding<kHalf, kHalf>>(
      k.abs, [](auto d, auto g, auto x) HWY_ATTR { return hn::Mul(g, sign_of(d, x)); });
  define_with_halves<Rounding<kHalf, kHalf>>(k.square, [](auto, auto g, auto x) HWY_ATTR {
    const auto half = hn::Mul(g, x);
    return hn::Add(half, half);
  });
  define_with_halves<Rounding<kHalf, kHalf>>(
      k.sqrt, [](auto, auto g, auto y) HWY_ATTR { return hn::Div(g, hn::Add(y, y)); });
  define_with_halves<Rounding<kHalf, kHalf>>(k.reciprocal, [](auto, auto g, auto y) HWY_ATTR {
    return hn::Mul(hn::Mul(hn::Neg(g), y), y);
  });
  define_with_halves<Rounding<kHalf, kHalf>>(k.rsqrt, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::Mul(hn::Mul(hn::Mul(g, hn::Mul(y, hn::Set(d, -0.5))), y), y);
  });
  define_with_halves<Rounding<kHalf, kHalf>>(k.tanh, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::Mul(g, hn::NegMulAdd(y, y, hn::Set(d, 1)));
  });
}

void add_activation_slopes(kernels::MathsGradKernels& k) {
  define_with_halves<Rounding<kHalf, kHalf>>(k.sigmoid, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::Mul(g, hn::Mul(y, hn::Sub(hn::Set(d, 1), y)));
  });
  define<2>(k.softplus, kPolynomial,
            [](auto d, auto g, auto x) HWY_ATTR { return hn::Mul(g, sigmoid_of(d, x)); });
  define<2>(k.log_sigmoid, kPolynomial,
            [](auto d, auto g, auto x) HWY_ATTR { return hn::Mul(g, sigmoid_of(d, hn::Neg(x))); });
  define_with_halves<Exactly<kHalf, kHalf>>(k.relu, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Le(y, hn::Zero(d)), g);
  });
  define_with_halves<Rounding<kHalf, kHalf, kNumber>>(
      k.leaky_relu, [](auto d, auto g, auto x, auto slope) HWY_ATTR {
        return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), g, hn::Mul(g, slope));
      });
  define<3>(k.elu, kPolynomial, [](auto d, auto g, auto x, auto alpha) HWY_ATTR {
    const auto is_positive = hn::Gt(x, hn::Zero(d));
    const auto slope = exp_of(d, hn::IfThenZeroElse(is_positive, x));
    return hn::IfThenElse(is_positive, g, hn::Mul(hn::Mul(g, alpha), slope));
  });
  define<2>(k.silu, kPolynomial, [](auto d, auto g, auto x) HWY_ATTR {
    return hn::Mul(g, gated_slope(d, x, vector_maths::clamp_gate(d, x)));
  });
  define<2>(k.gelu, kPolynomial, [](auto d, auto g, auto x) HWY_ATTR {
    using namespace vector_maths;
    const auto a = gelu_distance(d, x);
    const auto factor =
        hn::NegMulAdd(a, hn::Set(d, kernels::kNormalPeak), scaled_normal_tail(d, a));
    // The slopes at x and -x add up to one.
    const auto below = times_gaussian(d, factor, a);
    return hn::Mul(g, hn::IfThenElse(hn::Lt(x, hn::Zero(d)), below, hn::Sub(hn::Set(d, 1), below)));
  });
  define<2>(k.gelu_tanh, kPolynomial, [](auto d, auto g, auto x) HWY_ATTR {
    using namespace vector_maths;
    x = clamp_gate(d, x);
    return hn::Mul(g, gated_slope(d, gelu_cubic(d, x), gelu_cubic<3>(d, x)));
  });
}

#if HWY_NATIVE_FMA
void add_complex_slopes(kernels::MathsGradKernels& k) {
  namespace c = complex_maths;
  using c::Z;
  using K = kernels::MathsGradKernels;
  constexpr float kCost = 2 * kPolynomial;
  define_complex<&K::reciprocal, double, 2>(k, kCost, [](auto, Z g, Z y) HWY_ATTR {
    return c::multiply(c::multiply(c::negative(g), y), y);
  });
  define_complex<&K::rsqrt, double, 2>(k, kCost, [](auto, Z g, Z y) HWY_ATTR {
    return c::multiply(c::multiply(c::multiply(g, c::scaled(y, c::all(-0.5))), y), y);
  });
  define_complex<&K::arcsine, double, 2>(k, 4 * kCost, [](auto, Z g, Z x) HWY_ATTR {
    // The same side of each branch cut as the portable loop takes.
    const Z below = {hn::Sub(c::all(1), x.re), hn::Neg(x.im)};
    const Z above = {hn::Add(c::all(1), x.re), x.im};
    return c::multiply(g, c::inverse(c::sqrt(c::multiply(below, above))));
  });
  define_complex<&K::divisor, double, 3>(k, kCost, [](auto, Z g, Z a, Z b) HWY_ATTR {
    const Z inverse = c::inverse(b);
    const Z slope = c::multiply(a, c::multiply(inverse, inverse));
    return c::multiply(c::negative(g), c::if_midrange(slope, a));
  });
  define_complex<&K::angle, double, 3>(k, kCost, [](auto, Z g, Z a, Z b) HWY_ATTR {
    const Z first = c::multiply(a, a);
    const Z second = c::multiply(b, b);
    const Z inverse = c::inverse({hn::Add(first.re, second.re), hn::Add(first.im, second.im)});
    return c::multiply(g, c::if_midrange(c::multiply(a, inverse), a));
  });
  define_complex<&K::base, double, 3>(k, 8 * kCost, [](auto, Z g, Z a, Z b) HWY_ATTR {
    const Z power = c::pow(a, {hn::Sub(b.re, c::all(1)), b.im});
    return c::multiply(g, c::if_midrange(c::multiply(b, power), b));
  });
}
#endif

void add_maths_grad_loops(kernels::MathsGradKernels& k) {
  add_binary_slopes(k);
  add_special_slopes(k);
  add_function_slopes(k);
  add_activation_slopes(k);
#if HWY_NATIVE_FMA
  add_complex_slopes(k);
#endif
}

}  // namespace
}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad {

HWY_EXPORT(add_maths_grad_loops);

kernels::MathsGradKernels::MathsGradKernels(bool with_vector_loops)
    : exp(maths().multiply), log(maths().divide) {
  if (with_vector_loops) TAPEGRAD_DISPATCH(add_maths_grad_loops)(*this);
  add_scalar_slopes(*this);
}

const kernels::ElementKernel& kernels::portable_kernel(ElementKernel MathsGradKernels::*name) {
  return once([] { return MathsGradKernels(/*with_vector_loops=*/false); }).*name;
}

}  // namespace tapegrad
#endif
