#include "ops/src/convolution/kernels/average_pool.h"

#include <type_traits>

#include "ops/src/common/long_double.h"

namespace tapegrad::kernels {
namespace {

template <class Sum, class T>
void average_plane(T* mean, const T* plane, const AvgPool& pool) {
  const int64_t width = pool.windows.input.width;
  for_each_window<Sum>(pool, [&](WindowSpan rows, WindowSpan columns, auto divisor) {
    Sum sum = 0;
    for (int64_t i = rows.first; i < rows.last; ++i) {
      for (int64_t j = columns.first; j < columns.last; ++j) sum += plane[i * width + j];
    }
    *mean++ = static_cast<T>(sum / divisor);
  });
}

}  // namespace

void average_pool(const Tensor& means, const Tensor& image, const AvgPool& pool) {
  for_each_plane(means, image, pool.windows, [&]<class T>(T* mean, const T* plane) {
    if constexpr (std::is_same_v<T, float>) {
      average_plane<double>(mean, plane, pool);
    } else if (!stays_in_range([&] { average_plane<T>(mean, plane, pool); })) {
      average_plane<Extended<T>>(mean, plane, pool);
    }
  });
}

}  // namespace tapegrad::kernels
