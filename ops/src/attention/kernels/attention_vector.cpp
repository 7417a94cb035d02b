#include <algorithm>
#include <limits>

#include "ops/src/attention/kernels/attention.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/attention/kernels/attention_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

using tapegrad::HWY_NAMESPACE::exp_of;

template <class T>
using Columns = hn::CappedTag<T, kQueryUnit>;

/// The sum of `term(key)`, in blocks, which keep the error of a long sum small.
template <class D, class Term>
HWY_INLINE hn::Vec<D> sum_keys(D d, int64_t keys, Term term) {
  constexpr int64_t kBlock = 64;
  auto total = hn::Zero(d);
  for (int64_t first = 0; first < keys; first += kBlock) {
    auto sum = hn::Zero(d);
    const int64_t last = std::min(keys, first + kBlock);
    for (int64_t key = first; key < last; ++key) sum = hn::Add(sum, term(key));
    total = hn::Add(total, sum);
  }
  return total;
}

template <class T>
void softmax_columns(T* scores, int64_t keys, int64_t width, int64_t last_seen) {
  const Columns<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto hidden = hn::Set(d, -std::numeric_limits<T>::infinity());
  for (int64_t column = 0; column < width; column += lanes) {
    T* top = scores + column;
    const int64_t edge = last_seen + column;
    const int64_t seen = std::min(keys, edge + lanes);
    for (int64_t key = edge + 1; key < seen; ++key) {
      const auto blind = hn::FirstN(d, static_cast<size_t>(key - edge));
      T* at = top + key * width;
      hn::StoreU(hn::IfThenElse(blind, hidden, hn::LoadU(d, at)), d, at);
    }
    auto largest = hidden;
    for (int64_t key = 0; key < seen; ++key) {
      largest = hn::Max(largest, hn::LoadU(d, top + key * width));
    }
    // A query that sees nothing gets weights of zero.
    const auto shift = hn::IfThenZeroElse(hn::Eq(largest, hidden), largest);
    const auto total = sum_keys(d, seen, [=](int64_t key) HWY_ATTR {
      const auto share = exp_of(d, hn::Sub(hn::LoadU(d, top + key * width), shift));
      hn::StoreU(share, d, top + key * width);
      return share;
    });
    const auto factor =
        hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Div(hn::Set(d, 1), total));
    for (int64_t key = 0; key < seen; ++key) {
      hn::StoreU(hn::Mul(hn::LoadU(d, top + key * width), factor), d, top + key * width);
    }
    for (int64_t key = seen; key < keys; ++key) hn::StoreU(hn::Zero(d), d, top + key * width);
  }
}

template <class T>
void softmax_grad_columns(T* grad, const T* weights, int64_t keys, int64_t width, T scale) {
  const Columns<T> d;
  for (int64_t column = 0; column < width; column += static_cast<int64_t>(hn::Lanes(d))) {
    const auto expected = sum_keys(d, keys, [=](int64_t key) HWY_ATTR {
      const int64_t at = key * width + column;
      return hn::Mul(hn::LoadU(d, weights + at), hn::LoadU(d, grad + at));
    });
    for (int64_t at = column; at < keys * width; at += width) {
      const auto excess = hn::Mul(hn::Sub(hn::LoadU(d, grad + at), expected), hn::Set(d, scale));
      hn::StoreU(hn::Mul(hn::LoadU(d, weights + at), excess), d, grad + at);
    }
  }
}

void list_attention_kernels(AttentionKernels<float>* narrow, AttentionKernels<double>* wide) {
  if (narrow != nullptr) *narrow = {softmax_columns<float>, softmax_grad_columns<float>};
  if (wide != nullptr) *wide = {softmax_columns<double>, softmax_grad_columns<double>};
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
