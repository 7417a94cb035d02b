#include "tensor/src/loops/magnitudes.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/threads/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/loops/magnitudes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
bool scan(const T* x, int64_t count, const Magnitudes& allowed) {
  const auto least = static_cast<T>(allowed.least);
  const auto most = static_cast<T>(std::min<double>(allowed.most, std::numeric_limits<T>::max()));
  const T exempt = allowed.or_zero ? 0 : -1;
  const auto over = [=](auto d) HWY_ATTR {
    const auto fits = [=](int64_t i) HWY_ATTR {
      const auto size = hn::Abs(hn::LoadU(d, x + i));
      return hn::And(hn::Le(size, hn::Set(d, most)),
                     hn::Or(hn::Ge(size, hn::Set(d, least)), hn::Eq(size, hn::Set(d, exempt))));
    };
    // The last vector overlaps the one before, which does no harm here.
    const auto step = static_cast<int64_t>(hn::Lanes(d));
    auto all = fits(count - step);
    for (int64_t i = 0; i + step < count; i += step) all = hn::And(all, fits(i));
    return hn::AllTrue(d, all);
  };
  const hn::ScalableTag<T> wide;
  if (count >= static_cast<int64_t>(hn::Lanes(wide))) return over(wide);
  return count == 0 || over(hn::CappedTag<T, 1>());
}

bool scan_floats(const float* x, int64_t count, const Magnitudes& allowed) {
  return scan(x, count, allowed);
}

bool scan_doubles(const double* x, int64_t count, const Magnitudes& allowed) {
  return scan(x, count, allowed);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(scan_floats);
HWY_EXPORT(scan_doubles);

bool is_within(const float* x, int64_t count, const Magnitudes& allowed) {
  return TAPEGRAD_DISPATCH(scan_floats)(x, count, allowed);
}

bool is_within(const double* x, int64_t count, const Magnitudes& allowed) {
  return TAPEGRAD_DISPATCH(scan_doubles)(x, count, allowed);
}

bool is_within(const Tensor& x, const Magnitudes& allowed) {
  const DType dtype = x.dtype();
  if (!x.is_contiguous() || is_half(dtype)) {
    return is_within(copy_of(x, compute_dtype(dtype)), allowed);
  }
  std::atomic<bool> all = true;
  split_work(x.numel() * (is_complex(dtype) ? 2 : 1), 0.04, [&](int64_t first, int64_t last) {
    const bool fits = real_dtype(dtype) == DType::Float32
                          ? is_within(elements<float>(x) + first, last - first, allowed)
                          : is_within(elements<double>(x) + first, last - first, allowed);
    if (!fits) all = false;
  });
  return all;
}

Magnitudes moderate(DType dtype, int factors) {
  const auto exponent =
      static_cast<uint64_t>((real_dtype(dtype) == DType::Float64 ? 1016 : 120) / factors);
  return {std::bit_cast<double>((1023 - exponent) << 52),
          std::bit_cast<double>((1023 + exponent) << 52)};
}

}  // namespace tapegrad::kernels
#endif
