#include "grad_ops/src/attention/kernels/attention_grad.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/attention/kernels/attention_grad_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/attention/kernels/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void softmax_grad_columns(T* grad, const T* weights, int64_t keys, int64_t width, T scale) {
  const Columns<T> d;
  for (int64_t column = 0; column < width; column += static_cast<int64_t>(hn::Lanes(d))) {
    // A weight of zero passes nothing on, not even a NaN.
    const auto weighted = [=](int64_t at, hn::Vec<Columns<T>> values) HWY_ATTR {
      const auto weight = hn::LoadU(d, weights + at);
      return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(d)), hn::Mul(weight, values));
    };
    // Measured from the gradient of the heaviest key, equal gradients cancel exactly, and a weight
    // near one loses nothing.
    auto heaviest = hn::Zero(d);
    auto origin = hn::Zero(d);
    for (int64_t at = column; at < keys * width; at += width) {
      const auto weight = hn::LoadU(d, weights + at);
      origin = hn::IfThenElse(hn::Gt(weight, heaviest), hn::LoadU(d, grad + at), origin);
      heaviest = hn::Max(heaviest, weight);
    }
    const auto distance = [=](int64_t at)
                              HWY_ATTR { return hn::Sub(hn::LoadU(d, grad + at), origin); };
    const auto expected = sum_keys(d, keys, [=](int64_t key) HWY_ATTR {
      return weighted(key * width + column, distance(key * width + column));
    });
    for (int64_t at = column; at < keys * width; at += width) {
      hn::StoreU(weighted(at, hn::Mul(hn::Sub(distance(at), expected), hn::Set(d, scale))), d,
                 grad + at);
    }
  }
}

void list_attention_grad_kernels(AttentionGradKernels<float>* narrow,
                                 AttentionGradKernels<double>* wide) {
  if (narrow != nullptr) *narrow = {softmax_grad_columns<float>};
  if (wide != nullptr) *wide = {softmax_grad_columns<double>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_attention_grad_kernels);
TAPEGRAD_DEFINE_BEST(AttentionGradKernels, list_attention_grad_kernels);

}  // namespace tapegrad::kernels
#endif
