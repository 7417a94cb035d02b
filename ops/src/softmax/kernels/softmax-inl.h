// Internal interface, open to grad_ops/src/softmax/.
// What softmax's forward and backward kernels share.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_SOFTMAX_INL_H
#undef TAPEGRAD_SOFTMAX_INL_H
#else
#define TAPEGRAD_SOFTMAX_INL_H
#endif

#include <algorithm>

#include "ops/src/common/rows-inl.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"
#include "ops/src/softmax/kernels/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

using tapegrad::HWY_NAMESPACE::exp_of;

/// `out` may be x. All rows go through at once, so short ones still fill the vectors.
template <class T>
HWY_NOINLINE void exponentiate(T* out, const T* x, int64_t count) {
  const Full<T> d;
  const int64_t whole = count & -kLanes<T>;
  for (int64_t i = 0; i < whole; i += kLanes<T>)
    hn::StoreU(exp_of(d, hn::LoadU(d, x + i)), d, out + i);
  if (whole == count) return;
  T tail[kLanes<T>] = {};
  std::copy(x + whole, x + count, tail);
  hn::StoreU(exp_of(d, hn::LoadU(d, tail)), d, tail);
  std::copy_n(tail, count - whole, out + whole);
}

/// The sum of a row without its `kDominantShare`.
template <class T>
HWY_NOINLINE T sum_of_minor_shares(const T* shares, int64_t length) {
  return sum_lanes<T>(length, [=](auto d, int64_t i, auto sum) HWY_ATTR {
    const auto share = hn::LoadU(d, shares + i);
    return hn::Add(sum, hn::IfThenZeroElse(hn::Gt(share, hn::Set(d, kDominantShare)), share));
  });
}

/// The sum of each column's terms, where `terms(row)` points at those of one row. Blocks of rows
/// keep the error of a long sum small.
template <class T, class Terms>
HWY_INLINE void sum_columns(T* totals, ColumnBand band, Terms terms) {
  constexpr int64_t kBlock = 128;
  double wide[ColumnBand::kWidest] = {};
  for (int64_t first = 0; first < band.length; first += kBlock) {
    std::fill_n(totals, band.width, T{0});
    for (int64_t row = first; row < std::min(first + kBlock, band.length); ++row) {
      const T* values = terms(row);
      for_lanes<T>(band.width, [=](auto d, int64_t i) HWY_ATTR {
        hn::StoreU(hn::Add(hn::LoadU(d, totals + i), hn::LoadU(d, values + i)), d, totals + i);
      });
    }
    for (int64_t i = 0; i < band.width; ++i) wide[i] += totals[i];
  }
  for (int64_t i = 0; i < band.width; ++i) totals[i] = static_cast<T>(wide[i]);
}

/// Prefetches a later row: the stride is too long for the hardware prefetcher.
template <class T>
HWY_INLINE void prefetch_ahead(const T* x, int64_t row, ColumnBand band) {
  constexpr int64_t kAhead = 4;
  constexpr int64_t kLine = 64 / sizeof(T);
  if (row + kAhead >= band.length || band.width == band.step) return;
  for (int64_t i = 0; i < band.width; i += kLine) {
    __builtin_prefetch(x + (row + kAhead) * band.step + i);
  }
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
