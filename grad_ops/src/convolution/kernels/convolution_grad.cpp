#include "grad_ops/src/convolution/kernels/convolution_grad.h"

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/convolution.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "ops/src/reductions/kernels/reduce.h"

namespace tapegrad::kernels {
namespace {

// The weights' gradient is summed over the batch in parts that the shapes alone decide.
constexpr int64_t kMostParts = 16;
constexpr int64_t kMostPartElements = int64_t{1} << 21;

/// The weights of the transposed convolution: input and output channels swapped, and each plane
/// reversed.
Tensor transposed_conv_weight(const Tensor& weight, const Convolution& c) {
  const int64_t plane = area(c.windows.kernel);
  const Tensor grouped =
      reshaped_alias(as_contiguous(weight), {c.groups, c.out_channels, c.in_channels, plane});
  const Layout layout =
      narrowed(permuted(layout_of(grouped), {0, 2, 1, 3}), 3, plane - 1, plane, -1);
  return reshaped_alias(copy_of(alias(grouped, layout)),
                        {c.groups * c.in_channels, c.out_channels, weight.size(2), weight.size(3)});
}

/// The adjoint of `im2col`: adds each window's gradient to the pixels that it was read from.
template <class T>
void col2im(T* image, const T* windows, const Convolution& c, const WindowOffsets& offsets,
            int64_t first_row, int64_t rows) {
  const int64_t width = c.windows.output().width;
  const int64_t step = c.windows.stride.width;
  for (const int64_t tap : offsets.of_taps) {
    for (int64_t row = first_row; row < first_row + rows; ++row, windows += width) {
      T* line = image + tap + offsets.of_pixels[row * width];
      for (int64_t i = 0; i < width; ++i) line[i * step] += windows[i];
    }
  }
}

template <class T>
void input_grad_by_col2im(T* out, const T* grad, const T* weight, const Convolution& c,
                          const WindowOffsets& offsets, int64_t first_item, int64_t last_item) {
  const Windows& w = c.windows;
  const Size2d output = w.output();
  const int64_t band_rows = c.band_rows();
  const auto copy_matrix = GemmKernels<T>::best().copy_matrix;
  const Scratch<T> band(c.taps * band_rows * output.width);
  const Scratch<T> padded(c.padded_size);
  for (int64_t item = first_item; item < last_item; ++item) {
    const int64_t image = item / c.groups;
    const int64_t group = item % c.groups;
    std::fill_n(padded.data(), c.padded_size, T{0});
    for (int64_t row = 0; row < output.height; row += band_rows) {
      const int64_t rows = std::min(band_rows, output.height - row);
      const int64_t count = rows * output.width;
      gemm<T>({c.taps,
               count,
               c.out_channels,
               {weight + group * c.out_channels * c.taps, 1, c.taps},
               {grad + c.output_at(image, group) + row * output.width, c.pixels, 1},
               band.data(),
               count});
      col2im(padded.data(), band.data(), c, offsets, row, rows);
    }
    for (int64_t channel = 0; channel < c.in_channels; ++channel) {
      const Matrix<T> plane{&padded[channel * area(w.padded())], w.padded().width, 1};
      copy_matrix(out + c.input_at(image, group) + channel * area(w.input), w.input.width,
                  plane.from(w.padding.height, w.padding.width), w.input.height, w.input.width);
    }
  }
}

/// Accumulates the weight gradient of one group, as [taps, channels], over bundles of images.
template <class T>
class WeightGradSummer {
 public:
  WeightGradSummer(const T* grad, const T* x, const Convolution& c, const WindowOffsets& offsets)
      : grad_(grad),
        x_(x),
        c_(c),
        offsets_(offsets),
        padded_(c, offsets.images),
        band_(c.uses_im2col() ? c.im2col_size() : kBandPixels * c.out_channels) {}

  void add_bundle(T* sums, int64_t bundle, int64_t group) {
    const int64_t first = bundle * offsets_.images;
    const int64_t images = std::min(offsets_.images, c_.batch - first);
    const T* source = padded_.load(x_, first, images, group);
    const Matrix<T> grad{grad_ + c_.output_at(first, group), 1, c_.pixels};
    c_.uses_im2col() ? add_im2col(sums, source, grad) : add_indirect(sums, source, grad, images);
  }

 private:
  void add_indirect(T* sums, const T* source, Matrix<T> grad, int64_t images) {
    const int64_t channels = c_.out_channels;
    const int64_t step = even_band(c_.pixels);
    for (int64_t pixel = 0; pixel < c_.pixels; pixel += step) {
      const int64_t count = std::min(step, c_.pixels - pixel);
      for (int64_t image = 0; images > 1 && image < images; ++image) {
        GemmKernels<T>::best().copy_matrix(&band_[image * count * channels], channels,
                                           grad.from(c_.output_at(image, 0), 0), count, channels);
      }
      gemm<T>({.rows = c_.taps,
               .columns = channels,
               .depth = images * count,
               .a = {source, 0, 0},
               .b = images > 1 ? Matrix<T>{band_.data(), channels, 1} : grad.from(pixel, 0),
               .out = sums,
               .out_row_step = channels,
               .accumulate = true,
               .row_offsets = offsets_.of_taps.data(),
               .depth_offsets = &offsets_.of_pixels[pixel]});
    }
  }

  void add_im2col(T* sums, const T* source, Matrix<T> grad) {
    const Size2d output = c_.windows.output();
    const int64_t band_rows = c_.band_rows();
    for (int64_t row = 0; row < output.height; row += band_rows) {
      const int64_t rows = std::min(band_rows, output.height - row);
      const int64_t count = rows * output.width;
      gemm<T>({.rows = c_.taps,
               .columns = c_.out_channels,
               .depth = count,
               .a = im2col(band_.data(), source, c_, offsets_, row, rows),
               .b = grad.from(row * output.width, 0),
               .out = sums,
               .out_row_step = c_.out_channels,
               .accumulate = true});
    }
  }

  const T* grad_;
  const T* x_;
  const Convolution& c_;
  const WindowOffsets& offsets_;
  PaddedImages<T> padded_;
  Scratch<T> band_;
};

}  // namespace

Tensor conv2d_input_grad(const Tensor& grad, const Tensor& weight, const Shape& x_shape,
                         const Conv2dOptions& options) {
  if (grad.numel() == 0 || x_shape.numel() == 0) return filled(x_shape, 0, grad.dtype());
  const Convolution c(x_shape, weight.shape(), options);
  const Windows& w = c.windows;
  // Without a stride the gradient is itself a convolution, which writes each element only once.
  const Size2d padding{w.dilation.height * (w.kernel.height - 1) - w.padding.height,
                       w.dilation.width * (w.kernel.width - 1) - w.padding.width};
  if (w.stride == Size2d(1) && padding.height >= 0 && padding.width >= 0 &&
      area(w.input) <= 2 * c.pixels && (c.in_channels >= 8 || c.uses_im2col())) {
    return convolve(grad, transposed_conv_weight(weight, c), {},
                    {1, padding, w.dilation, c.groups});
  }
  Tensor out = allocate(x_shape, grad.dtype());
  const Tensor grads = as_contiguous(grad);
  const Tensor weights = as_contiguous(weight);
  const WindowOffsets offsets(c);
  visit_float(out.dtype(), [&]<class T>() {
    split_work(c.batch * c.groups, gemm_nanoseconds<T>(c.taps, c.pixels, c.out_channels + 16),
               [&](int64_t first, int64_t last) {
                 input_grad_by_col2im(elements<T>(out), elements<T>(grads), elements<T>(weights), c,
                                      offsets, first, last);
               });
  });
  return out;
}

Tensor conv2d_weight_grad(const Tensor& grad, const Tensor& x, const Shape& weight_shape,
                          const Conv2dOptions& options) {
  if (grad.numel() == 0 || x.numel() == 0) return filled(weight_shape, 0, grad.dtype());
  const Convolution c(x.shape(), weight_shape, options);
  const Tensor grads = as_contiguous(grad);
  const Tensor images = as_contiguous(x);
  const WindowOffsets offsets(c);
  const int64_t bundles = ceil_div(c.batch, offsets.images);
  const int64_t parts = std::clamp<int64_t>(kMostPartElements / weight_shape.numel(), 1,
                                            std::min(kMostParts, bundles));
  const Tensor partial = allocate({parts, c.groups, c.taps, c.out_channels}, grad.dtype());
  visit_float(grad.dtype(), [&]<class T>() {
    const double each = gemm_nanoseconds<T>(c.taps, c.out_channels, c.batch * c.pixels / parts);
    split_work(parts * c.groups, each, [&](int64_t first, int64_t last) {
      WeightGradSummer<T> summer(elements<T>(grads), elements<T>(images), c, offsets);
      for (int64_t item = first; item < last; ++item) {
        T* sums = elements<T>(partial) + item * c.taps * c.out_channels;
        std::fill_n(sums, c.taps * c.out_channels, T{0});
        for (int64_t bundle = item / c.groups; bundle < bundles; bundle += parts) {
          summer.add_bundle(sums, bundle, item % c.groups);
        }
      }
    });
  });
  return reshaped_alias(contiguous_swapaxes(sum_of_parts(partial), 1, 2), weight_shape);
}

}  // namespace tapegrad::kernels
