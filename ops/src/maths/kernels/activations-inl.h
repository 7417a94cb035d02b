// Internal interface, open to grad_ops/src/maths/.
// What the activations' forward and backward kernels share. Include it after
// <hwy/foreach_target.h>.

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

/// Clamps x from below, where the gate is already 0. NaN passes through.
template <class D>
HWY_INLINE hn::Vec<D> clamp_gate_below(D d, hn::Vec<D> x) {
  const auto limit = hn::Set(d, -kernels::kGateSaturation);
  return hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

/// `Q(x) / exp(-x^2 / 2)` for x >= 0, where Q is the standard normal tail probability. GELU and its
/// derivative are each that exponential times a smooth factor.
template <class D>
HWY_INLINE hn::Vec<D> scaled_normal_tail(D d, hn::Vec<D> x) {
  const auto w = hn::Div(x, hn::Add(x, hn::Set(d, 3)));
  const auto p = vector_maths::polynomial(d, w, Polynomials<hn::TFromD<D>>::kNormalTail);
  return hn::NegMulAdd(w, p, p);
}

template <class D>
HWY_INLINE hn::Vec<D> gaussian_of(D d, hn::Vec<D> x) {
  return exp_of(d, hn::Mul(hn::Mul(x, x), hn::Set(d, -0.5)));
}

template <class D>
HWY_INLINE hn::Vec<D> gelu_tanh_gate(D d, hn::Vec<D> x) {
  const auto scale =
      hn::MulAdd(hn::Mul(x, x), hn::Set(d, kernels::kGeluCubic), hn::Set(d, kernels::kGeluLinear));
  return sigmoid_of(d, hn::Mul(x, scale));
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
