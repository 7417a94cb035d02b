// Internal interface, open to grad_ops/src/normalization/.
// What the normalisations' forward and backward kernels share.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_NORMALIZATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_NORMALIZATION_INL_H
#undef TAPEGRAD_NORMALIZATION_INL_H
#else
#define TAPEGRAD_NORMALIZATION_INL_H
#endif

#include "ops/src/common/rows-inl.h"
#include "ops/src/normalization/kernels/normalization.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

template <class D, class T>
HWY_INLINE hn::Vec<D> centred(D d, const T* x, T centre) {
  return hn::Sub(hn::LoadU(d, x), hn::Set(d, centre));
}

/// Normalises the elements of one row.
template <class T>
struct Normalizer {
  explicit Normalizer(const T* statistics)
      : mean(statistics[kMean]), scale(statistics[kScale]), shift(-statistics[kResidue] * scale) {}

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, const T* x) const {
    return hn::MulAdd(centred(d, x, mean), hn::Set(d, scale), hn::Set(d, shift));
  }

  T mean;
  T scale;
  T shift;
};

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

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
