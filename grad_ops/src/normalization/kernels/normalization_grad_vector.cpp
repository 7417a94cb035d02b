#include <cmath>
#include <limits>

#include "grad_ops/src/normalization/kernels/normalization_grad.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/normalization/kernels/normalization_grad_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/normalization/kernels/normalization-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
bool layer_norm_grad_rows(T* x_grad, T* weight_grad, T* bias_grad, NormalizedRows<T> p,
                          const T* grad) {
  const int64_t length = p.length;
  const T* weight = p.weight;
  for (int64_t row = 0; row < p.rows; ++row, grad += length) {
    const T* x = p.x + row * length;
    const Normalizer<T> normalized(p.statistics + kStatistics * row);
    T* out = x_grad != nullptr ? x_grad + row * length : nullptr;
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto g = hn::LoadU(d, grad + i);
      const auto scaled = hn::Mul(g, hn::Set(d, normalized.scale));
      if (weight_grad != nullptr) add_to(d, weight_grad + i, hn::Mul(g, normalized(d, x + i)));
      if (bias_grad != nullptr) add_to(d, bias_grad + i, g);
      if (out == nullptr) return;
      hn::StoreU(weight != nullptr ? hn::Mul(scaled, hn::LoadU(d, weight + i)) : scaled, d,
                 out + i);
    });
  }
  bool fits = true;
  for (int64_t row = 0; x_grad != nullptr && row < p.rows; ++row, x_grad += length) {
    const T* x = p.x + row * length;
    const Normalizer<T> normalized(p.statistics + kStatistics * row);
    const T share = 1 / static_cast<T>(length);
    const T grad_mean = sum_row(x_grad, length) * share;
    const T slope =
        centred_dot(x_grad, T{0}, x, normalized.mean, length) * share * normalized.scale +
        grad_mean * normalized.shift;
    constexpr T kMost = std::numeric_limits<T>::max() * std::numeric_limits<T>::epsilon();
    fits = fits && std::abs(grad_mean) + std::abs(slope) < kMost;
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto excess = centred(d, x_grad + i, grad_mean);
      hn::StoreU(hn::NegMulAdd(normalized(d, x + i), hn::Set(d, slope), excess), d, x_grad + i);
    });
  }
  return fits;
}

void list_normalization_grad_kernels(NormalizationGradKernels<float>* narrow,
                                     NormalizationGradKernels<double>* wide) {
  if (narrow != nullptr) *narrow = {layer_norm_grad_rows<float>};
  if (wide != nullptr) *wide = {layer_norm_grad_rows<double>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_normalization_grad_kernels);
TAPEGRAD_DEFINE_BEST(NormalizationGradKernels, list_normalization_grad_kernels);

}  // namespace tapegrad::kernels
#endif
