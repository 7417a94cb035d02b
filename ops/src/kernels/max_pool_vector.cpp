#include <algorithm>

#include "ops/src/kernels/floats.h"
#include "ops/src/kernels/pooling.h"
#include "tensor/src/parallel.h"
#include "tensor/src/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/kernels/max_pool_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// Where each window starts: the offset of its first row, and its first column. Either may lie in
/// the padding.
template <class Place>
struct Corners {
  PoolVector<Place> rows;
  PoolVector<Place> columns;

  explicit Corners(const Windows& w) {
    const Size2d output = w.output();
    for (int64_t row = 0; row < output.height; ++row) {
      for (int64_t column = 0; column < output.width; ++column) {
        rows.push_back(
            static_cast<Place>((row * w.stride.height - w.padding.height) * w.input.width));
        columns.push_back(static_cast<Place>(column * w.stride.width - w.padding.width));
      }
    }
  }
};

/// Each lane takes one window. A tap in the padding moves to the edge, whose element is in the
/// window anyway, and is still met in row-major order.
template <class D, class T, class Place>
HWY_INLINE void pool_lanes(D d, T* out, Place* places, const T* plane, const Windows& w,
                           const Corners<Place>& corners, int64_t at) {
  const hn::RebindToSigned<D> di;
  const auto all = [=](int64_t value) HWY_ATTR { return hn::Set(di, static_cast<Place>(value)); };
  const auto within = [=](auto first, int64_t steps, int64_t limit) HWY_ATTR {
    return hn::Min(hn::Max(hn::Add(first, all(steps)), hn::Zero(di)), all(limit));
  };
  const auto first_row = hn::LoadU(di, &corners.rows[at]);
  const auto first_column = hn::LoadU(di, &corners.columns[at]);
  auto best = hn::Zero(d);
  auto best_place = hn::Zero(di);
  for (int64_t i = 0; i < w.kernel.height; ++i) {
    const auto row = within(first_row, i * w.input.width, area(w.input) - w.input.width);
    for (int64_t j = 0; j < w.kernel.width; ++j) {
      const auto place = hn::Add(row, within(first_column, j, w.input.width - 1));
      const auto value = hn::GatherIndex(d, plane, place);
      const auto is_first_nan = hn::AndNot(hn::Eq(value, value), hn::Eq(best, best));
      const auto wins = hn::Or(hn::Gt(value, best), is_first_nan);
      best = i + j == 0 ? value : hn::IfThenElse(wins, value, best);
      best_place = i + j == 0 ? place : hn::IfThenElse(hn::RebindMask(di, wins), place, best_place);
    }
  }
  hn::StoreU(best, d, out + at);
  if (places != nullptr) hn::StoreU(best_place, di, places + at);
}

template <class T>
void pool_planes(const Tensor& out, const Tensor& places, const Tensor& x, const Windows& windows) {
  using Place = hwy::MakeSigned<T>;
  const Corners<Place> corners(windows);
  const int64_t pixels = area(windows.output());
  const double each = 0.5 * static_cast<double>(pixels) * static_cast<double>(area(windows.kernel));
  split_work(out.numel() / pixels, each, [&](int64_t first, int64_t last) HWY_ATTR {
    const Windows w = windows;
    for (int64_t plane = first; plane < last; ++plane) {
      T* to = elements<T>(out) + plane * pixels;
      Place* found = places.defined() ? elements<Place>(places) + plane * pixels : nullptr;
      const T* from = elements<T>(x) + plane * area(w.input);
      for_lanes<T>(pixels, [&](auto d, int64_t at)
                               HWY_ATTR { pool_lanes(d, to, found, from, w, corners, at); });
    }
  });
}

void max_pool_planes(const Tensor& out, const Tensor& places, const Tensor& x,
                     const Windows& windows) {
  if (x.dtype() == DType::Float32) return pool_planes<float>(out, places, x, windows);
  if (x.dtype() == DType::Float64) return pool_planes<double>(out, places, x, windows);
  pool_planes<int64_t>(out, places, x, windows);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(max_pool_planes);

void max_pool(const Tensor& out, const Tensor& places, const Tensor& x, const Windows& windows) {
  TAPEGRAD_DISPATCH(max_pool_planes)(out, places, x, windows);
}

}  // namespace tapegrad::kernels
#endif
