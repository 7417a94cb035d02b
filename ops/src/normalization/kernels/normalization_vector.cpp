#include <cmath>

#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/normalization/kernels/normalization_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class D, class T>
HWY_INLINE hn::Vec<D> centred(D d, const T* x, T centre) {
  return hn::Sub(hn::LoadU(d, x), hn::Set(d, centre));
}

template <class D, class T>
HWY_INLINE void add_to(D d, T* sums, hn::Vec<D> values) {
  hn::StoreU(hn::Add(hn::LoadU(d, sums), values), d, sums);
}

template <class T>
HWY_NOINLINE T centred_dot(const T* a, T a_centre, const T* b, T b_centre, int64_t length) {
  return sum_lanes<T>(length, [=](auto d, int64_t i, auto sum) HWY_ATTR {
    return hn::MulAdd(centred(d, a + i, a_centre), centred(d, b + i, b_centre), sum);
  });
}

template <class T>
void layer_norm_rows(T* out, NormalizedRows<T> p, const T* bias, T eps) {
  const int64_t length = p.length;
  const T* weight = p.weight;
  // A pass of its own for each step lets the processor overlap the rows.
  for (int64_t row = 0; row < p.rows; ++row) {
    p.statistics[2 * row] = sum_row(p.x + row * length, length) / static_cast<T>(length);
  }
  for (int64_t row = 0; row < p.rows; ++row) {
    const T* x = p.x + row * length;
    const T mean = p.statistics[2 * row];
    const T variance = centred_dot(x, mean, x, mean, length) / static_cast<T>(length);
    p.statistics[2 * row + 1] = 1 / std::sqrt(variance + eps);
  }
  for (int64_t row = 0; row < p.rows; ++row, out += length) {
    const T* x = p.x + row * length;
    const T mean = p.statistics[2 * row];
    const T scale = p.statistics[2 * row + 1];
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      auto y = hn::Mul(centred(d, x + i, mean), hn::Set(d, scale));
      if (weight != nullptr) y = hn::Mul(y, hn::LoadU(d, weight + i));
      hn::StoreU(bias != nullptr ? hn::Add(y, hn::LoadU(d, bias + i)) : y, d, out + i);
    });
  }
}

template <class T>
void layer_norm_grad_rows(T* of_x, T* of_weight, T* of_bias, NormalizedRows<T> p, const T* grad) {
  const int64_t length = p.length;
  const T* weight = p.weight;
  for (int64_t row = 0; row < p.rows; ++row, grad += length) {
    const T* x = p.x + row * length;
    const T mean = p.statistics[2 * row];
    const T scale = p.statistics[2 * row + 1];
    T* out = of_x != nullptr ? of_x + row * length : nullptr;
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto g = hn::LoadU(d, grad + i);
      const auto scaled = hn::Mul(g, hn::Set(d, scale));
      if (of_weight != nullptr) add_to(d, of_weight + i, hn::Mul(scaled, centred(d, x + i, mean)));
      if (of_bias != nullptr) add_to(d, of_bias + i, g);
      if (out == nullptr) return;
      hn::StoreU(weight != nullptr ? hn::Mul(scaled, hn::LoadU(d, weight + i)) : scaled, d,
                 out + i);
    });
  }
  for (int64_t row = 0; of_x != nullptr && row < p.rows; ++row, of_x += length) {
    const T* x = p.x + row * length;
    const T mean = p.statistics[2 * row];
    const T scale = p.statistics[2 * row + 1];
    const T share = 1 / static_cast<T>(length);
    const T level = sum_row(of_x, length) * share;
    const T slope = centred_dot(of_x, T{0}, x, mean, length) * share * scale * scale;
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto excess = centred(d, of_x + i, level);
      hn::StoreU(hn::NegMulAdd(centred(d, x + i, mean), hn::Set(d, slope), excess), d, of_x + i);
    });
  }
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
  *first = sum_lanes<T>(length, [=](auto d, int64_t i, auto sum)
                                    HWY_ATTR { return hn::Add(sum, centred(d, p.a + i, centre)); });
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
  *table = {layer_norm_rows<T>, layer_norm_grad_rows<T>, affine_row<T>,
            sum_row_moments<T>, affine_columns<T>,       add_column_moments<T>};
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
