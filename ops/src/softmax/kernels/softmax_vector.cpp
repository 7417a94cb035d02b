#include <algorithm>
#include <cmath>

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
void softmax_rows(T* out, const T* x, int64_t rows, int64_t length) {
  shifted_exponentials(out, x, rows, length, [](int64_t, T) {});
  for (T* row = out; row != out + rows * length; row += length) {
    const T factor = 1 / sum_row(row, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Mul(hn::LoadU(d, row + i), hn::Set(d, factor)), d, row + i);
    });
  }
}

template <class T>
void log_softmax_rows(T* out, const T* x, int64_t rows, int64_t length) {
  constexpr int64_t kBatch = 64;
  T largest[kBatch];
  for (; rows > 0; rows -= kBatch) {
    const int64_t count = std::min(kBatch, rows);
    shifted_exponentials(out, x, count, length,
                         [&](int64_t row, T value) { largest[row] = value; });
    for (int64_t row = 0; row < count; ++row, out += length, x += length) {
      const T shift = largest[row];
      const T log_sum = std::log(sum_row(out, length));
      // Two subtractions, because adding the logarithm to a large shift would round it away.
      for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
        const auto shifted = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift));
        hn::StoreU(hn::Sub(shifted, hn::Set(d, log_sum)), d, out + i);
      });
    }
  }
}

template <class T>
void softmax_columns(T* out, const T* x, ColumnBand band, bool logarithmic) {
  T largest[ColumnBand::kWidest];
  T totals[ColumnBand::kWidest];
  T shares[ColumnBand::kWidest];
  std::copy_n(x, band.width, largest);
  // A NaN that the maximum misses still reaches the whole column, through its sum.
  for (int64_t row = 1; row < band.length; ++row) {
    prefetch_ahead(x, row, band);
    for_lanes<T>(band.width, [&, from = x + row * band.step](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Max(hn::LoadU(d, largest + i), hn::LoadU(d, from + i)), d, largest + i);
    });
  }
  const auto shifted = [&](auto d, int64_t row, int64_t i) HWY_ATTR {
    return hn::Sub(hn::LoadU(d, x + row * band.step + i), hn::LoadU(d, largest + i));
  };
  sum_columns(totals, band, [&](int64_t row) HWY_ATTR {
    prefetch_ahead(x, row, band);
    for_lanes<T>(band.width, [&](auto d, int64_t i)
                                 HWY_ATTR { hn::StoreU(shifted(d, row, i), d, shares + i); });
    T* to = logarithmic ? shares : out + row * band.step;
    exponentiate(to, shares, band.width);
    return to;
  });
  for (int64_t i = 0; i < band.width; ++i)
    totals[i] = logarithmic ? std::log(totals[i]) : 1 / totals[i];
  for (int64_t row = 0; row < band.length; ++row) {
    prefetch_ahead(logarithmic ? x : out, row, band);
    for_lanes<T>(band.width, [&, to = out + row * band.step](auto d, int64_t i) HWY_ATTR {
      const auto total = hn::LoadU(d, totals + i);
      hn::StoreU(
          logarithmic ? hn::Sub(shifted(d, row, i), total) : hn::Mul(hn::LoadU(d, to + i), total),
          d, to + i);
    });
  }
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
