#include "ops/src/convolution/kernels/average_pool.h"

#include <cmath>
#include <type_traits>

#include "ops/src/common/long_double.h"

namespace tapegrad::kernels {

void average_pool(const Tensor& means, const Tensor& image, const AvgPool& pool) {
  const int64_t width = pool.windows.input.width;
  for_each_plane(means, image, pool.windows, [&]<class T>(T* mean, const T* plane) {
    for_each_window<T>(pool, [&](WindowSpan rows, WindowSpan columns, auto divisor) {
      const auto mean_from = [&](auto sum) {
        for (int64_t i = rows.first; i < rows.last; ++i) {
          for (int64_t j = columns.first; j < columns.last; ++j) sum += plane[i * width + j];
        }
        return static_cast<T>(sum / static_cast<decltype(size_of(sum))>(divisor));
      };
      *mean = mean_from(std::conditional_t<kIsComplex<T>, T, double>());
      // A sum of floats is safe in a double.
      if (!std::is_same_v<T, float> && !std::isfinite(size_of(*mean))) [[unlikely]] {
        *mean = mean_from(Extended<T>());
      }
      ++mean;
    });
  });
}

}  // namespace tapegrad::kernels
