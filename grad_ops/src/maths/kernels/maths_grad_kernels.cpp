#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"

#include <cmath>
#include <limits>

#include "grad_ops/src/maths/kernels/careful_slopes.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/maths/kernels/maths_grad_kernels.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/maths/kernels/activations-inl.h"
#include "ops/src/maths/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace {

/// Clamps x to the range beyond which the gate is 0 or 1.
template <class D>
HWY_INLINE hn::Vec<D> clamp_gate(D d, hn::Vec<D> x) {
  return vector_maths::clamp_max(clamp_gate_below(d, x), hn::Set(d, kernels::kGateSaturation));
}

/// The slope of `x * gate`, for `gate = sigmoid(u)` and `rate = x * du/dx`.
template <class D>
HWY_INLINE hn::Vec<D> gated_slope(D d, hn::Vec<D> gate, hn::Vec<D> rate) {
  return hn::MulAdd(hn::Mul(gate, hn::Sub(hn::Set(d, 1), gate)), rate, gate);
}

template <class D>
HWY_INLINE hn::Mask<D> is_normal(D d, hn::Vec<D> x) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  return hn::And(hn::Ge(hn::Abs(x), hn::Set(d, Limits::min())),
                 hn::Le(hn::Abs(x), hn::Set(d, Limits::max())));
}

/// Has `careful` compute the lanes that are not `good`.
template <class D, class T = hn::TFromD<D>>
HWY_NOINLINE hn::Vec<D> with_careful_lanes(D d, hn::Mask<D> good, hn::Vec<D> quick, hn::Vec<D> g,
                                           hn::Vec<D> a, hn::Vec<D> b, T (*careful)(T, T, T)) {
  T lanes[5][hn::MaxLanes(d)];
  hn::StoreU(quick, d, lanes[0]);
  hn::StoreU(g, d, lanes[1]);
  hn::StoreU(a, d, lanes[2]);
  hn::StoreU(b, d, lanes[3]);
  hn::StoreU(hn::IfThenElseZero(good, hn::Set(d, 1)), d, lanes[4]);
  for (size_t i = 0; i < hn::Lanes(d); ++i) {
    if (lanes[4][i] == 0) lanes[0][i] = careful(lanes[1][i], lanes[2][i], lanes[3][i]);
  }
  return hn::LoadU(d, lanes[0]);
}

/// `g * slope`, for a slope that was computed by way of `step`. Both should be normal.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> checked_product(D d, hn::Vec<D> g, hn::Vec<D> a, hn::Vec<D> b,
                                      hn::Vec<D> step, hn::Vec<D> slope, T (*careful)(T, T, T)) {
  // A zero in `a` is common, and its zero slope is exact.
  const auto is_zero = hn::And(hn::Eq(a, hn::Zero(d)), hn::Eq(slope, hn::Zero(d)));
  const auto good = hn::Or(hn::And(is_normal(d, step), is_normal(d, slope)), is_zero);
  const auto quick = hn::Mul(g, slope);
  return HWY_LIKELY(hn::AllTrue(d, good)) ? quick
                                          : with_careful_lanes(d, good, quick, g, a, b, careful);
}

void add_binary_slopes(kernels::MathsGradKernels& k) {
  define<3>(k.divisor, kPolynomial, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    const auto quotient = hn::Div(a, b);
    return checked_product(d, g, a, b, quotient, hn::Neg(hn::Div(quotient, b)),
                           kernels::careful_divisor_slope<hn::TFromD<D>>);
  });
  define<3>(k.base, 10, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    hn::TFromD<D> lanes[2][hn::MaxLanes(D())];
    hn::StoreU(a, d, lanes[0]);
    hn::StoreU(hn::Sub(b, hn::Set(d, 1)), d, lanes[1]);
    for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[0][i] = std::pow(lanes[0][i], lanes[1][i]);
    const auto power = hn::LoadU(d, lanes[0]);
    return checked_product(d, g, a, b, power, hn::Mul(b, power),
                           kernels::careful_base_slope<hn::TFromD<D>>);
  });
  define<3>(k.angle, kPolynomial, []<class D>(D d, auto g, auto a, auto b) HWY_ATTR {
    const auto squares = hn::Add(hn::Mul(a, a), hn::Mul(b, b));
    return checked_product(d, g, a, b, squares, hn::Div(a, squares),
                           kernels::careful_angle_slope<hn::TFromD<D>>);
  });
}

void add_function_slopes(kernels::MathsGradKernels& k) {
  define<2>(k.abs, kStreaming, [](auto d, auto g, auto x) HWY_ATTR {
    const auto unit = hn::CopySignToAbs(hn::Set(d, 1), x);
    return hn::Mul(g, hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)), unit, hn::Abs(x)));
  });
  define<2>(k.square, kStreaming, [](auto, auto g, auto x) HWY_ATTR {
    const auto half = hn::Mul(g, x);
    return hn::Add(half, half);
  });
  define<2>(k.sqrt, kStreaming,
            [](auto, auto g, auto y) HWY_ATTR { return hn::Div(g, hn::Add(y, y)); });
  define<2>(k.reciprocal, kStreaming,
            [](auto, auto g, auto y) HWY_ATTR { return hn::Mul(hn::Mul(hn::Neg(g), y), y); });
  define<2>(k.rsqrt, kStreaming, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::Mul(hn::Mul(hn::Mul(g, hn::Mul(y, hn::Set(d, -0.5))), y), y);
  });
  define<2>(k.tanh, kStreaming, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::Mul(g, hn::NegMulAdd(y, y, hn::Set(d, 1)));
  });
}

void add_activation_slopes(kernels::MathsGradKernels& k) {
  define<2>(k.sigmoid, kStreaming, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::Mul(g, hn::Mul(y, hn::Sub(hn::Set(d, 1), y)));
  });
  define<2>(k.softplus, kPolynomial,
            [](auto d, auto g, auto x) HWY_ATTR { return hn::Mul(g, sigmoid_of(d, x)); });
  define<2>(k.log_sigmoid, kPolynomial,
            [](auto d, auto g, auto x) HWY_ATTR { return hn::Mul(g, sigmoid_of(d, hn::Neg(x))); });
  define<2>(k.relu, kStreaming, [](auto d, auto g, auto y) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Le(y, hn::Zero(d)), g);
  });
  define<3>(k.leaky_relu, kStreaming, [](auto d, auto g, auto x, auto slope) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), g, hn::Mul(g, slope));
  });
  define<3>(k.elu, kPolynomial, [](auto d, auto g, auto x, auto alpha) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), g, hn::Mul(hn::Mul(g, alpha), exp_of(d, x)));
  });
  define<2>(k.silu, kPolynomial, [](auto d, auto g, auto x) HWY_ATTR {
    return hn::Mul(g, gated_slope(d, sigmoid_of(d, x), clamp_gate(d, x)));
  });
  define<2>(k.gelu, kPolynomial, [](auto d, auto g, auto x) HWY_ATTR {
    const auto a = vector_maths::clamp_max(hn::Abs(x), hn::Set(d, kernels::kGateSaturation));
    const auto factor =
        hn::NegMulAdd(a, hn::Set(d, kernels::kNormalPeak), scaled_normal_tail(d, a));
    // The slopes at x and -x add up to one.
    const auto below = hn::Mul(factor, gaussian_of(d, a));
    return hn::Mul(g, hn::IfThenElse(hn::Lt(x, hn::Zero(d)), below, hn::Sub(hn::Set(d, 1), below)));
  });
  define<2>(k.gelu_tanh, kPolynomial, [](auto d, auto g, auto x) HWY_ATTR {
    x = clamp_gate(d, x);
    const auto inner_slope = hn::MulAdd(hn::Mul(x, x), hn::Set(d, 3 * kernels::kGeluCubic),
                                        hn::Set(d, kernels::kGeluLinear));
    return hn::Mul(g, gated_slope(d, gelu_tanh_gate(d, x), hn::Mul(x, inner_slope)));
  });
}

void add_maths_grad_loops(kernels::MathsGradKernels& k) {
  add_binary_slopes(k);
  add_function_slopes(k);
  add_activation_slopes(k);
}

}  // namespace
}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad {

HWY_EXPORT(add_maths_grad_loops);

kernels::MathsGradKernels::MathsGradKernels() : exp(maths().multiply), log(maths().divide) {
  TAPEGRAD_DISPATCH(add_maths_grad_loops)(*this);
  add_scalar_slopes(*this);
}

}  // namespace tapegrad
#endif
