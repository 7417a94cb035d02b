#include <algorithm>
#include <limits>
#include <type_traits>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/max_pool.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/convolution/kernels/max_pool_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// Where each window starts: the offset of its first row, and its first column. Either may lie in
/// the padding.
template <class Position>
struct WindowStarts {
  PoolVector<Position> rows;
  PoolVector<Position> columns;

  explicit WindowStarts(const Windows& w) {
    const Size2d output = w.output();
    for (int64_t row = 0; row < output.height; ++row) {
      for (int64_t column = 0; column < output.width; ++column) {
        rows.push_back(
            static_cast<Position>((row * w.stride.height - w.padding.height) * w.input.width));
        columns.push_back(static_cast<Position>(column * w.stride.width - w.padding.width));
      }
    }
  }
};

/// The largest element so far of a window in each lane, and where it lies.
template <class D>
struct RunningMax {
  hn::Vec<D> values;
  hn::Vec<hn::RebindToSigned<D>> positions;

  /// Keeps the first of tied elements, and the first NaN.
  HWY_INLINE void update(hn::Vec<D> others, hn::Vec<hn::RebindToSigned<D>> other_positions) {
    const auto is_first_nan = hn::AndNot(hn::Eq(others, others), hn::Eq(values, values));
    const auto wins = hn::Or(hn::Gt(others, values), is_first_nan);
    values = hn::IfThenElse(wins, others, values);
    positions =
        hn::IfThenElse(hn::RebindMask(hn::RebindToSigned<D>(), wins), other_positions, positions);
  }

  template <class T, class Position>
  HWY_INLINE void store(T* out, Position* out_positions, int64_t at) const {
    hn::StoreU(values, D(), out + at);
    if (out_positions != nullptr)
      hn::StoreU(positions, hn::RebindToSigned<D>(), out_positions + at);
  }
};

template <class T>
constexpr T kLowest = std::is_integral_v<T> ? std::numeric_limits<T>::lowest()
                                            : -std::numeric_limits<T>::infinity();

/// Each lane takes one window. A tap in the padding is clamped to the edge, whose element is in the
/// window anyway, and is still visited in row-major order.
template <class D, class T, class Position>
HWY_INLINE void pool_lanes(D d, T* out, Position* positions, const T* plane, const Windows& w,
                           const WindowStarts<Position>& starts, int64_t at) {
  const hn::RebindToSigned<D> di;
  const auto splat = [=](int64_t value)
                         HWY_ATTR { return hn::Set(di, static_cast<Position>(value)); };
  const auto clamped = [=](auto first, int64_t steps, int64_t limit) HWY_ATTR {
    return hn::Min(hn::Max(hn::Add(first, splat(steps)), hn::Zero(di)), splat(limit));
  };
  const auto first_row = hn::LoadU(di, &starts.rows[at]);
  const auto first_column = hn::LoadU(di, &starts.columns[at]);
  RunningMax<D> best{hn::Set(d, kLowest<T>),
                     hn::Add(hn::Max(first_row, splat(0)), hn::Max(first_column, splat(0)))};
  for (int64_t i = 0; i < w.kernel.height; ++i) {
    const auto row = clamped(first_row, i * w.input.width, area(w.input) - w.input.width);
    for (int64_t j = 0; j < w.kernel.width; ++j) {
      const auto position = hn::Add(row, clamped(first_column, j, w.input.width - 1));
      best.update(hn::GatherIndex(d, plane, position), position);
    }
  }
  best.store(out, positions, at);
}

#if HWY_TARGET != HWY_SCALAR

/// The same with plain loads, for windows that are one or two columns apart. It reads the padding
/// and two vectors beyond the plane, and writes up to one past its results.
template <class T, class Position>
HWY_NOINLINE void pool_by_rows(T* out, Position* positions, const T* plane, const Windows w,
                               Size2d output) {
  const Full<T> d;
  const Full<Position> di;
  const auto splat = [=](int64_t value)
                         HWY_ATTR { return hn::Set(di, static_cast<Position>(value)); };
  const bool has_stride_two = w.stride.width == 2;
  const auto spread = has_stride_two ? hn::Add(hn::Iota(di, 0), hn::Iota(di, 0)) : hn::Iota(di, 0);
  for (int64_t row = 0; row < output.height; ++row) {
    const int64_t top = row * w.stride.height - w.padding.height;
    const int64_t first = std::max<int64_t>(top, 0) * w.input.width;
    const int64_t last = std::min(top + w.kernel.height, w.input.height) * w.input.width;
    for (int64_t column = 0; column < output.width; column += kLanes<T>) {
      const int64_t left = column * w.stride.width - w.padding.width;
      const auto lefts = hn::Add(spread, splat(left));
      RunningMax<Full<T>> best{hn::Set(d, kLowest<T>),
                               hn::Add(hn::Max(lefts, splat(0)), splat(first))};
      for (int64_t line = first; line < last; line += w.input.width) {
        auto columns = lefts;
        for (int64_t j = 0; j < w.kernel.width; ++j, columns = hn::Add(columns, splat(1))) {
          const T* from = plane + (line + left + j);
          auto values = hn::LoadU(d, from);
          if (has_stride_two) values = hn::ConcatEven(d, hn::LoadU(d, from + kLanes<T>), values);
          if (w.padding.width > 0) {
            const auto inside =
                hn::And(hn::Gt(columns, splat(-1)), hn::Lt(columns, splat(w.input.width)));
            values = hn::IfThenElse(hn::RebindMask(d, inside), values, hn::Set(d, kLowest<T>));
          }
          best.update(values, hn::Add(columns, splat(line)));
        }
      }
      best.store(out, positions, row * output.width + column);
    }
  }
}

#endif

template <class T>
void pool_planes(const Tensor& out, const Tensor& positions, const Tensor& x,
                 const Windows& windows) {
  using Position = hwy::MakeSigned<T>;
  const WindowStarts<Position> starts(windows);
  const Size2d output = windows.output();
  const int64_t pixels = area(output);
  const double each = 0.5 * static_cast<double>(pixels) * static_cast<double>(area(windows.kernel));
  split_work(out.numel() / pixels, each, [&](int64_t first, int64_t last) HWY_ATTR {
    const Windows w = windows;
    for (int64_t plane = first; plane < last; ++plane) {
      T* to = elements<T>(out) + plane * pixels;
      Position* found =
          positions.defined() ? elements<Position>(positions) + plane * pixels : nullptr;
      const T* from = elements<T>(x) + plane * area(w.input);
#if HWY_TARGET != HWY_SCALAR
      // pool_by_rows overruns its plane, so it needs planes around it, and those it writes to must
      // be this thread's.
      const int64_t planes_after = last - 1 - plane;
      if (std::is_floating_point_v<T> && w.stride.width <= 2 &&
          plane * area(w.input) >= w.padding.width &&
          planes_after * area(w.input) >= w.padding.width + 2 * kLanes<T> &&
          planes_after * pixels >= kLanes<T>) {
        if constexpr (std::is_floating_point_v<T>) pool_by_rows(to, found, from, w, output);
        continue;
      }
#endif
      for_lanes<T>(pixels, [&](auto d, int64_t at)
                               HWY_ATTR { pool_lanes(d, to, found, from, w, starts, at); });
    }
  });
}

void max_pool_planes(const Tensor& out, const Tensor& positions, const Tensor& x,
                     const Windows& windows) {
  if (x.dtype() == DType::Float32) return pool_planes<float>(out, positions, x, windows);
  if (x.dtype() == DType::Float64) return pool_planes<double>(out, positions, x, windows);
  pool_planes<int64_t>(out, positions, x, windows);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(max_pool_planes);

void max_pool(const Tensor& out, const Tensor& positions, const Tensor& x, const Windows& windows) {
  TAPEGRAD_DISPATCH(max_pool_planes)(out, positions, x, windows);
}

}  // namespace tapegrad::kernels
#endif
