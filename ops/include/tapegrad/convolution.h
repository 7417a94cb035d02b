#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <optional>

// Images are [N, C, H, W], or [C, H, W] for a single one.
namespace tapegrad {

/// A height and a width; one number stands for both.
struct Size2d {
  int64_t height;
  int64_t width;

  constexpr Size2d(int64_t both) : height(both), width(both) {}
  constexpr Size2d(int64_t rows, int64_t columns) : height(rows), width(columns) {}
  TAPEGRAD_MISLEADS("this is a number of pixels: write an integer")
  constexpr Size2d(detail::FlagOrFloat auto both) : Size2d(static_cast<int64_t>(both)) {}

  bool operator==(const Size2d&) const = default;
};

struct Conv2dOptions {
  Size2d stride = 1;
  /// Zeros on each side.
  Size2d padding = 0;
  /// The distance between the pixels that neighbouring weights see.
  Size2d dilation = 1;
  /// Cuts the input and output channels into this many independent convolutions.
  int64_t groups = 1;
};

/// Cross-correlates x with weight [out, C / groups, height, width] and adds bias [out], if defined.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

struct MaxPool2dOptions {
  /// The window's size by default.
  std::optional<Size2d> stride = std::nullopt;
  /// At most half the window. Padding is never selected as the maximum.
  Size2d padding = 0;
};

/// The largest element of each window, or its NaN. Of tied elements, the first gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPool2dOptions& options = {});

struct AvgPool2dOptions {
  /// The window's size by default.
  std::optional<Size2d> stride = std::nullopt;
  /// Zeros on each side; at most half the window.
  Size2d padding = 0;
  /// Whether those zeros count in the divisor.
  bool count_include_pad = true;
};

/// The mean of each window.
Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options = {});

}  // namespace tapegrad
