#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/maths/kernels/maths_vector.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/maths/kernels/activations-inl.h"
#include "ops/src/maths/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE hn::Vec<D> relu_of(D d, hn::Vec<D> x) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x);
}

template <class D>
HWY_INLINE hn::Vec<D> softplus_of(D d, hn::Vec<D> x) {
  return hn::Add(relu_of(d, x), log1p_of_fraction(d, exp_of(d, hn::Neg(hn::Abs(x)))));
}

void add_maths_loops(kernels::MathsKernels& k) {
  define<2>(k.add, kStreaming, [](auto, auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
  define<2>(k.subtract, kStreaming, [](auto, auto a, auto b) HWY_ATTR { return hn::Sub(a, b); });
  define<2>(k.multiply, kStreaming, [](auto, auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
  define<2>(k.divide, kStreaming, [](auto, auto a, auto b) HWY_ATTR { return hn::Div(a, b); });
  define<1>(k.sqrt, kStreaming, [](auto, auto x) HWY_ATTR { return hn::Sqrt(x); });
  define<1>(k.rsqrt, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return hn::Div(hn::Set(d, 1), hn::Sqrt(x)); });

  define<1>(k.exp, kPolynomial, [](auto d, auto x) HWY_ATTR { return exp_of(d, x); });
  define<1>(k.log, kPolynomial, [](auto d, auto x) HWY_ATTR { return log_of(d, x); });
  define<1>(k.sin, kPolynomial, [](auto d, auto x) HWY_ATTR { return sine_of<false>(d, x); });
  define<1>(k.cos, kPolynomial, [](auto d, auto x) HWY_ATTR { return sine_of<true>(d, x); });
  define<1>(k.tanh, kPolynomial, [](auto d, auto x) HWY_ATTR { return tanh_of(d, x); });
  define<1>(k.erf, kPolynomial, [](auto d, auto x) HWY_ATTR { return erf_of(d, x); });
  define<1>(k.sigmoid, kPolynomial, [](auto d, auto x) HWY_ATTR { return sigmoid_of(d, x); });

  define<1>(k.relu, kStreaming, [](auto d, auto x) HWY_ATTR { return relu_of(d, x); });
  define<1>(k.softplus, kPolynomial, [](auto d, auto x) HWY_ATTR { return softplus_of(d, x); });
  define<1>(k.log_sigmoid, kPolynomial,
            [](auto d, auto x) HWY_ATTR { return hn::Neg(softplus_of(d, hn::Neg(x))); });
  define<1>(k.silu, kPolynomial, [](auto d, auto x) HWY_ATTR { return silu_of(d, x); });
  define<1>(k.gelu, kPolynomial, [](auto d, auto x) HWY_ATTR {
    const auto a = vector_maths::clamp_max(hn::Abs(x), hn::Set(d, kernels::kGateSaturation));
    const auto shortfall = hn::Mul(a, scaled_normal_tail(d, a));
    return hn::CopySign(hn::NegMulAdd(shortfall, gaussian_of(d, a), relu_of(d, x)), x);
  });
  define<1>(k.gelu_tanh, kPolynomial, [](auto d, auto x) HWY_ATTR {
    return hn::Mul(clamp_gate_below(d, x), gelu_tanh_gate(d, x));
  });
  define<2>(k.leaky_relu, kStreaming, [](auto d, auto x, auto slope) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(x, slope));
  });
  define<2>(k.elu, kPolynomial, [](auto d, auto x, auto alpha) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(alpha, expm1_of_negative(d, x)));
  });
}

}  // namespace
}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad {

HWY_EXPORT(add_maths_loops);

void kernels::add_vector_loops(MathsKernels& kernels) {
  TAPEGRAD_DISPATCH(add_maths_loops)(kernels);
}

}  // namespace tapegrad
#endif
