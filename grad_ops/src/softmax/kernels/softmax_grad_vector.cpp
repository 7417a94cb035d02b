#include <cmath>
#include <limits>

#include "grad_ops/src/softmax/kernels/softmax_grad.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/softmax/kernels/softmax_grad_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/softmax/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// Whether subtracting this from a finite number cannot overflow.
template <class T>
HWY_INLINE bool is_safe_sum(T sum) {
  return std::abs(sum) < std::numeric_limits<T>::max() * std::numeric_limits<T>::epsilon() / 4;
}

template <class T>
void settle_rows(T* out, const T* y, int64_t rows, int64_t length, T limit) {
  for_lanes<T>(rows * length, [=](auto d, int64_t i) HWY_ATTR {
    if (HWY_LIKELY(hn::AllFalse(d, hn::Gt(hn::LoadU(d, y + i), hn::Set(d, limit))))) return;
    for (int64_t at = i; at < i + static_cast<int64_t>(hn::Lanes(d)); ++at) {
      if (!(y[at] > limit)) continue;
      out[at] = 0;
      out[at] -= sum_row(out + (at - at % length), length);
    }
  });
}

template <class T>
void settle_columns(T* out, const T* y, ColumnBand band, T limit) {
  T totals[ColumnBand::kWidest];
  T line[ColumnBand::kWidest];
  const auto replace = [&](T* to, int64_t at) HWY_ATTR {
    for_lanes<T>(band.width, [&](auto d, int64_t i) HWY_ATTR {
      const auto rest = to == line ? hn::Zero(d) : hn::Sub(hn::Zero(d), hn::LoadU(d, totals + i));
      const auto dominates = hn::Gt(hn::LoadU(d, y + at + i), hn::Set(d, limit));
      hn::StoreU(hn::IfThenElse(dominates, rest, hn::LoadU(d, out + at + i)), d, to + i);
    });
    return to;
  };
  sum_columns(totals, band, [&](int64_t row) HWY_ATTR { return replace(line, row * band.step); });
  for (int64_t row = 0; row < band.length; ++row) replace(out + row * band.step, row * band.step);
}

template <class T>
bool softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  bool safe = true;
  for (int64_t at = 0; at < rows * length; at += length) {
    const T expected = dot_row(y + at, grad + at, length);
    safe &= is_safe_sum(expected);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto excess = hn::Sub(hn::LoadU(d, grad + at + i), hn::Set(d, expected));
      hn::StoreU(hn::Mul(hn::LoadU(d, y + at + i), excess), d, out + at + i);
    });
  }
  return safe;
}

template <class T>
bool log_softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  bool safe = true;
  exponentiate(out, y, rows * length);
  for (int64_t at = 0; at < rows * length; at += length) {
    const T total = sum_row(grad + at, length);
    safe &= is_safe_sum(total) && !std::isnan(y[at]);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto share = hn::LoadU(d, out + at + i);
      hn::StoreU(hn::NegMulAdd(share, hn::Set(d, total), hn::LoadU(d, grad + at + i)), d,
                 out + at + i);
    });
  }
  return safe;
}

template <class T>
bool softmax_grad_columns(T* out, const T* y, const T* grad, ColumnBand band, bool logarithmic) {
  T totals[ColumnBand::kWidest];
  T line[ColumnBand::kWidest];
  sum_columns(totals, band, [&](int64_t row) HWY_ATTR {
    prefetch_ahead(grad, row, band);
    const int64_t at = row * band.step;
    if (logarithmic) return grad + at;
    prefetch_ahead(y, row, band);
    for_lanes<T>(band.width, [&](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Mul(hn::LoadU(d, y + at + i), hn::LoadU(d, grad + at + i)), d, line + i);
    });
    return static_cast<const T*>(line);
  });
  for (int64_t row = 0; row < band.length; ++row) {
    prefetch_ahead(y, row, band);
    prefetch_ahead(grad, row, band);
    const int64_t at = row * band.step;
    if (logarithmic) exponentiate(line, y + at, band.width);
    for_lanes<T>(band.width, [&](auto d, int64_t i) HWY_ATTR {
      const auto g = hn::LoadU(d, grad + at + i);
      const auto total = hn::LoadU(d, totals + i);
      hn::StoreU(logarithmic ? hn::NegMulAdd(hn::LoadU(d, line + i), total, g)
                             : hn::Mul(hn::LoadU(d, y + at + i), hn::Sub(g, total)),
                 d, out + at + i);
    });
  }
  int unsafe = 0;
  for (int64_t i = 0; i < band.width; ++i) {
    unsafe |= static_cast<int>(!is_safe_sum(totals[i])) | static_cast<int>(std::isnan(y[i]));
  }
  return unsafe == 0;
}

template <class T>
void cross_entropy_grad_row(T* shares, int64_t length, int64_t label, T grad) {
  const T excess =
      shares[label] > kDominantShare ? -sum_of_minor_shares(shares, length) : shares[label] - 1;
  for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::Mul(hn::LoadU(d, shares + i), hn::Set(d, grad)), d, shares + i);
  });
  shares[label] = excess * grad;
}

template <class T>
void list_for(SoftmaxGradKernels<T>* table) {
  if (table == nullptr) return;
  *table = {softmax_grad_rows<T>, log_softmax_grad_rows<T>, softmax_grad_columns<T>,
            settle_rows<T>,       settle_columns<T>,        cross_entropy_grad_row<T>};
}

void list_softmax_grad_kernels(SoftmaxGradKernels<float>* narrow,
                               SoftmaxGradKernels<double>* wide) {
  list_for(narrow);
  list_for(wide);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_softmax_grad_kernels);
TAPEGRAD_DEFINE_BEST(SoftmaxGradKernels, list_softmax_grad_kernels);

}  // namespace tapegrad::kernels
#endif
