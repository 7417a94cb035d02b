// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <algorithm>
#include <cassert>
#include <complex>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/windows.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {

struct AvgPool {
  Windows windows;
  bool count_padding;
};

/// Writes the mean of each window of `image`. Both are contiguous stacks of planes.
void average_pool(const Tensor& means, const Tensor& image, const AvgPool& pool);

/// The part of a window that lies in the plane, along one axis.
struct WindowSpan {
  int64_t first;
  int64_t last;

  WindowSpan(int64_t start, int64_t size, int64_t limit)
      : first(std::max<int64_t>(start, 0)), last(std::min(start + size, limit)) {}
};

/// Calls `visit(rows, columns, divisor)` for each window of a plane, in row-major order.
template <class T, class Visit>
void for_each_window(const AvgPool& pool, Visit visit) {
  using Real = decltype(std::abs(T{}));
  const Windows& w = pool.windows;
  const Size2d output = w.output();
  for (int64_t row = 0; row < output.height; ++row) {
    const WindowSpan rows(row * w.stride.height - w.padding.height, w.kernel.height,
                          w.input.height);
    for (int64_t column = 0; column < output.width; ++column) {
      const WindowSpan columns(column * w.stride.width - w.padding.width, w.kernel.width,
                               w.input.width);
      const int64_t inside = (rows.last - rows.first) * (columns.last - columns.first);
      visit(rows, columns, static_cast<Real>(pool.count_padding ? area(w.kernel) : inside));
    }
  }
}

/// Calls `kernel(means, image)` with the elements of each plane, on several threads if that pays.
template <class Kernel>
void for_each_plane(const Tensor& means, const Tensor& image, const Windows& windows,
                    const Kernel& kernel) {
  assert(means.is_contiguous() && image.is_contiguous() && means.dtype() == image.dtype());
  const int64_t pixels = area(windows.output());
  const auto run = [&]<class T>() {
    const double each = static_cast<double>(pixels) * static_cast<double>(2 + area(windows.kernel));
    split_work(means.numel() / pixels, each, [&](int64_t first, int64_t last) {
      for (int64_t plane = first; plane < last; ++plane) {
        kernel(elements<T>(means) + plane * pixels,
               elements<T>(image) + plane * area(windows.input));
      }
    });
  };
  visit_float(real_dtype(means.dtype()), [&]<class T>() {
    is_complex(means.dtype()) ? run.template operator()<std::complex<T>>()
                              : run.template operator()<T>();
  });
}

}  // namespace tapegrad::kernels
