#include <algorithm>
#include <cmath>

#include "ops/src/softmax/kernels/softmax.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/softmax/kernels/softmax_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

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
      // Two subtractions, because a large shift would swallow the logarithm.
      for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
        const auto shifted = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift));
        hn::StoreU(hn::Sub(shifted, hn::Set(d, log_sum)), d, out + i);
      });
    }
  }
}

template <class T>
void softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  for (int64_t at = 0; at < rows * length; at += length) {
    const T expected = dot_row(y + at, grad + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto excess = hn::Sub(hn::LoadU(d, grad + at + i), hn::Set(d, expected));
      hn::StoreU(hn::Mul(hn::LoadU(d, y + at + i), excess), d, out + at + i);
    });
  }
}

template <class T>
void log_softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  exponentiate(out, y, rows * length);
  for (int64_t at = 0; at < rows * length; at += length) {
    const T total = sum_row(grad + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto share = hn::LoadU(d, out + at + i);
      hn::StoreU(hn::NegMulAdd(share, hn::Set(d, total), hn::LoadU(d, grad + at + i)), d,
                 out + at + i);
    });
  }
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

/// Asks for a row some way down, which is too far off for the processor to foresee.
template <class T>
HWY_INLINE void prefetch_ahead(const T* x, int64_t row, ColumnBand band) {
  constexpr int64_t kAhead = 4;
  constexpr int64_t kLine = 64 / sizeof(T);
  if (row + kAhead >= band.length || band.width == band.step) return;
  for (int64_t i = 0; i < band.width; i += kLine) {
    __builtin_prefetch(x + (row + kAhead) * band.step + i);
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
void softmax_grad_columns(T* out, const T* y, const T* grad, ColumnBand band, bool logarithmic) {
  T totals[ColumnBand::kWidest];
  T line[ColumnBand::kWidest];
  sum_columns(totals, band, [&](int64_t row) HWY_ATTR {
    prefetch_ahead(grad, row, band);
    const int64_t at = row * band.step;
    if (logarithmic) return grad + at;
    prefetch_ahead(y, row, band);
    for_lanes<T>(band.width, [&](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Mul(hn::LoadU(d, y + at + i), hn::LoadU(d, grad + at + i)), d, line + i);
    });
    return static_cast<const T*>(line);
  });
  for (int64_t row = 0; row < band.length; ++row) {
    prefetch_ahead(y, row, band);
    prefetch_ahead(grad, row, band);
    const int64_t at = row * band.step;
    if (logarithmic) exponentiate(line, y + at, band.width);
    for_lanes<T>(band.width, [&](auto d, int64_t i) HWY_ATTR {
      const auto g = hn::LoadU(d, grad + at + i);
      const auto total = hn::LoadU(d, totals + i);
      hn::StoreU(logarithmic ? hn::NegMulAdd(hn::LoadU(d, line + i), total, g)
                             : hn::Mul(hn::LoadU(d, y + at + i), hn::Sub(g, total)),
                 d, out + at + i);
    });
  }
}

template <class T>
void list_for(SoftmaxKernels<T>* table) {
  if (table == nullptr) return;
  *table = {softmax_rows<T>,          log_softmax_rows<T>, softmax_grad_rows<T>,
            log_softmax_grad_rows<T>, softmax_columns<T>,  softmax_grad_columns<T>};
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
