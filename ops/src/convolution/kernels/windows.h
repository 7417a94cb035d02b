// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace tapegrad::kernels {

/// A window that slides over a plane. The sizes are already checked.
struct Windows {
  Size2d input;
  Size2d kernel;
  Size2d stride;
  Size2d padding;
  Size2d dilation = 1;

  Size2d padded() const {
    return {input.height + 2 * padding.height, input.width + 2 * padding.width};
  }
  Size2d output() const {
    return {(padded().height - dilation.height * (kernel.height - 1) - 1) / stride.height + 1,
            (padded().width - dilation.width * (kernel.width - 1) - 1) / stride.width + 1};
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

/// The sizes of the last two axes.
inline Size2d plane_of(const Shape& shape) { return {shape[-2], shape[-1]}; }

/// `shape` with other sizes for its last two axes.
inline Shape with_plane(Shape shape, Size2d plane) {
  shape[-2] = plane.height;
  shape[-1] = plane.width;
  return shape;
}

}  // namespace tapegrad::kernels
