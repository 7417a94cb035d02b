#include <algorithm>
#include <limits>

#include "ops/src/attention/kernels/attention.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/threads/parallel.h"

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
void softmax_columns(T* scores, const T* mask, int64_t keys, int64_t width, int64_t last_visible) {
  const Columns<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto minus_infinity = hn::Set(d, -std::numeric_limits<T>::infinity());
  for (int64_t column = 0; column < width; column += lanes) {
    T* top = scores + column;
    const int64_t edge = last_visible + column;
    const int64_t visible = std::clamp<int64_t>(edge + lanes, 0, keys);
    auto largest = minus_infinity;
    auto least = hn::Zero(d);
    const int64_t plain = mask != nullptr ? 0 : std::clamp<int64_t>(edge + 1, 0, visible);
    for (int64_t key = 0; key < plain; ++key) {
      largest = hn::Max(largest, hn::LoadU(d, top + key * width));
      least = hn::Min(least, hn::LoadU(d, top + key * width));
    }
    for (int64_t key = plain; key < visible; ++key) {
      const auto term = mask != nullptr ? hn::LoadU(d, mask + column + key * width) : hn::Zero(d);
      auto hidden = hn::Eq(term, minus_infinity);
      if (key > edge) hidden = hn::Or(hidden, hn::FirstN(d, static_cast<size_t>(key - edge)));
      const auto sum = hn::Add(hn::LoadU(d, top + key * width), term);
      const auto score = hn::IfThenElse(hidden, minus_infinity, sum);
      hn::StoreU(score, d, top + key * width);
      largest = hn::Max(largest, score);
      least = hn::Min(least, hn::IfThenZeroElse(hidden, sum));
    }
    // A fully masked query gets weights of zero.
    const auto shift = hn::IfThenZeroElse(hn::Eq(largest, minus_infinity), largest);
    const auto total = sum_keys(d, visible, [=](int64_t key) HWY_ATTR {
      const auto share = exp_of(d, hn::Sub(hn::LoadU(d, top + key * width), shift));
      hn::StoreU(share, d, top + key * width);
      return share;
    });
    auto factor = hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Div(hn::Set(d, 1), total));
    // A score of -inf may have overflowed. In double it counts as such, if another is left.
    const auto doubtful = sizeof(T) == sizeof(float) ? least : hn::Max(least, largest);
    factor = hn::IfThenElse(hn::Eq(doubtful, minus_infinity), hn::NaN(d), factor);
    for (int64_t key = 0; key < visible; ++key) {
      hn::StoreU(hn::Mul(hn::LoadU(d, top + key * width), factor), d, top + key * width);
    }
    for (int64_t key = visible; key < keys; ++key) hn::StoreU(hn::Zero(d), d, top + key * width);
  }
}

template <class T>
void softmax_of_query(T* scores, const T* mask, int64_t keys, int64_t visible) {
  constexpr T kMinusInfinity = -std::numeric_limits<T>::infinity();
  if (visible <= 0) return std::fill(scores, scores + keys, T{0});
  // Counts the visible scores of -inf, and leaves every hidden one at that.
  const T lost = sum_lanes<T>(visible, [=](auto d, int64_t i, auto count) HWY_ATTR {
    const auto term = mask != nullptr ? hn::LoadU(d, mask + i) : hn::Zero(d);
    const auto hidden = hn::Eq(term, hn::Set(d, kMinusInfinity));
    const auto score = hn::IfThenElse(hidden, term, hn::Add(hn::LoadU(d, scores + i), term));
    hn::StoreU(score, d, scores + i);
    const auto is_lost = hn::AndNot(hidden, hn::Eq(score, hn::Set(d, kMinusInfinity)));
    return hn::Add(count, hn::IfThenElseZero(is_lost, hn::Set(d, 1)));
  });
  const T largest = extreme_of_row<true>(scores, visible);
  const T shift = largest == kMinusInfinity ? 0 : largest;
  const Full<T> full;
  const int64_t padded = ceil_div(visible, kLanes<T>) * kLanes<T>;
  std::fill(scores + visible, scores + padded, kMinusInfinity);
  for (int64_t i = 0; i < padded; i += kLanes<T>) {
    const auto distance = hn::Sub(hn::LoadU(full, scores + i), hn::Set(full, shift));
    hn::StoreU(exp_of(full, distance), full, scores + i);
  }
  const T total = sum_row(scores, visible);
  T factor = total == 0 ? 0 : 1 / total;
  if (lost > 0 && (sizeof(T) == sizeof(float) || largest == kMinusInfinity)) {
    factor = std::numeric_limits<T>::quiet_NaN();
  }
  for (int64_t i = 0; i < padded; i += kLanes<T>) {
    hn::StoreU(hn::Mul(hn::LoadU(full, scores + i), hn::Set(full, factor)), full, scores + i);
  }
  std::fill(scores + visible, scores + keys, T{0});
}

template <class T>
void drop_weights(T* to, const T* from, const T* kept, int64_t count, T factor) {
  const Columns<T> d;
  for (int64_t i = 0; i < count; i += static_cast<int64_t>(hn::Lanes(d))) {
    const auto left =
        hn::IfThenZeroElse(hn::Eq(hn::LoadU(d, kept + i), hn::Zero(d)), hn::LoadU(d, from + i));
    hn::StoreU(hn::Mul(left, hn::Set(d, factor)), d, to + i);
  }
}

void list_attention_kernels(AttentionKernels<float>* narrow, AttentionKernels<double>* wide) {
  if (narrow != nullptr)
    *narrow = {softmax_columns<float>, softmax_of_query<float>, drop_weights<float>};
  if (wide != nullptr)
    *wide = {softmax_columns<double>, softmax_of_query<double>, drop_weights<double>};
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
