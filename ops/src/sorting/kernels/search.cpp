#include "ops/src/sorting/kernels/search.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// In the order of `sort`.
template <class T>
bool sorts_before(T a, T b) {
  if constexpr (kIsComplex<T>) {
    const auto rank = [](T z) {
      const bool no_real = std::isnan(z.real());
      const bool no_imag = std::isnan(z.imag());
      return std::tuple(no_real, no_imag, no_real ? 0 : z.real(), no_imag ? 0 : z.imag());
    };
    return rank(a) < rank(b);
  } else if constexpr (std::is_integral_v<T>) {
    return a < b;
  } else {
    return (static_cast<int>(!(a >= b)) & static_cast<int>(!std::isnan(a))) != 0;
  }
}

template <class Visit>
void visit_searched(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Int32: return visit.template operator()<int32_t>();
    case DType::Int64: return visit.template operator()<int64_t>();
    case DType::Float32: return visit.template operator()<float>();
    case DType::Float64: return visit.template operator()<double>();
    default: return visit.template operator()<std::complex<double>>();
  }
}

/// Several binary searches in step, without branches, so that their loads overlap. Each ends at
/// the last element that `precedes` its value, or else at the first of all.
template <int kCount, class T, class Out, class Precedes, class Finish>
void search_in_step(Out* out, const T* sorted, int64_t length, const T* values, Precedes precedes,
                    Finish finish) {
  int64_t at[kCount] = {};
  for (; length > 1; length -= length / 2) {
    const int64_t half = length / 2;
    for (int i = 0; i < kCount; ++i) {
      at[i] += half & -static_cast<int64_t>(precedes(sorted[at[i] + half], values[i]));
    }
  }
  for (int i = 0; i < kCount; ++i) out[i] = finish(at[i], sorted[at[i]], values[i]);
}

/// `finish(position, element, value)` gives each result.
template <class Out, class Precedes, class Finish>
Tensor search_all(const Tensor& sorted, const Tensor& values, Precedes precedes, Finish finish) {
  constexpr int kInStep = 8;
  const Tensor table = as_contiguous(sorted);
  const Tensor sought = as_contiguous(values);
  Tensor result = allocate(values.shape(), dtype_of<Out>);
  const int64_t length = table.numel();
  const auto run = [&]<class T>() {
    split_work(sought.numel(), static_cast<double>(std::bit_width(static_cast<uint64_t>(length))),
               [=, out = elements<Out>(result), in = elements<T>(table), x = elements<T>(sought)](
                   int64_t i, int64_t last) {
                 for (; !kIsComplex<T> && i + kInStep <= last; i += kInStep) {
                   search_in_step<kInStep>(out + i, in, length, x + i, precedes, finish);
                 }
                 for (; i < last; ++i)
                   search_in_step<1>(out + i, in, length, x + i, precedes, finish);
               });
  };
  visit_searched(table.dtype(), run);
  return result;
}

constexpr auto kSortsBefore = [](auto a, auto b) { return sorts_before(a, b); };
constexpr auto kSortsNoLater = [](auto a, auto b) { return !sorts_before(b, a); };

}  // namespace

Tensor places_in_sorted(const Tensor& sorted, const Tensor& values, SearchSide side) {
  if (sorted.numel() == 0) return filled(values.shape(), 0, DType::Int64);
  const auto count = [&](auto precedes) {
    return search_all<int64_t>(sorted, values, precedes, [=](int64_t at, auto element, auto value) {
      return at + static_cast<int64_t>(precedes(element, value));
    });
  };
  return side == SearchSide::Left ? count(kSortsBefore) : count(kSortsNoLater);
}

Tensor places_by_probing(const Tensor& sorted, const Tensor& order, const Tensor& values,
                         SearchSide side) {
  const Tensor sought = as_contiguous(values);
  Tensor result = allocate(values.shape(), DType::Int64);
  const std::byte* const table = bytes_of(sorted);
  const int64_t step = sorted.strides()[0] * element_size(sorted.dtype());
  const auto* const positions = elements_or_null<int64_t>(order);
  visit_searched(sought.dtype(), [&]<class T>() {
    const CastLoop cast = cast_loop_for(dtype_of<T>, sorted.dtype());
    for (int64_t i = 0; i < sought.numel(); ++i) {
      const T value = elements<T>(sought)[i];
      int64_t low = 0;
      for (int64_t high = sorted.numel(); low < high;) {
        const int64_t middle = std::midpoint(low, high);
        T element;
        cast(reinterpret_cast<std::byte*>(&element),
             table + (positions ? positions[middle] : middle) * step, 1);
        const bool precedes =
            side == SearchSide::Left ? kSortsBefore(element, value) : kSortsNoLater(element, value);
        precedes ? low = middle + 1 : high = middle;
      }
      elements<int64_t>(result)[i] = low;
    }
  });
  return result;
}

Tensor is_in_sorted(const Tensor& sorted, const Tensor& values, bool invert) {
  if (sorted.numel() == 0) return filled(values.shape(), invert, DType::Bool);
  return search_all<bool>(sorted, values, kSortsNoLater, [=](int64_t, auto element, auto value) {
    return (element == value) != invert;
  });
}

}  // namespace tapegrad::kernels
