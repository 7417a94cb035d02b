#include "ops/src/convolution/kernels/resample.h"

#include "ops/src/common/float_arrays.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Lines that are resampled side by side, and share the work of finding each place. There are
/// `count` of them, and each has the given distance to the next.
struct ResampledLines {
  int64_t count;
  int64_t source_gap;
  int64_t result_gap;
  /// The distance between the elements of a line.
  int64_t step;
};

/// Makes the elements [begin, end) of each line of the result or, transposed, adds them to the
/// source.
template <bool Transposed, class T>
[[gnu::always_inline]] inline void resample_lines(T* __restrict source, T* __restrict result,
                                                  const Resampling r, const ResampledLines lines,
                                                  int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    const auto [first, share] = r.place(i);
    const auto left = static_cast<T>(1 - share);
    const auto right = static_cast<T>(share);
    T* const a = source + first * lines.step;
    T* const b = a + (share > 0 ? lines.step : 0);
    T* const y = result + i * lines.step;
    if (share > 0) {
      for (int64_t k = 0; k < lines.count; ++k) {
        const int64_t at = k * lines.source_gap;
        T& value = y[k * lines.result_gap];
        if constexpr (Transposed) {
          a[at] += left * value;
          b[at] += right * value;
        } else {
          value = left * a[at] + right * b[at];
        }
      }
    } else {
      for (int64_t k = 0; k < lines.count; ++k) {
        if constexpr (Transposed) {
          a[k * lines.source_gap] += y[k * lines.result_gap];
        } else {
          y[k * lines.result_gap] = a[k * lines.source_gap];
        }
      }
    }
  }
}

/// The tensors are [outer, size, inner]. An item of work is a few lines: neighbours along the inner
/// axis if there is one, which fill vectors, and else along the outer.
template <bool Transposed, class T>
void resample_all(T* source, T* result, const Resampling& r, int64_t outer, int64_t inner) {
  constexpr int64_t kRows = 4;
  constexpr int64_t kMostColumns = 512;
  constexpr int64_t kElementsInPart = 16384;
  const int64_t most = inner == 1 ? kRows : std::min(inner, kMostColumns);
  const int64_t across = ceil_div(inner, most);
  // Parts of a line would add to the same elements of the source.
  const int64_t length = Transposed ? r.result : std::min(r.result, kElementsInPart / most);
  const int64_t parts = ceil_div(r.result, length);
  const int64_t sets = inner == 1 ? ceil_div(outer, kRows) : outer * across;
  split_work(
      sets * parts, 0.3 * static_cast<double>(most * length), [&](int64_t first, int64_t last) {
        for (int64_t item = first; item < last; ++item) {
          const int64_t set = item / parts;
          const int64_t begin = item % parts * length;
          const int64_t end = std::min(begin + length, r.result);
          const int64_t row = inner == 1 ? set * kRows : set / across;
          const int64_t column = set % across * most;
          T* const from = source + (row * r.source * inner + column);
          T* const to = result + (row * r.result * inner + column);
          if (inner > 1) {
            const int64_t count = std::min(most, inner - column);
            for (int64_t i = 0; Transposed && i < r.source; ++i)
              std::fill_n(from + i * inner, count, T{0});
            resample_lines<Transposed>(from, to, r, {count, 1, 1, inner}, begin, end);
            continue;
          }
          const int64_t count = std::min(kRows, outer - row);
          if (Transposed) std::fill_n(from, count * r.source, T{0});
          if (count == kRows) {
            resample_lines<Transposed>(from, to, r, {kRows, r.source, r.result, 1}, begin, end);
            continue;
          }
          for (int64_t k = 0; k < count; ++k) {
            resample_lines<Transposed>(from + k * r.source, to + k * r.result, r, {1, 0, 0, 1},
                                       begin, end);
          }
        }
      });
}

template <bool Transposed>
Tensor resampled(const Tensor& x, const Resampling& r) {
  Shape shape = x.shape();
  shape[r.axis] = Transposed ? r.source : r.result;
  Tensor out = allocate(shape, x.dtype());
  const Tensor in = as_contiguous(x);
  const int64_t axis = x.ndim() + r.axis;
  const int64_t inner =
      subshape(shape, axis + 1, x.ndim()).numel() * (is_complex(x.dtype()) ? 2 : 1);
  visit_float(real_dtype(x.dtype()), [&]<class T>() {
    resample_all<Transposed>(elements<T>(Transposed ? out : in), elements<T>(Transposed ? in : out),
                             r, subshape(shape, 0, axis).numel(), inner);
  });
  return out;
}

}  // namespace

Tensor resample(const Tensor& x, const Resampling& resampling) {
  return resampled<false>(x, resampling);
}

Tensor resample_transposed(const Tensor& grad, const Resampling& resampling) {
  return resampled<true>(grad, resampling);
}

}  // namespace tapegrad::kernels
