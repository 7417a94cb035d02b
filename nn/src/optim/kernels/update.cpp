#include "nn/src/optim/kernels/update.h"

#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/src/optim/kernels/update.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> splat(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

/// Zero decay skips the product, so that an infinite parameter does not give `inf * 0`.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V with_decay(D d, V gradient, V values, double weight_decay) {
  return weight_decay == 0 ? gradient : hn::MulAdd(values, splat(d, weight_decay), gradient);
}

template <class D, class T>
HWY_INLINE void step(D d, const SgdRule& rule, const UpdateRun<T>& run, int64_t i) {
  const auto values = hn::LoadU(d, run.values + i);
  auto direction = with_decay(d, hn::LoadU(d, run.gradient + i), values, rule.weight_decay);
  if (rule.momentum != 0) {
    const auto momentum = splat(d, rule.momentum);
    const auto buffer = hn::MulAdd(direction, splat(d, rule.gradient_share),
                                   hn::Mul(hn::LoadU(d, run.first_moment + i), momentum));
    hn::StoreU(buffer, d, run.first_moment + i);
    direction = rule.nesterov ? hn::MulAdd(buffer, momentum, direction) : buffer;
  }
  hn::StoreU(hn::NegMulAdd(direction, splat(d, rule.lr), values), d, run.values + i);
}

template <class D, class T>
HWY_INLINE void step(D d, const AdamRule& rule, const UpdateRun<T>& run, int64_t i) {
  const auto values = hn::LoadU(d, run.values + i);
  const auto gradient = with_decay(d, hn::LoadU(d, run.gradient + i), values, rule.weight_decay);
  const auto mean = hn::MulAdd(gradient, splat(d, 1 - rule.beta1),
                               hn::Mul(hn::LoadU(d, run.first_moment + i), splat(d, rule.beta1)));
  const auto power = hn::MulAdd(hn::Mul(gradient, splat(d, 1 - rule.beta2)), gradient,
                                hn::Mul(hn::LoadU(d, run.second_moment + i), splat(d, rule.beta2)));
  hn::StoreU(mean, d, run.first_moment + i);
  hn::StoreU(power, d, run.second_moment + i);
  const auto deviation =
      hn::MulAdd(hn::Sqrt(power), splat(d, rule.deviation_scale), splat(d, rule.eps));
  hn::StoreU(hn::NegMulAdd(hn::Div(mean, deviation), splat(d, rule.step_size),
                           hn::Mul(values, splat(d, rule.decay_factor))),
             d, run.values + i);
}

template <class D, class T>
HWY_INLINE void step(D d, const AdagradRule& rule, const UpdateRun<T>& run, int64_t i) {
  const auto values = hn::LoadU(d, run.values + i);
  const auto gradient = with_decay(d, hn::LoadU(d, run.gradient + i), values, rule.weight_decay);
  const auto sum = hn::MulAdd(gradient, gradient, hn::LoadU(d, run.first_moment + i));
  hn::StoreU(sum, d, run.first_moment + i);
  const auto direction = hn::Div(gradient, hn::Add(hn::Sqrt(sum), splat(d, rule.eps)));
  hn::StoreU(hn::NegMulAdd(direction, splat(d, rule.lr), values), d, run.values + i);
}

template <class D, class T>
HWY_INLINE void step(D d, const ClipRule& rule, const UpdateRun<T>& run, int64_t i) {
  const auto values =
      hn::Mul(hn::Mul(hn::LoadU(d, run.values + i), splat(d, rule.factor)), splat(d, rule.further));
  const auto limit = splat(d, rule.limit);
  // Not Min and Max, which may drop a NaN.
  hn::StoreU(hn::IfThenElse(hn::Gt(hn::Abs(values), limit), hn::CopySign(limit, values), values), d,
             run.values + i);
}

/// The arguments are copies, so that the compiler knows that no store changes them.
template <class Rule, class T>
void sweep(Rule rule, UpdateRun<T> run) {
  const hn::ScalableTag<T> wide;
  const hn::CappedTag<T, 1> single;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  int64_t i = 0;
  for (; i + lanes <= run.count; i += lanes) step(wide, rule, run, i);
  for (; i < run.count; ++i) step(single, rule, run, i);
}

template <class T>
void sweep_any(const UpdateRule& rule, const UpdateRun<T>& run) {
  if (const auto* sgd = std::get_if<SgdRule>(&rule)) sweep(*sgd, run);
  if (const auto* adam = std::get_if<AdamRule>(&rule)) sweep(*adam, run);
  if (const auto* adagrad = std::get_if<AdagradRule>(&rule)) sweep(*adagrad, run);
  if (const auto* clip = std::get_if<ClipRule>(&rule)) sweep(*clip, run);
}

void update_floats(const UpdateRule& rule, const UpdateRun<float>& run) { sweep_any(rule, run); }
void update_doubles(const UpdateRule& rule, const UpdateRun<double>& run) { sweep_any(rule, run); }

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(update_floats);
HWY_EXPORT(update_doubles);

void update(const UpdateRule& rule, const UpdateRun<float>& run) {
  TAPEGRAD_DISPATCH(update_floats)(rule, run);
}

void update(const UpdateRule& rule, const UpdateRun<double>& run) {
  TAPEGRAD_DISPATCH(update_doubles)(rule, run);
}

}  // namespace tapegrad::kernels
#endif
