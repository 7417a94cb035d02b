#include "ops/src/convolution/kernels/average_pool.h"

#include <type_traits>

namespace tapegrad::kernels {

void average_pool(const Tensor& means, const Tensor& image, const AvgPool& pool) {
  const int64_t width = pool.windows.input.width;
  for_each_plane(means, image, pool.windows, [&]<class T>(T* mean, const T* plane) {
    for_each_window<T>(pool, [&](WindowSpan rows, WindowSpan columns, auto divisor) {
      std::conditional_t<kIsComplex<T>, T, double> sum = 0;
      for (int64_t i = rows.first; i < rows.last; ++i) {
        for (int64_t j = columns.first; j < columns.last; ++j) sum += plane[i * width + j];
      }
      *mean++ = static_cast<T>(sum / divisor);
    });
  });
}

}  // namespace tapegrad::kernels
