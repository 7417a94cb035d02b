#include "ops/src/convolution/kernels/convolution.h"

#include "ops/src/common/float_arrays.h"
#include "ops/src/linalg/kernels/gemm.h"

namespace tapegrad::kernels {
namespace {

template <class T>
struct Operands {
  T* out;
  const T* x;
  /// [groups, taps, channels].
  const T* weight;
  const T* bias;
};

template <class T>
void convolve_indirect(const Convolution& c, const WindowOffsets& offsets, Operands<T> at,
                       int64_t first_item, int64_t last_item) {
  const auto copy_matrix = GemmKernels<T>::best().copy_matrix;
  const int64_t channels = c.out_channels;
  PaddedImages<T> padded(c, offsets.images);
  const Scratch<T> band(kBandPixels * channels);
  for (int64_t item = first_item; item < last_item; ++item) {
    const int64_t group = item % c.groups;
    const int64_t first = item / c.groups * offsets.images;
    const int64_t images = std::min(offsets.images, c.batch - first);
    const T* source = padded.load(at.x, first, images, group);
    const int64_t step = even_band(c.pixels);
    for (int64_t pixel = 0; pixel < c.pixels; pixel += step) {
      const int64_t count = std::min(step, c.pixels - pixel);
      gemm<T>({.rows = images * count,
               .columns = channels,
               .depth = c.taps,
               .a = {source, 0, 0},
               .b = {at.weight + group * c.taps * channels, channels, 1},
               .out = band.data(),
               .out_row_step = channels,
               .bias = at.bias ? at.bias + group * channels : nullptr,
               .row_offsets = &offsets.of_pixels[pixel],
               .depth_offsets = offsets.of_taps.data()});
      for (int64_t image = 0; image < images; ++image) {
        copy_matrix(at.out + c.output_at(first + image, group) + pixel, c.pixels,
                    {&band[image * count * channels], 1, channels}, channels, count);
      }
    }
  }
}

template <class T>
void convolve_im2col(const Convolution& c, const WindowOffsets& offsets, Operands<T> at,
                     int64_t first_item, int64_t last_item) {
  const Size2d output = c.windows.output();
  const int64_t channels = c.out_channels;
  const int64_t band_rows = c.band_rows();
  PaddedImages<T> padded(c, 1);
  const Scratch<T> band(c.im2col_size());
  for (int64_t item = first_item; item < last_item; ++item) {
    const int64_t group = item % c.groups;
    const T* source = padded.load(at.x, item / c.groups, 1, group);
    T* out = at.out + c.output_at(item / c.groups, group);
    for (int64_t channel = 0; at.bias != nullptr && channel < channels; ++channel) {
      std::fill_n(out + channel * c.pixels, c.pixels, at.bias[group * channels + channel]);
    }
    for (int64_t row = 0; row < output.height; row += band_rows) {
      const int64_t rows = std::min(band_rows, output.height - row);
      const int64_t count = rows * output.width;
      gemm<T>({.rows = channels,
               .columns = count,
               .depth = c.taps,
               .a = {at.weight + group * c.taps * channels, 1, channels},
               .b = im2col(band.data(), source, c, offsets, row, rows),
               .out = out + row * output.width,
               .out_row_step = c.pixels,
               .accumulate = at.bias != nullptr});
    }
  }
}

}  // namespace

Convolution::Convolution(const Shape& x, const Shape& weight, const Conv2dOptions& options)
    : windows{plane_of(x), plane_of(weight), options.stride, options.padding, options.dilation},
      batch(x[0]),
      groups(options.groups),
      in_channels(weight[1]),
      out_channels(weight[0] / groups),
      pixels(area(windows.output())),
      taps(in_channels * area(windows.kernel)),
      padded_size(in_channels * area(windows.padded())) {}

WindowOffsets::WindowOffsets(const Convolution& c)
    : images(c.uses_im2col() ? 1 : std::clamp<int64_t>(kBandPixels / c.pixels, 1, c.batch)) {
  const Windows& w = c.windows;
  const Size2d padded = w.padded();
  const auto add_grid = [&](PoolVector<int64_t>& to, int64_t start, Size2d size, Size2d step) {
    for (int64_t row = 0; row < size.height; ++row) {
      for (int64_t column = 0; column < size.width; ++column) {
        to.push_back(start + row * step.height * padded.width + column * step.width);
      }
    }
  };
  of_pixels.reserve(static_cast<size_t>(images * c.pixels));
  const int64_t image_step = c.is_padded() ? c.padded_size : c.input_at(1, 0);
  for (int64_t image = 0; image < images; ++image) {
    add_grid(of_pixels, image * image_step, w.output(), w.stride);
  }
  of_taps.reserve(static_cast<size_t>(c.taps));
  for (int64_t channel = 0; channel < c.in_channels; ++channel) {
    add_grid(of_taps, channel * area(padded), w.kernel, w.dilation);
  }
}

template <class T>
PaddedImages<T>::PaddedImages(const Convolution& c, int64_t images)
    : c_(c), planes_(c.is_padded() ? Shape{images, c.padded_size}.numel() : 1) {
  if (c.is_padded()) std::fill_n(planes_.data(), images * c.padded_size, T{0});
}

template <class T>
const T* PaddedImages<T>::load(const T* x, int64_t first, int64_t count, int64_t group) {
  if (!c_.is_padded()) return x + c_.input_at(first, group);
  const auto copy_matrix = GemmKernels<T>::best().copy_matrix;
  const Size2d input = c_.windows.input;
  const Size2d padded = c_.windows.padded();
  int64_t corner = c_.windows.padding.height * padded.width + c_.windows.padding.width;
  for (int64_t image = first; image < first + count; ++image) {
    for (int64_t channel = 0; channel < c_.in_channels; ++channel, corner += area(padded)) {
      copy_matrix(&planes_[corner], padded.width,
                  {x + c_.input_at(image, group) + channel * area(input), input.width, 1},
                  input.height, input.width);
    }
  }
  return planes_.data();
}

template <class T>
Matrix<T> im2col(T* to, const T* image, const Convolution& c, const WindowOffsets& offsets,
                 int64_t first_row, int64_t rows) {
  const auto copy_matrix = GemmKernels<T>::best().copy_matrix;
  const int64_t width = c.windows.output().width;
  if (c.is_pointwise()) return {image + first_row * width, c.pixels, 1};
  const Size2d stride = c.windows.stride;
  const Matrix<T> lines{image + offsets.of_pixels[first_row * width],
                        stride.height * c.windows.padded().width, stride.width};
  for (int64_t tap = 0; tap < c.taps; ++tap) {
    copy_matrix(to + tap * rows * width, width,
                {lines.data + offsets.of_taps[tap], lines.row_step, lines.column_step}, rows,
                width);
  }
  return {to, rows * width, 1};
}

template class PaddedImages<float>;
template class PaddedImages<double>;
template Matrix<float> im2col(float*, const float*, const Convolution&, const WindowOffsets&,
                              int64_t, int64_t);
template Matrix<double> im2col(double*, const double*, const Convolution&, const WindowOffsets&,
                               int64_t, int64_t);

Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Conv2dOptions& options) {
  const Convolution c(x.shape(), weight.shape(), options);
  const Size2d output = c.windows.output();
  Tensor out = allocate({c.batch, weight.size(0), output.height, output.width}, x.dtype());
  if (out.numel() == 0) return out;
  if (c.taps == 0) {
    bias.defined() ? copy(out, reshaped_alias(as_contiguous(bias), {bias.numel(), 1, 1}))
                   : fill(out, 0);
    return out;
  }
  const Tensor images = as_contiguous(x);
  const Tensor biases = as_contiguous(bias);
  const Tensor weights = contiguous_swapaxes(
      reshaped_alias(as_contiguous(weight), {c.groups, c.out_channels, c.taps}), 1, 2);
  const WindowOffsets offsets(c);
  visit_float(x.dtype(), [&]<class T>() {
    const Operands<T> at{elements<T>(out), elements<T>(images), elements<T>(weights),
                         elements_or_null<T>(biases)};
    const auto kernel = c.uses_im2col() ? convolve_im2col<T> : convolve_indirect<T>;
    split_work(ceil_div(c.batch, offsets.images) * c.groups,
               gemm_nanoseconds<T>(offsets.images * c.pixels, c.out_channels, c.taps + 8),
               [&](int64_t first, int64_t last) { kernel(c, offsets, at, first, last); });
  });
  return out;
}

}  // namespace tapegrad::kernels
