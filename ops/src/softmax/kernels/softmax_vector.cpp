#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/src/softmax/kernels/softmax.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/softmax/kernels/softmax_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/softmax/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

using tapegrad::HWY_NAMESPACE::finite_log1p_of;

/// Writes `exp(x - largest)` for each row, and passes that largest element to `note(row, largest)`.
template <class T, class Note>
HWY_INLINE void shifted_exponentials(T* out, const T* x, int64_t rows, int64_t length, Note note) {
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t at = row * length;
    const T largest = extreme_of_row<true>(x + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Sub(hn::LoadU(d, x + at + i), hn::Set(d, largest)), d, out + at + i);
    });
    note(row, largest);
  }
  exponentiate(out, out, rows * length);
}

template <class T>
bool softmax_rows(T* out, const T* x, int64_t rows, int64_t length) {
  bool dominated = false;
  shifted_exponentials(out, x, rows, length, [](int64_t, T) {});
  for (T* row = out; row != out + rows * length; row += length) {
    const T factor = 1 / sum_row(row, length);
    dominated |= factor > kDominantShare;
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Mul(hn::LoadU(d, row + i), hn::Set(d, factor)), d, row + i);
    });
  }
  return dominated;
}

template <class T>
bool log_softmax_rows(T* out, const T* x, int64_t rows, int64_t length) {
  constexpr int64_t kBatch = 64;
  bool dominated = false;
  T largest[kBatch];
  for (; rows > 0; rows -= kBatch) {
    const int64_t count = std::min(kBatch, rows);
    shifted_exponentials(out, x, count, length,
                         [&](int64_t row, T value) { largest[row] = value; });
    for (int64_t row = 0; row < count; ++row, out += length, x += length) {
      const T shift = largest[row];
      const T total = sum_row(out, length);
      const bool is_dominated = total < 1 / kDominantShare;
      const T log_sum =
          is_dominated ? std::log1p(sum_of_minor_shares(out, length)) : std::log(total);
      dominated |= is_dominated;
      // Two subtractions, because adding the logarithm to a large shift would round it away.
      for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
        const auto shifted = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift));
        hn::StoreU(hn::Sub(shifted, hn::Set(d, log_sum)), d, out + i);
      });
    }
  }
  return dominated;
}

/// It counts the largest elements of a logarithmic column in `ones`, and sums only the other
/// shares.
template <class T>
bool softmax_columns(T* out, const T* x, ColumnBand band, bool logarithmic) {
  T largest[ColumnBand::kWidest];
  T totals[ColumnBand::kWidest];
  T ones[ColumnBand::kWidest];
  T shares[ColumnBand::kWidest];
  const int64_t padded = ceil_div(band.width, kLanes<T>) * kLanes<T>;
  if (logarithmic) std::fill_n(ones, padded, T{0});
  std::fill(totals + band.width, totals + padded, T{2});
  std::copy_n(x, band.width, largest);
  // A NaN that the maximum misses still reaches the whole column, through its sum.
  for (int64_t row = 1; row < band.length; row += 2) {
    prefetch_ahead(x, row, band);
    prefetch_ahead(x, row + 1, band);
    const int64_t next = row + 1 < band.length ? band.step : 0;
    for_lanes<T>(band.width, [&, from = x + row * band.step](auto d, int64_t i) HWY_ATTR {
      const auto larger = hn::Max(hn::LoadU(d, from + i), hn::LoadU(d, from + next + i));
      hn::StoreU(hn::Max(hn::LoadU(d, largest + i), larger), d, largest + i);
    });
  }
  const auto shifted = [&](auto d, int64_t row, int64_t i) HWY_ATTR {
    return hn::Sub(hn::LoadU(d, x + row * band.step + i), hn::LoadU(d, largest + i));
  };
  sum_columns(totals, band, [&](int64_t row) HWY_ATTR {
    prefetch_ahead(x, row, band);
    T* to = logarithmic ? shares : out + row * band.step;
    const bool at_once = padded == band.width;
    for_lanes<T>(band.width, [&](auto d, int64_t i) HWY_ATTR {
      auto values = shifted(d, row, i);
      if (logarithmic) {
        const auto is_largest = hn::Eq(values, hn::Zero(d));
        hn::StoreU(hn::Add(hn::LoadU(d, ones + i), hn::IfThenElseZero(is_largest, hn::Set(d, 1))),
                   d, ones + i);
        values =
            hn::IfThenElse(is_largest, hn::Set(d, -std::numeric_limits<T>::infinity()), values);
      }
      at_once ? hn::StoreU(exp_of(d, values), d, to + i) : hn::StoreU(values, d, shares + i);
    });
    if (!at_once) exponentiate(to, shares, band.width);
    return to;
  });
  const Full<T> full;
  auto dominated = hn::FirstN(full, 0);
  for (int64_t i = 0; i < padded; i += kLanes<T>) {
    const auto one = hn::Set(full, 1);
    auto sum = hn::LoadU(full, totals + i);
    if (logarithmic) sum = hn::Add(sum, hn::Sub(hn::LoadU(full, ones + i), one));
    dominated =
        hn::Or(dominated, hn::Lt(sum, hn::Set(full, 1 / kDominantShare - (logarithmic ? 1 : 0))));
    hn::StoreU(logarithmic ? finite_log1p_of(full, sum) : hn::Div(one, sum), full, totals + i);
  }
  for (int64_t row = 0; row < band.length; ++row) {
    prefetch_ahead(logarithmic ? x : out, row, band);
    for_lanes<T>(band.width, [&, to = out + row * band.step](auto d, int64_t i) HWY_ATTR {
      const auto total = hn::LoadU(d, totals + i);
      hn::StoreU(
          logarithmic ? hn::Sub(shifted(d, row, i), total) : hn::Mul(hn::LoadU(d, to + i), total),
          d, to + i);
    });
  }
  return !hn::AllFalse(full, dominated);
}

template <class T>
void list_for(SoftmaxKernels<T>* table) {
  if (table == nullptr) return;
  *table = {softmax_rows<T>, log_softmax_rows<T>, softmax_columns<T>};
}

void list_softmax_kernels(SoftmaxKernels<float>* narrow, SoftmaxKernels<double>* wide) {
  list_for(narrow);
  list_for(wide);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_softmax_kernels);
TAPEGRAD_DEFINE_BEST(SoftmaxKernels, list_softmax_kernels);

}  // namespace tapegrad::kernels
#endif
