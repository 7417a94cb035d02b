#include "ops/src/indexing/kernels/reduce_rows.h"

#include <algorithm>
#include <cassert>

#include "ops/src/common/long_double.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

__extension__ using Int128 = __int128;

/// A type in which a sum of many T loses little, and overflows only if T is as wide.
template <class T>
using WideSum =
    std::conditional_t<std::is_integral_v<T>, Int128,
                       std::conditional_t<std::is_same_v<T, float>, double,
                                          std::conditional_t<std::is_same_v<T, std::complex<float>>,
                                                             std::complex<double>, T>>>;

template <class T>
struct Tally {
  WideSum<T> sum;
  int64_t count;

  T mean() const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(sum / count - (sum % count < 0 ? 1 : 0));
    } else {
      return static_cast<T>(sum / static_cast<decltype(size_of(sum))>(count));
    }
  }
};

template <class T>
T product(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  } else {
    return a * b;
  }
}

template <class T, class Position>
void scatter_products(bool include_self, T* row, const Position* positions, const T* values,
                      int64_t count) {
  for (int64_t j = 0; !include_self && j < count; ++j) row[positions[j]] = T{1};
  for (int64_t j = 0; j < count; ++j) row[positions[j]] = product(row[positions[j]], values[j]);
}

template <class T, class Position>
void scatter_means(bool include_self, T* row, const Position* positions, const T* values,
                   int64_t count, Tally<T>* tallies) {
  for (int64_t j = 0; j < count; ++j) {
    tallies[positions[j]] = include_self ? Tally<T>{row[positions[j]], 1} : Tally<T>{};
  }
  for (int64_t j = 0; j < count; ++j) {
    tallies[positions[j]].sum += static_cast<WideSum<T>>(values[j]);
    ++tallies[positions[j]].count;
  }
  for (int64_t j = 0; j < count; ++j) row[positions[j]] = tallies[positions[j]].mean();
}

template <class T, class Position>
void reduce_row(const RowReduction& reduction, T* row, const Position* positions, const T* values,
                int64_t count, Tally<T>* tallies) {
  if (reduction.reduce == Reduce::Mul) {
    scatter_products(reduction.include_self, row, positions, values, count);
  } else if (reduction.reduce == Reduce::Mean) {
    scatter_means(reduction.include_self, row, positions, values, count, tallies);
  } else if constexpr (std::is_arithmetic_v<T>) {
    scatter_extremes(reduction, row, positions, values, count);
  }
}

template <class T, class Position>
void reduce_typed(const RowReduction& reduction, const Position* positions, const Tensor& x,
                  const Tensor& values, const Tensor& out) {
  const int64_t width = x.size(-1);
  const int64_t count = values.size(-1);
  const int64_t tallied = reduction.reduce == Reduce::Mean ? width : 0;
  const double cost = 0.2 * static_cast<double>(width) + 2.0 * static_cast<double>(count);
  split_work(x.numel() / width, cost, [&](int64_t first, int64_t last) {
    const Scratch<Tally<T>> tallies(tallied);
    const auto quick = [&](int64_t r) {
      T* row = elements<T>(out) + r * width;
      std::copy_n(elements<T>(x) + r * width, width, row);
      reduce_row(reduction, row, positions + r * count, elements<T>(values) + r * count, count,
                 tallies.data());
    };
    compute_rows(first, last, quick, [&]([[maybe_unused]] int64_t r) {
      if constexpr (!std::is_integral_v<T>) {
        const ExtendedRow<T> row(elements<T>(x) + r * width, width);
        const ExtendedRow<T> factors(elements<T>(values) + r * count, count);
        const Scratch<Tally<Extended<T>>> sums(tallied);
        reduce_row(reduction, row.data(), positions + r * count, factors.data(), count,
                   sums.data());
        row.store(elements<T>(out) + r * width);
      }
    });
  });
}

}  // namespace

Tensor reduce_rows(const RowReduction& reduction, const Tensor& x, const Tensor& values) {
  assert(x.is_contiguous() && values.is_contiguous() && values.dtype() == x.dtype());
  // Narrower integers share Int32's kernel, in which their products wrap to the same low bits. On
  // zeros and ones, the product and the minimum are logical AND, and the maximum is OR.
  if (element_size(x.dtype()) < 4) {
    const Tensor wide =
        reduce_rows(reduction, copy_of(x, DType::Int32), copy_of(values, DType::Int32));
    return copy_of(wide, x.dtype());
  }
  Tensor out = allocate(x.shape(), x.dtype());
  if (out.numel() == 0) return out;
  visit_dtype(x.dtype(), [&]<class T>() {
    if constexpr (sizeof(T) >= 4) {
      reduction.visit_positions(
          [&](const auto* positions) { reduce_typed<T>(reduction, positions, x, values, out); });
    }
  });
  return out;
}

}  // namespace tapegrad::kernels
