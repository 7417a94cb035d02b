// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace tapegrad::kernels {

/// The plane in the last one or two axes. A signal is a plane of one row.
inline Size2d plane_of(const Shape& shape, int64_t axes) {
  return {axes == 2 ? shape[-2] : 1, shape[-1]};
}

/// `shape` with another such plane.
inline Shape with_plane(Shape shape, Size2d plane, int64_t axes) {
  if (axes == 2) shape[-2] = plane.height;
  shape[-1] = plane.width;
  return shape;
}

/// A window that slides over a plane. The sizes are already checked.
struct Windows {
  Size2d input;
  Size2d kernel;
  Size2d stride;
  Size2d padding;
  Size2d dilation = 1;
  /// How many axes the plane has in a tensor.
  int64_t axes = 2;
  /// Further padding, at the end alone.
  Size2d overhang = 0;

  Size2d padded() const {
    return {input.height + 2 * padding.height + overhang.height,
            input.width + 2 * padding.width + overhang.width};
  }
  Size2d output() const {
    return {(padded().height - dilation.height * (kernel.height - 1) - 1) / stride.height + 1,
            (padded().width - dilation.width * (kernel.width - 1) - 1) / stride.width + 1};
  }
  /// Where the first tap of a window lies that is not in the padding at the start.
  int64_t first_pixel(int64_t Size2d::*axis, int64_t window) const {
    const int64_t start = window * stride.*axis - padding.*axis;
    return start >= 0 ? start : dilation.*axis - 1 - (-start - 1) % dilation.*axis;
  }
  bool is_pointwise() const {
    return kernel == Size2d(1) && stride == Size2d(1) && padding == Size2d(0);
  }
  /// Taps that are this far apart meet the same pixels. At most the kernel's size.
  Size2d period() const {
    return {std::min(kernel.height, stride.height / std::gcd(stride.height, dilation.height)),
            std::min(kernel.width, stride.width / std::gcd(stride.width, dilation.width))};
  }
};

constexpr int64_t area(Size2d size) { return size.height * size.width; }

}  // namespace tapegrad::kernels
