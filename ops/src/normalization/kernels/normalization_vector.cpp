#include <algorithm>
#include <cmath>

#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/normalization/kernels/normalization_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/normalization/kernels/normalization-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
HWY_NOINLINE T centred_sum(const T* x, T centre, int64_t length) {
  return sum_lanes<T>(length, [=](auto d, int64_t i, auto sum)
                                  HWY_ATTR { return hn::Add(sum, centred(d, x + i, centre)); });
}

template <class T>
bool layer_norm_rows(T* out, NormalizedRows<T> p, const T* bias, T eps) {
  const int64_t length = p.length;
  const auto count = static_cast<T>(length);
  const T* weight = p.weight;
  bool usable = true;
  // A pass of its own for each step lets the processor overlap the rows.
  for (int64_t row = 0; row < p.rows; ++row) {
    p.statistics[kStatistics * row + kMean] = sum_row(p.x + row * length, length) / count;
  }
  for (int64_t row = 0; row < p.rows; ++row) {
    const T* x = p.x + row * length;
    T* statistics = p.statistics + kStatistics * row;
    T mean = statistics[kMean];
    T variance = centred_dot(x, mean, x, mean, length) / count;
    T residue = 0;
    // The rounding of a mean shows only if that is far from zero.
    if (HWY_UNLIKELY(mean * mean >= 256 * variance)) {
      residue = centred_sum(x, mean, length) / count;
      if (is_large_residue(residue, variance)) {
        statistics[kMean] = mean += residue;
        residue = centred_sum(x, mean, length) / count;
        variance = centred_dot(x, mean, x, mean, length) / count;
      }
      variance = std::max(variance - residue * residue, T{0});
    }
    statistics[kResidue] = residue;
    statistics[kScale] = 1 / std::sqrt(variance + eps);
  }
  for (int64_t row = 0; row < p.rows; ++row, out += length) {
    const T* x = p.x + row * length;
    const Normalizer<T> normalized(p.statistics + kStatistics * row);
    usable &= normalized.scale >= 1 / kLargestScale<T> && normalized.scale <= kLargestScale<T>;
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      auto y = normalized(d, x + i);
      if (weight != nullptr) y = hn::Mul(y, hn::LoadU(d, weight + i));
      hn::StoreU(bias != nullptr ? hn::Add(y, hn::LoadU(d, bias + i)) : y, d, out + i);
    });
  }
  return usable;
}

template <class T>
void affine_row(T* out, Affine<T> p, int64_t length) {
  const T centre = *p.centre;
  const T factor = *p.factor;
  const T shift = *p.shift;
  const T extra_factor = p.extra != nullptr ? *p.extra_factor : 0;
  for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
    auto y = hn::MulAdd(centred(d, p.x + i, centre), hn::Set(d, factor), hn::Set(d, shift));
    if (p.extra != nullptr) y = hn::MulAdd(hn::LoadU(d, p.extra + i), hn::Set(d, extra_factor), y);
    hn::StoreU(y, d, out + i);
  });
}

template <class T>
void affine_columns(T* out, Affine<T> p, int64_t length) {
  for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
    const auto at = [=](const T* values) HWY_ATTR { return hn::LoadU(d, values + i); };
    auto y = hn::MulAdd(hn::Sub(at(p.x), at(p.centre)), at(p.factor), at(p.shift));
    if (p.extra != nullptr) y = hn::MulAdd(at(p.extra), at(p.extra_factor), y);
    hn::StoreU(y, d, out + i);
  });
}

template <class T>
void sum_row_moments(T* first, T* second, MomentTerms<T> p, int64_t length) {
  const T centre = *p.a_centre;
  *second = centred_dot(p.a, centre, p.b, *p.b_centre, length);
  *first = centred_sum(p.a, centre, length);
}

template <class T>
void add_column_moments(T* first, T* second, MomentTerms<T> p, int64_t length) {
  for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
    const auto at = [=](const T* values) HWY_ATTR { return hn::LoadU(d, values + i); };
    const auto a = hn::Sub(at(p.a), at(p.a_centre));
    add_to(d, first + i, a);
    add_to(d, second + i, hn::Mul(a, hn::Sub(at(p.b), at(p.b_centre))));
  });
}

template <class T>
void list_for(NormalizationKernels<T>* table) {
  if (table == nullptr) return;
  *table = {layer_norm_rows<T>, affine_row<T>, sum_row_moments<T>, affine_columns<T>,
            add_column_moments<T>};
}

void list_normalization_kernels(NormalizationKernels<float>* narrow,
                                NormalizationKernels<double>* wide) {
  list_for(narrow);
  list_for(wide);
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
