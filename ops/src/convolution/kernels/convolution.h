// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include <algorithm>

#include "ops/src/convolution/kernels/windows.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

// Note [Convolution as a product]
// A *tap* is one weight of a filter: an input channel and a kernel position. A group's result is
// its windows [pixels, taps] times its weights [taps, channels]. There is usually no im2col copy:
// an indirect gemm finds each element by a pixel's offset plus a tap's. That vectorises along the
// output channels, so with very few of those, or 1 x 1 weights, im2col is used instead, a *band* of
// output rows at a time, and the product vectorises along the pixels.
namespace tapegrad::kernels {

/// The sizes of a convolution. Channels are counted within one group.
struct Convolution {
  Convolution(const Shape& x, const Shape& weight, const Conv2dOptions& options);

  Windows windows;
  int64_t batch;
  int64_t groups;
  int64_t in_channels;
  int64_t out_channels;
  /// The size of an output plane.
  int64_t pixels;
  /// The weights of one output channel.
  int64_t taps;
  /// The elements in one group of one image, with its padding.
  int64_t padded_size;

  bool is_padded() const { return windows.padding != Size2d(0); }
  /// Whether an image is already its own im2col matrix, and has enough pixels to fill the vectors.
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
  /// How many rows of output make a band whose im2col matrix fits the cache.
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

/// The most pixels in one product: enough to amortise the packing of the weights.
inline constexpr int64_t kBandPixels = 288;

/// A band size that splits `pixels` evenly, since a short last band would not amortise that
/// packing.
inline int64_t even_band(int64_t pixels) {
  constexpr int64_t kStrip = 6;
  return ceil_div(pixels, ceil_div(pixels, kBandPixels) * kStrip) * kStrip;
}

/// The offsets of the windows in a *bundle*: the padded images of one product, several if they are
/// small.
struct WindowOffsets {
  explicit WindowOffsets(const Convolution& c);

  int64_t images;
  PoolVector<int64_t> of_pixels;
  PoolVector<int64_t> of_taps;
};

/// Scratch space for one group of a bundle of images, with zeros around each plane.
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
