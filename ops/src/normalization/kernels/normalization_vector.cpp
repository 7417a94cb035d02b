#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/normalization/kernels/normalization_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/groups-inl.h"

// Each step is a pass of its own over the band, which lets the processor overlap the groups.
HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// The corrected two-pass variance: centring avoids cancellation, and the residue corrects the
/// mean's rounding error.
template <class T>
HWY_NOINLINE void measure_band(const Band<T>& band, Statistics<T> statistics) {
  const Full<T> d;
  const T* x = band.x;
  const auto length = hn::Set(d, static_cast<T>(band.length));
  for (Group<T> group(band); group; ++group) {
    const auto total = group.sum([=](int64_t i) HWY_ATTR { return vector_at(x + i); });
    group.write(statistics.mean, hn::Div(total, length));
  }
  for (Group<T> group(band); group; ++group) {
    auto mean = group.read(statistics.mean);
    for (bool has_moved = false;; has_moved = true) {
      const auto sums = group.template sums<2>([=](int64_t i) HWY_ATTR {
        band.fetch_x(i);
        const auto centred = hn::Sub(vector_at(x + i), mean);
        return Vectors<T, 2>{centred, hn::Mul(centred, centred)};
      });
      const auto residue = hn::Div(sums.at[0], length);
      const auto excess = hn::Mul(residue, sums.at[0]);
      // A residue that is too large to be taken out of the squares moves the mean instead.
      const auto is_large = hn::AndNot(hn::Eq(residue, hn::Zero(d)),
                                       hn::Ge(hn::Mul(excess, hn::Set(d, 1024)), sums.at[1]));
      if (HWY_LIKELY(has_moved || hn::AllFalse(d, is_large))) {
        const auto squares = hn::Sub(sums.at[1], excess);
        group.write(statistics.scale, hn::IfThenZeroElse(hn::Lt(squares, hn::Zero(d)), squares));
        group.write(statistics.residue, residue);
        break;
      }
      mean = hn::Add(mean, hn::IfThenElseZero(is_large, residue));
      group.write(statistics.mean, mean);
    }
  }
}

template <class T>
void measure_from_zero(const Band<T>& band, Statistics<T> statistics) {
  const T* x = band.x;
  for (Group<T> group(band); group; ++group) {
    group.write(statistics.scale, group.sum([=](int64_t i) HWY_ATTR {
      band.fetch_x(i);
      return hn::Mul(vector_at(x + i), vector_at(x + i));
    }));
    group.write(statistics.mean, hn::Zero(Full<T>()));
    group.write(statistics.residue, hn::Zero(Full<T>()));
  }
}

template <class T>
void layer_norm_band(const Band<T>& band, Statistics<T> statistics, const T* weight, const T* bias,
                     T eps, bool centres) {
  const Full<T> d;
  const T* x = band.x;
  centres ? measure_band(band, statistics) : measure_from_zero(band, statistics);
  for (Group<T> group(one_value_each<T>(band.count)); group; ++group) {
    const auto variance =
        hn::Div(group.read(statistics.scale), hn::Set(d, static_cast<T>(band.length)));
    group.write(statistics.scale,
                hn::Div(hn::Set(d, 1), hn::Sqrt(hn::Add(variance, hn::Set(d, eps)))));
  }
  for (Group<T> group(band); group; ++group) {
    const auto mean = group.read(statistics.mean);
    const auto scale = group.read(statistics.scale);
    const auto shift = hn::Mul(group.read(statistics.residue), scale);
    group.map(band.out, [=](int64_t i) HWY_ATTR {
      auto y = hn::MulSub(hn::Sub(vector_at(x + i), mean), scale, shift);
      if (weight != nullptr) y = hn::Mul(y, group.at_position(weight, i));
      return bias != nullptr ? hn::Add(y, group.at_position(bias, i)) : y;
    });
  }
}

template <class T>
void affine_band(const Band<T>& band, Affine<T> terms) {
  const T* x = band.x;
  const T* grad = band.grad;
  for (Group<T> group(band); group; ++group) {
    const auto centre = group.read(terms.centre);
    const auto factor = group.read(terms.factor);
    const auto shift = group.read(terms.shift);
    const auto grad_factor = grad != nullptr ? group.read(terms.grad_factor) : factor;
    group.map(band.out, [=](int64_t i) HWY_ATTR {
      const auto y = hn::MulAdd(hn::Sub(vector_at(x + i), centre), factor, shift);
      return grad != nullptr ? hn::MulAdd(vector_at(grad + i), grad_factor, y) : y;
    });
  }
}

template <class T>
void affine_run(T* out, const T* x, const T* grad, Affine<T> terms, int64_t count) {
  for_lanes<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    auto y = hn::MulAdd(hn::Sub(hn::LoadU(d, x + i), hn::LoadU(d, terms.centre + i)),
                        hn::LoadU(d, terms.factor + i), hn::LoadU(d, terms.shift + i));
    if (grad != nullptr)
      y = hn::MulAdd(hn::LoadU(d, grad + i), hn::LoadU(d, terms.grad_factor + i), y);
    hn::StoreU(y, d, out + i);
  });
}

template <class T>
constexpr NormalizationKernels<T> kNormalizationKernels{measure_band, layer_norm_band, affine_band,
                                                        affine_run};

void list_normalization_kernels(NormalizationKernels<float>* narrow,
                                NormalizationKernels<double>* wide) {
  if (narrow != nullptr) *narrow = kNormalizationKernels<float>;
  if (wide != nullptr) *wide = kNormalizationKernels<double>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_normalization_kernels);
TAPEGRAD_DEFINE_BEST(NormalizationKernels, list_normalization_kernels);

}  // namespace tapegrad::kernels
#endif
