#include "nn/src/optim/kernels/update.h"

#include <limits>

#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/src/optim/kernels/update.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using tapegrad::HWY_NAMESPACE::load_widened;
using tapegrad::HWY_NAMESPACE::store_rounded;

template <class Stored, class T>
struct TypedRun {
  Stored* values;
  const Stored* gradient;
  T* first_moment;
  T* second_moment;
};

template <class Stored>
struct MasterRun : TypedRun<Stored, float> {
  float* master;
};

template <class D, class Stored, class T>
HWY_INLINE hn::Vec<D> load_values(D d, const TypedRun<Stored, T>& run, int64_t i) {
  return load_widened(d, run.values + i);
}

template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_values(D d, const MasterRun<Stored>& run, int64_t i) {
  const hn::RebindToUnsigned<D> du;
  const auto values = load_widened(d, run.values + i);
  const auto master = hn::LoadU(d, run.master + i);
  Stored rounded[hn::MaxLanes(D())];
  store_rounded(master, d, rounded);
  const auto is_current =
      hn::Eq(hn::BitCast(du, load_widened(d, rounded)), hn::BitCast(du, values));
  return hn::IfThenElse(hn::RebindMask(d, is_current), master, values);
}

template <class D, class Stored, class T>
HWY_INLINE void store_values(hn::Vec<D> values, D d, const TypedRun<Stored, T>& run, int64_t i) {
  store_rounded(values, d, run.values + i);
}

template <class D, class Stored>
HWY_INLINE void store_values(hn::Vec<D> values, D d, const MasterRun<Stored>& run, int64_t i) {
  hn::StoreU(values, d, run.master + i);
  store_rounded(values, d, run.values + i);
}

template <class D>
HWY_INLINE hn::Vec<D> splat(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

/// Zero decay skips the product, so that an infinite parameter does not give `inf * 0`.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V with_decay(D d, V gradient, V values, double weight_decay) {
  return weight_decay == 0 ? gradient : hn::MulAdd(values, splat(d, weight_decay), gradient);
}

/// `moment * beta`. One that gets no gradient would end as a subnormal number, which never rounds
/// to zero and is slow to compute with. If `may_end`, it becomes zero just before.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V decayed(D d, V moment, double beta, V gradient, bool may_end = true) {
  const auto least = splat(d, may_end ? 2 * std::numeric_limits<hn::TFromD<D>>::min() : 0);
  const auto ends = hn::And(hn::Eq(gradient, hn::Zero(d)), hn::Lt(hn::Abs(moment), least));
  return hn::Mul(hn::IfThenZeroElse(ends, moment), splat(d, beta));
}

template <class D, class Run>
HWY_INLINE void step(D d, const SgdRule& rule, const Run& run, int64_t i) {
  const auto values = load_values(d, run, i);
  auto direction = with_decay(d, load_widened(d, run.gradient + i), values, rule.weight_decay);
  if (rule.momentum != 0) {
    const auto momentum = splat(d, rule.momentum);
    const auto buffer =
        hn::MulAdd(direction, splat(d, rule.gradient_share),
                   decayed(d, hn::LoadU(d, run.first_moment + i), rule.momentum, direction));
    hn::StoreU(buffer, d, run.first_moment + i);
    direction = rule.nesterov ? hn::MulAdd(buffer, momentum, direction) : buffer;
  }
  store_values(hn::NegMulAdd(direction, splat(d, rule.lr), values), d, run, i);
}

template <class D, class Run>
HWY_INLINE void step(D d, const AdamRule& rule, const Run& run, int64_t i) {
  const auto values = load_values(d, run, i);
  const auto gradient = with_decay(d, load_widened(d, run.gradient + i), values, rule.weight_decay);
  const auto mean =
      hn::MulAdd(gradient, splat(d, 1 - rule.beta1),
                 decayed(d, hn::LoadU(d, run.first_moment + i), rule.beta1, gradient));
  // Beside such an eps, the root of a subnormal number is lost in rounding.
  const bool is_hidden = rule.eps >= 1e-11;
  const auto power =
      hn::MulAdd(hn::Mul(gradient, splat(d, 1 - rule.beta2)), gradient,
                 decayed(d, hn::LoadU(d, run.second_moment + i), rule.beta2, gradient, is_hidden));
  hn::StoreU(mean, d, run.first_moment + i);
  hn::StoreU(power, d, run.second_moment + i);
  const auto deviation =
      hn::MulAdd(hn::Sqrt(power), splat(d, rule.deviation_scale), splat(d, rule.eps));
  store_values(hn::NegMulAdd(hn::Div(mean, deviation), splat(d, rule.step_size),
                             hn::Mul(values, splat(d, rule.decay_factor))),
               d, run, i);
}

template <class D, class Run>
HWY_INLINE void step(D d, const AdagradRule& rule, const Run& run, int64_t i) {
  const auto values = load_values(d, run, i);
  const auto gradient = with_decay(d, load_widened(d, run.gradient + i), values, rule.weight_decay);
  const auto sum = hn::MulAdd(gradient, gradient, hn::LoadU(d, run.first_moment + i));
  hn::StoreU(sum, d, run.first_moment + i);
  const auto direction = hn::Div(gradient, hn::Add(hn::Sqrt(sum), splat(d, rule.eps)));
  store_values(hn::NegMulAdd(direction, splat(d, rule.lr), values), d, run, i);
}

template <class D, class Run>
HWY_INLINE void step(D d, const ClipRule& rule, const Run& run, int64_t i) {
  const auto values =
      hn::Mul(hn::Mul(load_values(d, run, i), splat(d, rule.factor)), splat(d, rule.further));
  const auto limit = splat(d, rule.limit);
  // Not Min and Max, which may drop a NaN.
  store_values(hn::IfThenElse(hn::Gt(hn::Abs(values), limit), hn::CopySign(limit, values), values),
               d, run, i);
}

/// The arguments are copies, so that the compiler knows that no store changes them.
template <class T, class Rule, class Run>
void sweep(Rule rule, Run run, int64_t count) {
  const hn::ScalableTag<T> wide;
  const hn::CappedTag<T, 1> single;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) step(wide, rule, run, i);
  for (; i < count; ++i) step(single, rule, run, i);
}

template <class T, class Run>
void sweep_by_rule(const UpdateRule& rule, const Run& run, int64_t count) {
  if (const auto* sgd = std::get_if<SgdRule>(&rule)) sweep<T>(*sgd, run, count);
  if (const auto* adam = std::get_if<AdamRule>(&rule)) sweep<T>(*adam, run, count);
  if (const auto* adagrad = std::get_if<AdagradRule>(&rule)) sweep<T>(*adagrad, run, count);
  if (const auto* clip = std::get_if<ClipRule>(&rule)) sweep<T>(*clip, run, count);
}

template <class Stored, class T>
void sweep_any(const UpdateRule& rule, const UpdateRun& run) {
  const TypedRun<Stored, T> typed = {
      static_cast<Stored*>(run.values), static_cast<const Stored*>(run.gradient),
      static_cast<T*>(run.first_moment), static_cast<T*>(run.second_moment)};
  if constexpr (sizeof(Stored) == 2) {
    if (run.master != nullptr) {
      return sweep_by_rule<T>(rule, MasterRun<Stored>{typed, run.master}, run.count);
    }
  }
  sweep_by_rule<T>(rule, typed, run.count);
}

void update_run(const UpdateRule& rule, const UpdateRun& run) {
  if (run.dtype == DType::Float32) return sweep_any<float, float>(rule, run);
  if (run.dtype == DType::Float64) return sweep_any<double, double>(rule, run);
  if (run.dtype == DType::Float16) return sweep_any<Float16, float>(rule, run);
  sweep_any<BFloat16, float>(rule, run);
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(update_run);

void update(const UpdateRule& rule, const UpdateRun& run) {
  TAPEGRAD_DISPATCH(update_run)(rule, run);
}

}  // namespace tapegrad::kernels
#endif
