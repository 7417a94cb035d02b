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
      auto wins = hn::Gt(values, best);
      if constexpr (std::is_floating_point_v<T>) {
        wins = hn::AndNot(hn::Le(values, best), hn::Eq(best, best));
      }
      best = hn::IfThenElse(wins, values, best);
      found = hn::IfThenElse(hn::RebindMask(di, wins), hn::Set(di, static_cast<Position>(position)),
                             found);
    });
    hn::StoreU(best, d, result + at);
    if (positions != nullptr) hn::StoreU(found, di, positions + at);
  });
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

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(choose_pool_loop);

PoolLoop pool_loop_for(Pooling pooling, DType dtype) {
  return TAPEGRAD_DISPATCH(choose_pool_loop)(pooling, dtype);
}

}  // namespace tapegrad::kernels
#endif
