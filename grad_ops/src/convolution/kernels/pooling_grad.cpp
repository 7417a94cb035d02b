#include "grad_ops/src/convolution/kernels/pooling_grad.h"

#include <algorithm>

namespace tapegrad::kernels {
namespace {

template <class T, class Position>
void add_at_positions(const Tensor& out, const Tensor& positions, const Tensor& grad) {
  const int64_t size = area(plane_of(out.shape()));
  const int64_t pixels = area(plane_of(grad.shape()));
  const double each = static_cast<double>(8 * pixels + size) / 8;
  split_work(out.numel() / size, each, [&](int64_t first, int64_t last) {
    for (int64_t plane = first; plane < last; ++plane) {
      T* to = elements<T>(out) + plane * size;
      const T* values = elements<T>(grad) + plane * pixels;
      const Position* at = elements<Position>(positions) + plane * pixels;
      std::fill_n(to, size, T{0});
      for (int64_t i = 0; i < pixels; ++i) to[at[i]] += values[i];
    }
  });
}

}  // namespace

void max_pool_grad(const Tensor& out, const Tensor& positions, const Tensor& grad) {
  if (out.dtype() == DType::Float32) return add_at_positions<float, int32_t>(out, positions, grad);
  add_at_positions<double, int64_t>(out, positions, grad);
}

void average_pool_grad(const Tensor& out, const Tensor& grad, const AvgPool& pool) {
  const int64_t width = pool.windows.input.width;
  for_each_plane(grad, out, pool.windows, [&]<class T>(const T* mean_grad, T* plane) {
    std::fill_n(plane, area(pool.windows.input), T{0});
    for_each_window<T>(pool, [&](WindowSpan rows, WindowSpan columns, auto divisor) {
      const T share = *mean_grad++ / divisor;
      for (int64_t i = rows.first; i < rows.last; ++i) {
        for (int64_t j = columns.first; j < columns.last; ++j) plane[i * width + j] += share;
      }
    });
  });
}

}  // namespace tapegrad::kernels
