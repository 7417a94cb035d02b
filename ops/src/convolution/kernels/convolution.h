// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include <algorithm>

#include "ops/src/convolution/kernels/windows.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

// Note [Convolution as a product]
// A group's result is its windows [pixels, taps] times its weights [taps, channels]. The windows
// are not copied out: gemm finds each element by a pixel's offset plus a tap's. That vectorises
// along the output channels, so with very few of those, or 1 x 1 weights, the windows are unfolded
// instead, a band at a time, and the product vectorises along the pixels.
namespace tapegrad::kernels {

/// The sizes of a convolution. Channels are counted within one group.
struct Convolution {
  Convolution(const Shape& x, const Shape& weight, const Conv2dOptions& options);

  Windows windows;
  int64_t batch;
  int64_t groups;
  int64_t in_channels;
  int64_t out_channels;
  /// Of an output plane.
  int64_t pixels;
  /// The weights of one output channel.
  int64_t taps;
  /// Of one image's group, with its padding.
  int64_t padded_size;

  bool is_padded() const { return windows.padding != Size2d(0); }
  /// Whether an image is its own unfolded windows, and has enough of them to fill the vectors.
  bool is_pointwise() const {
    return windows.kernel == Size2d(1) && windows.stride == Size2d(1) && !is_padded() &&
           pixels >= 48;
  }
  bool uses_im2col() const { return out_channels < 4 || is_pointwise(); }
  /// Where a group of an image starts in x, and in the result.
  int64_t input_at(int64_t image, int64_t group) const {
    return (image * groups + group) * in_channels * area(windows.input);
  }
  int64_t output_at(int64_t image, int64_t group) const {
    return (image * groups + group) * out_channels * pixels;
  }
  /// How many rows of output make a band of unfolded windows that fits the cache.
  int64_t band_rows() const {
    const Size2d output = windows.output();
    if (is_pointwise()) return output.height;
    return std::clamp<int64_t>(65536 / taps / output.width, 1, output.height);
  }
  /// How many elements `im2col` needs.
  int64_t im2col_size() const {
    return is_pointwise() ? 1 : taps * band_rows() * windows.output().width;
  }
};

/// The most pixels a product: enough to repay the packing of the weights.
inline constexpr int64_t kBandPixels = 288;

/// The size of even bands for so many pixels, since a short last one would not repay that packing.
inline int64_t even_band(int64_t pixels) {
  constexpr int64_t kStrip = 6;
  return ceil_div(pixels, ceil_div(pixels, kBandPixels) * kStrip) * kStrip;
}

/// Where the windows lie in a bundle of padded images. Small images come several to a bundle.
struct WindowOffsets {
  explicit WindowOffsets(const Convolution& c);

  int64_t images;
  PoolVector<int64_t> of_pixels;
  PoolVector<int64_t> of_taps;
};

/// Room for one group of a bundle of images, with zeros around each plane.
template <class T>
class PaddedImages {
 public:
  PaddedImages(const Convolution& c, int64_t images);

  /// `count` images of a group of x from `first` on, laid out as WindowOffsets expects.
  const T* load(const T* x, int64_t first, int64_t count, int64_t group);

 private:
  const Convolution& c_;
  Scratch<T> planes_;
};

/// The windows [taps, pixels] of `rows` rows of output, copied to `to` if they must be.
template <class T>
Matrix<T> im2col(T* to, const T* image, const Convolution& c, const WindowOffsets& offsets,
                 int64_t first_row, int64_t rows);

/// x is [N, C, H, W]. All are Float32 or all Float64, with any strides; bias may be undefined.
Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Conv2dOptions& options);

}  // namespace tapegrad::kernels
