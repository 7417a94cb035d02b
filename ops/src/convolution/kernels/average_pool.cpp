#include <algorithm>
#include <complex>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/pooling.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The part of a window that lies in the plane, along one axis.
struct Span {
  int64_t first;
  int64_t last;

  Span(int64_t start, int64_t size, int64_t limit)
      : first(std::max<int64_t>(start, 0)), last(std::min(start + size, limit)) {}
};

template <bool Spread, class T>
void average_plane(T* means, T* image, const Windows& w, bool count_padding) {
  using Real = decltype(std::abs(T{}));
  using Wide = std::conditional_t<kIsComplex<T>, T, double>;
  const Size2d output = w.output();
  if (Spread) std::fill_n(image, area(w.input), T{0});
  for (int64_t row = 0; row < output.height; ++row) {
    const Span rows(row * w.stride.height - w.padding.height, w.kernel.height, w.input.height);
    for (int64_t column = 0; column < output.width; ++column, ++means) {
      const Span columns(column * w.stride.width - w.padding.width, w.kernel.width, w.input.width);
      const auto count = static_cast<Real>(count_padding ? area(w.kernel)
                                                         : (rows.last - rows.first) *
                                                               (columns.last - columns.first));
      const T share = Spread ? *means / count : T{0};
      Wide sum = 0;
      for (int64_t i = rows.first; i < rows.last; ++i) {
        T* line = image + i * w.input.width;
        for (int64_t j = columns.first; j < columns.last; ++j) {
          if constexpr (Spread) {
            line[j] += share;
          } else {
            sum += line[j];
          }
        }
      }
      if (!Spread) *means = static_cast<T>(sum / count);
    }
  }
}

}  // namespace

void average_pool(const Tensor& means, const Tensor& image, const Windows& windows,
                  bool count_padding, bool spread) {
  const int64_t pixels = area(windows.output());
  const auto run = [&]<class T>() {
    const auto kernel = spread ? average_plane<true, T> : average_plane<false, T>;
    const double each = static_cast<double>(pixels) * static_cast<double>(2 + area(windows.kernel));
    split_work(means.numel() / pixels, each, [&](int64_t first, int64_t last) {
      for (int64_t plane = first; plane < last; ++plane) {
        kernel(elements<T>(means) + plane * pixels,
               elements<T>(image) + plane * area(windows.input), windows, count_padding);
      }
    });
  };
  visit_float(real_dtype(means.dtype()), [&]<class T>() {
    is_complex(means.dtype()) ? run.template operator()<std::complex<T>>()
                              : run.template operator()<T>();
  });
}

}  // namespace tapegrad::kernels
