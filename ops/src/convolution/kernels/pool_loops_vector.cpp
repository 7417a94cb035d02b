#include <type_traits>

#include "ops/src/convolution/kernels/pool_loops.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/convolution/kernels/pool_loops_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE::pool_loops {
namespace {

/// One vector's planes in a window.
struct Window {
  PoolSpan rows;
  PoolSpan columns;
  int64_t width;
  int64_t step;
  /// The offset in the source at which the plane's first pixel would lie.
  int64_t origin;

  int64_t offset_of(int64_t position) const { return origin + position * step; }

  template <class Visit>
  HWY_INLINE void for_each_position(Size2d dilation, Visit visit) const {
    for (int64_t row = rows.first; row < rows.last; row += dilation.height) {
#pragma GCC unroll 1
      for (int64_t column = columns.first; column < columns.last; column += dilation.width) {
        visit(row * width + column);
      }
    }
  }
};

/// Calls `pool(window, offset in the result)`. It goes in order, so a vector that overruns a pixel
/// is overwritten.
template <int64_t Lanes, class Pool>
HWY_INLINE void for_each_window(const PoolBlock b, Pool pool) {
  int64_t at = 0;
  for (const PoolSpan rows : b.rows) {
    for (const PoolSpan columns : b.columns) {
      for (int64_t lane = 0; lane < b.lanes; lane += Lanes) {
        pool(Window{rows, columns, b.width, b.source_step, lane - b.top * b.width * b.source_step},
             at + lane);
      }
      at += b.lanes;
    }
  }
}

/// Where a later element replaces the largest so far.
template <class V>
HWY_INLINE auto beats(V values, V best) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::AndNot(hn::Le(values, best), hn::Eq(best, best));
  } else {
    return hn::Gt(values, best);
  }
}

template <class T>
void pool_largest(const PoolBlock& block) {
  using Position = hwy::MakeSigned<T>;
  const Full<T> d;
  const Full<Position> di;
  const auto* source = reinterpret_cast<const T*>(block.source);
  auto* result = reinterpret_cast<T*>(block.result);
  auto* positions = reinterpret_cast<Position*>(block.positions);
  const Size2d dilation = block.dilation;
  for_each_window<kLanes<T>>(block, [=](const Window& w, int64_t at) HWY_ATTR {
    const int64_t first = w.rows.first * w.width + w.columns.first;
    auto best = hn::LoadU(d, source + w.offset_of(first));
    auto found = hn::Set(di, static_cast<Position>(first));
    w.for_each_position(dilation, [&](int64_t position) HWY_ATTR {
      const auto values = hn::LoadU(d, source + w.offset_of(position));
      const auto wins = beats(values, best);
      best = hn::IfThenElse(wins, values, best);
      found = hn::IfThenElse(hn::RebindMask(di, wins), hn::Set(di, static_cast<Position>(position)),
                             found);
    });
    hn::StoreU(best, d, result + at);
    if (positions != nullptr) hn::StoreU(found, di, positions + at);
  });
}

/// In each lane, the largest of the elements at `first`, `first + step` and so on before `last`,
/// plus the lane's number; and where it lies.
template <bool Finds, class D>
HWY_INLINE void largest_from(D d, const hn::TFromD<D>* x, int64_t first, int64_t last, int64_t step,
                             hn::Vec<D>& best, hn::Vec<hn::RebindToSigned<D>>& found) {
  const hn::RebindToSigned<D> di;
  using Position = hn::TFromD<decltype(di)>;
  best = hn::LoadU(d, x + first);
  found = hn::Set(di, static_cast<Position>(first));
  for (int64_t at = first + step; at < last; at += step) {
    const auto values = hn::LoadU(d, x + at);
    const auto wins = beats(values, best);
    best = hn::IfThenElse(wins, values, best);
    if constexpr (Finds) {
      found =
          hn::IfThenElse(hn::RebindMask(di, wins), hn::Set(di, static_cast<Position>(at)), found);
    }
  }
  found = hn::Add(found, hn::Iota(di, 0));
}

/// Where the first largest element or NaN lies in a run of at least one vector.
template <class T>
int64_t place_of_largest(const T* x, int64_t first, int64_t last) {
  const Full<T> d;
  const auto largest = hn::Set(d, extreme_of_row<true>(x + first, last - first));
  for (int64_t next = first;; next += kLanes<T>) {
    const int64_t at = HWY_MIN(next, last - kLanes<T>);
    const auto values = hn::LoadU(d, x + at);
    const auto lane = hn::FindFirstTrue(d, hn::Or(hn::Eq(values, largest), hn::IsNaN(values)));
    if (lane >= 0) return at + lane;
  }
}

/// A vector holds a window for each of its elements, of which those a stride apart are kept.
template <class T, bool Finds>
void slide_largest(const SignalPiece piece, const Windows w) {
  using Position = hwy::MakeSigned<T>;
  const Full<T> d;
  const Full<Position> di;
  const auto* x = reinterpret_cast<const T*>(piece.source);
  auto* result = reinterpret_cast<T*>(piece.result);
  auto* positions = reinterpret_cast<Position*>(piece.positions);
  const int64_t stride = w.stride.width;
  const int64_t step = w.dilation.width;
  const int64_t reach = (w.kernel.width - 1) * step + 1;
  const int64_t kept = 1 + (kLanes<T> - 1) / stride;
  const bool scans = step == 1 && w.kernel.width >= HWY_MAX(kLanes<T>, 12 * kept);
  Position lanes[kLanes<T>] = {};
  for (int64_t lane = 0; lane < kept; ++lane) lanes[lane] = static_cast<Position>(lane * stride);
  for (int64_t i = piece.first; i < piece.last;) {
    const int64_t start = i * stride - w.padding.width;
    if (!scans && start >= 0 && start + reach + kLanes<T> <= w.input.width &&
        i + kLanes<T> <= piece.last) {
      hn::Vec<Full<T>> best;
      hn::Vec<Full<Position>> found;
      largest_from<Finds>(d, x, start, start + reach, step, best, found);
      hn::StoreU(hn::TableLookupLanes(best, hn::SetTableIndices(d, lanes)), d, result + i);
      if constexpr (Finds)
        hn::StoreU(hn::TableLookupLanes(found, hn::SetTableIndices(di, lanes)), di, positions + i);
      i += kept;
      continue;
    }
    const PoolSpan span = window_span(w, &Size2d::width, i, false);
    int64_t at = 0;
    if (step == 1 && span.last - span.first >= kLanes<T>) {
      at = place_of_largest(x, span.first, span.last);
    } else {
      hn::Vec<Single<T>> best;
      hn::Vec<Single<Position>> found;
      largest_from<true>(Single<T>(), x, span.first, span.last, step, best, found);
      at = hn::GetLane(found);
    }
    result[i] = x[at];
    if constexpr (Finds) positions[i] = static_cast<Position>(at);
    ++i;
  }
}

template <class T>
void largest_in_signal(const SignalPiece& piece, const Windows& windows) {
  piece.positions != nullptr ? slide_largest<T, true>(piece, windows)
                             : slide_largest<T, false>(piece, windows);
}

/// The sum of `term(offset in the source)`.
template <class D, class Term>
HWY_INLINE hn::Vec<D> sum_over(D d, const Window& w, Term term) {
  auto sum = hn::Zero(d);
  w.for_each_position(
      1, [&](int64_t position) HWY_ATTR { sum = hn::Add(sum, term(w.offset_of(position))); });
  return sum;
}

template <class T>
void pool_means(const PoolBlock& block) {
  const Full<double> d;
  const hn::Rebind<T, Full<double>> stored;
  const auto* source = reinterpret_cast<const T*>(block.source);
  auto* result = reinterpret_cast<T*>(block.result);
  for_each_window<kLanes<double>>(block, [=](const Window& w, int64_t at) HWY_ATTR {
    const auto load = [=](int64_t i) HWY_ATTR { return hn::LoadU(stored, source + i); };
    const auto divisor = hn::Set(d, w.rows.divisor * w.columns.divisor);
    if constexpr (std::is_same_v<T, float>) {
      const auto sum =
          sum_over(d, w, [=](int64_t i) HWY_ATTR { return hn::PromoteTo(d, load(i)); });
      hn::StoreU(hn::DemoteTo(stored, hn::Div(sum, divisor)), stored, result + at);
    } else {
      auto mean = hn::Div(sum_over(d, w, load), divisor);
      if (const auto finite = hn::IsFinite(mean); !hn::AllTrue(d, finite)) {
        const auto scale = hn::Set(d, 0x1p-64);
        const auto sum =
            sum_over(d, w, [=](int64_t i) HWY_ATTR { return hn::Mul(load(i), scale); });
        mean = hn::IfThenElse(finite, mean, hn::Div(sum, hn::Mul(divisor, scale)));
      }
      hn::StoreU(mean, d, result + at);
    }
  });
}

template <class T>
void pool_sums(const PoolBlock& block) {
  const Full<T> d;
  const auto* source = reinterpret_cast<const T*>(block.source);
  auto* result = reinterpret_cast<T*>(block.result);
  for_each_window<kLanes<T>>(block, [=](const Window& w, int64_t at) HWY_ATTR {
    const auto load = [=](int64_t i) HWY_ATTR { return hn::LoadU(d, source + i); };
    hn::StoreU(sum_over(d, w, load), d, result + at);
  });
}

template <class T>
PoolLoop loop_for(Pooling pooling) {
  if (pooling == Pooling::Largest) return pool_largest<T>;
  return pooling == Pooling::Mean ? pool_means<T> : pool_sums<T>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE::pool_loops

namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

PoolLoop choose_pool_loop(Pooling pooling, DType dtype) {
  if (dtype == DType::Float32) return pool_loops::loop_for<float>(pooling);
  if (dtype == DType::Float64) return pool_loops::loop_for<double>(pooling);
  return pool_loops::pool_largest<int64_t>;
}

SignalLoop choose_signal_loop(DType dtype) {
  return dtype == DType::Float32 ? pool_loops::largest_in_signal<float>
                                 : pool_loops::largest_in_signal<double>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(choose_pool_loop);
HWY_EXPORT(choose_signal_loop);

PoolLoop pool_loop_for(Pooling pooling, DType dtype) {
  return TAPEGRAD_DISPATCH(choose_pool_loop)(pooling, dtype);
}

SignalLoop largest_in_signal_for(DType dtype) {
  return TAPEGRAD_DISPATCH(choose_signal_loop)(dtype);
}

}  // namespace tapegrad::kernels
#endif
