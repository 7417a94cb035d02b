// What the activations' forward and backward kernels share. Include it after
// <hwy/foreach_target.h>.

#if defined(TAPEGRAD_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_ACTIVATIONS_INL_H
#undef TAPEGRAD_ACTIVATIONS_INL_H
#else
#define TAPEGRAD_ACTIVATIONS_INL_H
#endif

#include "ops/src/kernels/maths_kernels.h"
#include "ops/src/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

/// Stops x where the gates have closed.
template <class D>
HWY_INLINE hn::Vec<D> stopped_below(D d, hn::Vec<D> x) {
  const auto limit = hn::Set(d, -kernels::kGateFlat);
  return hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

/// The standard normal distribution function.
template <class D>
HWY_INLINE hn::Vec<D> gelu_gate(D d, hn::Vec<D> x) {
  const auto half = hn::Set(d, 0.5);
  return hn::MulAdd(erf_of(d, hn::Mul(x, hn::Set(d, std::numbers::sqrt2 / 2))), half, half);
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
