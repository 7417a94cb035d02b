#include <algorithm>
#include <limits>

#include "ops/src/attention/kernels/attention.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/attention/kernels/attention_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/attention/kernels/attention-inl.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

using tapegrad::HWY_NAMESPACE::exp_of;

template <class T>
void softmax_columns(T* scores, int64_t keys, int64_t width, int64_t last_visible) {
  const Columns<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto minus_infinity = hn::Set(d, -std::numeric_limits<T>::infinity());
  for (int64_t column = 0; column < width; column += lanes) {
    T* top = scores + column;
    const int64_t edge = last_visible + column;
    const int64_t visible = std::min(keys, edge + lanes);
    for (int64_t key = edge + 1; key < visible; ++key) {
      const auto masked = hn::FirstN(d, static_cast<size_t>(key - edge));
      T* at = top + key * width;
      hn::StoreU(hn::IfThenElse(masked, minus_infinity, hn::LoadU(d, at)), d, at);
    }
    auto largest = minus_infinity;
    for (int64_t key = 0; key < visible; ++key) {
      largest = hn::Max(largest, hn::LoadU(d, top + key * width));
    }
    // A fully masked query gets weights of zero.
    const auto shift = hn::IfThenZeroElse(hn::Eq(largest, minus_infinity), largest);
    const auto total = sum_keys(d, visible, [=](int64_t key) HWY_ATTR {
      const auto share = exp_of(d, hn::Sub(hn::LoadU(d, top + key * width), shift));
      hn::StoreU(share, d, top + key * width);
      return share;
    });
    const auto factor =
        hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Div(hn::Set(d, 1), total));
    for (int64_t key = 0; key < visible; ++key) {
      hn::StoreU(hn::Mul(hn::LoadU(d, top + key * width), factor), d, top + key * width);
    }
    for (int64_t key = visible; key < keys; ++key) hn::StoreU(hn::Zero(d), d, top + key * width);
  }
}

void list_attention_kernels(AttentionKernels<float>* narrow, AttentionKernels<double>* wide) {
  if (narrow != nullptr) *narrow = {softmax_columns<float>};
  if (wide != nullptr) *wide = {softmax_columns<double>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_attention_kernels);
TAPEGRAD_DEFINE_BEST(AttentionKernels, list_attention_kernels);

}  // namespace tapegrad::kernels
#endif
