#include "tensor/src/loops/magnitudes.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy_loops.h"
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
  const auto most = static_cast<T>(
      std::isinf(allowed.most) ? allowed.most
                               : std::min<double>(allowed.most, std::numeric_limits<T>::max()));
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
  const DType wide = compute_dtype(dtype);
  std::atomic<bool> all = true;
  const auto scan_run = [&](const std::byte* run, int64_t count) {
    count *= is_complex(dtype) ? 2 : 1;
    const bool fits = real_dtype(wide) == DType::Float32
                          ? is_within(reinterpret_cast<const float*>(run), count, allowed)
                          : is_within(reinterpret_cast<const double*>(run), count, allowed);
    if (!fits) all = false;
  };
  const int64_t bytes = element_size(dtype);
  if (x.is_contiguous() && dtype == wide) {
    const std::byte* data = bytes_of(x);
    split_work(x.numel(), 0.01 * static_cast<double>(bytes),
               [&](int64_t first, int64_t last) { scan_run(data + first * bytes, last - first); });
    return all;
  }
  const TileCopier copy(wide, dtype);
  for_each_tile({x}, 0.15, [&](const Tile& tile) {
    alignas(64) std::byte buffer[8192];
    const int64_t capacity = int64_t{sizeof buffer} / element_size(wide);
    for_each_block(tile, capacity, {bytes}, [&](const Tile& block) {
      copy(packing(block, 0, buffer));
      scan_run(buffer, block.rows * block.columns);
    });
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
