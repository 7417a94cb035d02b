#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <initializer_list>
#include <optional>
#include <type_traits>
#include <vector>

// Images are [N, C, H, W], or [C, H, W] for a single one. Signals are [N, C, L] or [C, L].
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
  /// Pads so that the result is as large as x, with any odd zero at the end. It needs a stride of 1
  /// and no other padding.
  bool same_padding = false;
};

/// Cross-correlates x with weight [out, C / groups, height, width] and adds bias [out], if defined.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

struct Conv1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool same_padding = false;
};

/// `conv2d` for signals, with weight [out, C / groups, width].
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  /// Cut from each side of the result.
  Size2d padding = 0;
  /// Added to its end; less than the stride or the dilation.
  Size2d output_padding = 0;
  int64_t groups = 1;
  Size2d dilation = 1;
};

/// The transpose of `conv2d`: each pixel adds its multiple of weight [C, out / groups, height,
/// width] to a window of the result. Adds bias [out], if defined.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

struct ConvTranspose1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t output_padding = 0;
  int64_t groups = 1;
  int64_t dilation = 1;
};

/// `conv_transpose2d` for signals, with weight [C, out / groups, width].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose1dOptions& options = {});

struct MaxPool2dOptions {
  /// The window's size by default.
  std::optional<Size2d> stride = std::nullopt;
  /// At most half the window. Padding is never selected as the maximum.
  Size2d padding = 0;
  Size2d dilation = 1;
  /// Keeps a last window that runs over the end, if it starts within x.
  bool ceil_mode = false;
};

/// The largest element of each window, or its NaN. Of tied elements, the first gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPool2dOptions& options = {});

struct MaxPool1dOptions {
  std::optional<int64_t> stride = std::nullopt;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool ceil_mode = false;
};

/// `max_pool2d` for signals.
Tensor max_pool1d(const Tensor& x, int64_t kernel_size, const MaxPool1dOptions& options = {});

struct AvgPool2dOptions {
  /// The window's size by default.
  std::optional<Size2d> stride = std::nullopt;
  /// Zeros on each side; at most half the window.
  Size2d padding = 0;
  /// Whether those zeros count in the divisor.
  bool count_include_pad = true;
  /// Keeps a last window that runs over the end, if it starts within x. What lies beyond the
  /// padding never counts in the divisor.
  bool ceil_mode = false;
};

/// The mean of each window.
Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options = {});

struct AvgPool1dOptions {
  std::optional<int64_t> stride = std::nullopt;
  int64_t padding = 0;
  bool count_include_pad = true;
  bool ceil_mode = false;
};

/// `avg_pool2d` for signals.
Tensor avg_pool1d(const Tensor& x, int64_t kernel_size, const AvgPool1dOptions& options = {});

/// Cuts each plane into `output_size` equal parts, and takes the mean of the pixels that each
/// touches.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size);

/// A number for each of several axes, or one for all of them.
template <class T>
struct PerAxis {
  PerAxis() = default;
  template <class Number>
  requires(detail::IntegerType<Number> ||
           (std::is_floating_point_v<Number> && std::is_floating_point_v<T>)) PerAxis(Number all)
      : values{static_cast<T>(all)} {}
  PerAxis(std::initializer_list<PerAxis> each) {
    for (const PerAxis& one : each)
      values.insert(values.end(), one.values.begin(), one.values.end());
  }
  PerAxis(const std::vector<T>& each) : values(each) {}
  PerAxis(const Shape& each) : values(each.begin(), each.end()) {}

  std::vector<T> values;
};

/// Nearest takes one to three axes after the channels, Linear one and Bilinear two.
enum class InterpolateMode { Nearest, Linear, Bilinear };

struct InterpolateOptions {
  /// Give either the result's sizes, or the factors by which x's grow, rounded down.
  PerAxis<int64_t> size = {};
  PerAxis<double> scale_factor = {};
  InterpolateMode mode = InterpolateMode::Nearest;
  /// Lines up the centres of the outermost pixels, not their outer edges. Not for Nearest.
  bool align_corners = false;
};

/// Resizes the axes of x [N, C, ...] that follow the channels.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace tapegrad
