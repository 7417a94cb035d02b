#include <limits>

#include "grad_ops/src/normalization/kernels/normalization_grad.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/normalization/kernels/normalization_grad_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
bool layer_norm_grad_band(const Band<T>& band, Statistics<const T> statistics, const T* weight,
                          T* weight_sums, T* bias_sums, bool centres) {
  const Full<T> d;
  const T* x = band.x;
  const T* grad = band.grad;
  T* out = band.out;
  const auto share = hn::Set(d, 1 / static_cast<T>(band.length));
  const auto most = hn::Set(d, std::numeric_limits<T>::max() * std::numeric_limits<T>::epsilon());
  bool fits = true;
  for (Group<T> group(band); group; ++group) {
    const auto mean = group.read(statistics.mean);
    const auto scale = group.read(statistics.scale);
    const auto shift = hn::Mul(group.read(statistics.residue), scale);
    const auto normalized = [=](int64_t i) HWY_ATTR {
      return hn::MulSub(hn::Sub(vector_at(x + i), mean), scale, shift);
    };
    if (out != nullptr) {
      const auto sums = group.template sums<2, false>([=](int64_t i) HWY_ATTR {
        auto scaled = hn::Mul(vector_at(grad + i), scale);
        if (weight != nullptr) scaled = hn::Mul(scaled, group.at_position(weight, i));
        hn::StoreU(scaled, d, out + i);
        return Vectors<T, 2>{scaled, hn::Mul(scaled, normalized(i))};
      });
      const auto grad_mean = centres ? hn::Mul(sums.at[0], share) : hn::Zero(d);
      const auto slope = hn::Mul(sums.at[1], share);
      fits &= hn::AllTrue(d, hn::Lt(hn::Add(hn::Abs(grad_mean), hn::Abs(slope)), most));
      group.map(out, [=](int64_t i) HWY_ATTR {
        band.fetch_x(i);
        band.fetch_grad(i);
        return hn::NegMulAdd(normalized(i), slope, hn::Sub(vector_at(out + i), grad_mean));
      });
    }
    if (weight_sums != nullptr) {
      group.add_to(weight_sums,
                   [=](int64_t i) HWY_ATTR { return hn::Mul(vector_at(grad + i), normalized(i)); });
    }
    if (bias_sums != nullptr) {
      group.add_to(bias_sums, [=](int64_t i) HWY_ATTR { return vector_at(grad + i); });
    }
  }
  return fits;
}

template <class T>
void sum_gradients(const Band<T>& band, const T* centres, T* plain, T* weighted) {
  const T* x = band.x;
  const T* grad = band.grad;
  for (Group<T> group(band); group; ++group) {
    const auto centre = group.read(centres);
    const auto sums = group.template sums<2>([=](int64_t i) HWY_ATTR {
      const auto g = vector_at(grad + i);
      return Vectors<T, 2>{g, hn::Mul(g, hn::Sub(vector_at(x + i), centre))};
    });
    group.write(plain, sums.at[0]);
    group.write(weighted, sums.at[1]);
  }
}

void list_normalization_grad_kernels(NormalizationGradKernels<float>* narrow,
                                     NormalizationGradKernels<double>* wide) {
  if (narrow != nullptr) *narrow = {layer_norm_grad_band, sum_gradients};
  if (wide != nullptr) *wide = {layer_norm_grad_band, sum_gradients};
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
