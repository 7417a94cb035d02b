#include "ops/src/convolution/kernels/resample.h"

#include "ops/src/common/float_arrays.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The two elements of the source that make one of the result.
template <class T>
struct Blend {
  int64_t first;
  int64_t second;
  T left;
  T right;

  static Blend of(const Resampling::Place& place) {
    return {place.first, place.second, static_cast<T>(1 - place.share),
            static_cast<T>(place.share)};
  }

  /// Makes y or, transposed, adds it to the source.
  template <bool Transposed>
  void apply(T& a, T& b, T& y) const {
    if constexpr (Transposed) {
      const T value = y;
      a += left * value;
      b += right * value;
    } else {
      y = left * a + right * b;
    }
  }
};

/// An item of work has about this many elements of the result. Transposed, it has whole lines,
/// since their parts would add to the same elements.
constexpr int64_t kResampledAtOnce = 16384;

/// For tensors [outer, size, inner], whose inner axis fills the vectors.
template <bool Transposed, class T>
void resample_rows(T* source, T* result, const Resampling& r, int64_t outer, int64_t inner) {
  const int64_t most = std::min<int64_t>(inner, Transposed ? 256 : 1024);
  const int64_t across = ceil_div(inner, most);
  const int64_t length = Transposed ? r.result : std::min(r.result, kResampledAtOnce / most);
  const int64_t parts = ceil_div(r.result, length);
  split_work(outer * across * parts, 0.3 * static_cast<double>(most * length),
             [&](int64_t first, int64_t last) {
               for (int64_t item = first; item < last; ++item) {
                 const int64_t plane = item / parts / across;
                 const int64_t column = item / parts % across * most;
                 const int64_t count = std::min(most, inner - column);
                 const int64_t begin = item % parts * length;
                 T* const from = source + (plane * r.source * inner + column);
                 for (int64_t i = 0; Transposed && i < r.source; ++i)
                   std::fill_n(from + i * inner, count, T{0});
                 for (int64_t i = begin; i < std::min(begin + length, r.result); ++i) {
                   const auto blend = Blend<T>::of(r.place(i));
                   T* const a = from + blend.first * inner;
                   T* const b = from + blend.second * inner;
                   T* const y = result + ((plane * r.result + i) * inner + column);
                   for (int64_t k = 0; k < count; ++k)
                     blend.template apply<Transposed>(a[k], b[k], y[k]);
                 }
               }
             });
}

/// For tensors [outer, size]. The lines of an item share the work of finding each place.
template <bool Transposed, class T>
void resample_lines(T* source, T* result, const Resampling& resampling, int64_t outer) {
  constexpr int64_t kPlaces = 256;
  constexpr int64_t kSideBySide = 4;
  const int64_t lines = std::min<int64_t>(outer, outer >= 128 ? 32 : 8);
  const int64_t length =
      Transposed ? resampling.result : std::min(resampling.result, kResampledAtOnce / 8);
  const int64_t parts = ceil_div(resampling.result, length);
  split_work(ceil_div(outer, lines) * parts, 0.6 * static_cast<double>(lines * length),
             [&, r = resampling](int64_t first, int64_t last) {
               Blend<T> blends[kPlaces];
               for (int64_t item = first; item < last; ++item) {
                 const int64_t top = item / parts * lines;
                 const int64_t bottom = std::min(top + lines, outer);
                 const int64_t end = std::min((item % parts + 1) * length, r.result);
                 if (Transposed)
                   std::fill(source + top * r.source, source + bottom * r.source, T{0});
                 for (int64_t begin = item % parts * length; begin < end; begin += kPlaces) {
                   const int64_t count = std::min(kPlaces, end - begin);
                   for (int64_t i = 0; i < count; ++i) blends[i] = Blend<T>::of(r.place(begin + i));
                   const auto blend_lines = [&](int64_t line, auto together) {
                     T* const from = source + line * r.source;
                     T* const to = result + (line * r.result + begin);
                     for (int64_t i = 0; i < count; ++i) {
                       const Blend<T> blend = blends[i];
                       for (int64_t k = 0; k < together; ++k) {
                         blend.template apply<Transposed>(from[k * r.source + blend.first],
                                                          from[k * r.source + blend.second],
                                                          to[k * r.result + i]);
                       }
                     }
                   };
                   int64_t line = top;
                   for (; line + kSideBySide <= bottom; line += kSideBySide)
                     blend_lines(line, std::integral_constant<int64_t, kSideBySide>());
                   for (; line < bottom; ++line)
                     blend_lines(line, std::integral_constant<int64_t, 1>());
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
  const int64_t outer = subshape(shape, 0, axis).numel();
  const int64_t inner =
      subshape(shape, axis + 1, x.ndim()).numel() * (is_complex(x.dtype()) ? 2 : 1);
  visit_float(real_dtype(x.dtype()), [&]<class T>() {
    T* const source = elements<T>(Transposed ? out : in);
    T* const result = elements<T>(Transposed ? in : out);
    inner > 1 ? resample_rows<Transposed>(source, result, r, outer, inner)
              : resample_lines<Transposed>(source, result, r, outer);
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
