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

template <class T>
void softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  for (int64_t at = 0; at < rows * length; at += length) {
    const T expected = dot_row(y + at, grad + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto excess = hn::Sub(hn::LoadU(d, grad + at + i), hn::Set(d, expected));
      hn::StoreU(hn::Mul(hn::LoadU(d, y + at + i), excess), d, out + at + i);
    });
  }
}

template <class T>
void log_softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  exponentiate(out, y, rows * length);
  for (int64_t at = 0; at < rows * length; at += length) {
    const T total = sum_row(grad + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto share = hn::LoadU(d, out + at + i);
      hn::StoreU(hn::NegMulAdd(share, hn::Set(d, total), hn::LoadU(d, grad + at + i)), d,
                 out + at + i);
    });
  }
}

template <class T>
void softmax_grad_columns(T* out, const T* y, const T* grad, ColumnBand band, bool logarithmic) {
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
}

void list_softmax_grad_kernels(SoftmaxGradKernels<float>* narrow,
                               SoftmaxGradKernels<double>* wide) {
  if (narrow != nullptr)
    *narrow = {softmax_grad_rows<float>, log_softmax_grad_rows<float>, softmax_grad_columns<float>};
  if (wide != nullptr)
    *wide = {softmax_grad_rows<double>, log_softmax_grad_rows<double>,
             softmax_grad_columns<double>};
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
