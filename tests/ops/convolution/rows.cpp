#include <tapegrad/convolution.h>

#include <algorithm>
#include <cmath>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

using tg::Size2d;

/// Calls `visit(i, j, pixel)` for each tap of the window at `place`; padding is a null pixel.
template <class Visit>
void for_each_tap(const Array& x, int64_t plane, const Position& place, Size2d kernel,
                  const tg::Conv2dOptions& o, Visit visit) {
  const int64_t height = x.shape[-2];
  const int64_t width = x.shape[-1];
  const int64_t top = place[-2] * o.stride.height - o.padding.height;
  const int64_t left = place[-1] * o.stride.width - o.padding.width;
  for (int64_t i = 0; i < kernel.height; ++i) {
    for (int64_t j = 0; j < kernel.width; ++j) {
      const int64_t row = top + i * o.dilation.height;
      const int64_t column = left + j * o.dilation.width;
      const bool inside = row >= 0 && row < height && column >= 0 && column < width;
      visit(i, j, inside ? &x.values[(plane * height + row) * width + column] : nullptr);
    }
  }
}

Shape windowed(Shape shape, Size2d kernel, const tg::Conv2dOptions& o) {
  const auto count = [](int64_t size, int64_t taps, int64_t dilation, int64_t stride) {
    return (size - (taps - 1) * dilation - 1) / stride + 1;
  };
  shape[-2] =
      count(shape[-2] + 2 * o.padding.height, kernel.height, o.dilation.height, o.stride.height);
  shape[-1] =
      count(shape[-1] + 2 * o.padding.width, kernel.width, o.dilation.width, o.stride.width);
  return shape;
}

int64_t image_of(const Position& at) { return at.ndim() == 4 ? at[0] : 0; }

Array plain_conv2d(const Arrays& in, const tg::Conv2dOptions& options) {
  const Array& x = in[0];
  const Array& weight = in[1];
  const Size2d kernel{weight.shape[2], weight.shape[3]};
  const int64_t depth = weight.shape[1];
  Shape shape = windowed(x.shape, kernel, options);
  shape[-3] = weight.shape[0];
  Array out(shape, x.dtype);
  for (const Position& at : positions(shape)) {
    Value sum = in.size() > 2 ? in[2].values[at[-3]] : 0;
    const int64_t first =
        image_of(at) * x.shape[-3] + at[-3] / (shape[-3] / options.groups) * depth;
    for (int64_t c = 0; c < depth; ++c) {
      const Value* taps = &weight.values[(at[-3] * depth + c) * kernel.height * kernel.width];
      for_each_tap(x, first + c, at, kernel, options,
                   [&](int64_t i, int64_t j, const Value* pixel) {
                     sum += (pixel != nullptr ? *pixel : 0) * taps[i * kernel.width + j];
                   });
    }
    out.at(at) = sum;
  }
  return out;
}

enum class Pool { Largest, MeanWithPadding, MeanOfPixels };

Array plain_pool(const Array& x, Size2d kernel, const tg::Conv2dOptions& options, Pool pool) {
  Array out(windowed(x.shape, kernel, options),
            pool == Pool::Largest ? x.dtype : as_floating(x.dtype));
  for (const Position& at : positions(out.shape)) {
    double largest = -HUGE_VAL;
    Value sum = 0;
    double count = 0;
    for_each_tap(x, image_of(at) * x.shape[-3] + at[-3], at, kernel, options,
                 [&](int64_t, int64_t, const Value* pixel) {
                   count += pixel != nullptr || pool == Pool::MeanWithPadding ? 1 : 0;
                   if (pixel == nullptr) return;
                   if (pixel->real() > largest || std::isnan(pixel->real()))
                     largest = pixel->real();
                   sum += *pixel;
                 });
    out.at(at) = pool == Pool::Largest ? largest : sum / count;
  }
  return out;
}

Row& conv2d_row(const tg::Conv2dOptions& options) {
  const auto how = OPTION(stride, options.stride) + OPTION(padding, options.padding) +
                   OPTION(dilation, options.dilation) + OPTION(groups, options.groups);
  return op(OP(conv2d, in[0], in[1], if_given(in, 2), how),
            [=](const Arrays& in) { return plain_conv2d(in, options); })
      .excused(kPartialSums)
      .dtypes(kFloats | kComplex);
}

Sample filters(const Shape& x, const Shape& weight) {
  return {numbers(x, -1, 1), numbers(weight, -1, 1), numbers({weight[0]})};
}

Row& with_images(Row& row) {
  return row.sample({numbers({2, 2, 4, 5})})
      .sample({numbers({1, 3, 37})})
      .sample({numbers({0, 2, 4, 4})})
      .large({numbers({5, 23, 26, 27})})
      .timed({numbers({2, 32, 28, 28})}, {numbers({10, 64, 56, 56})})
      .refuses<tg::ShapeError>({numbers({4, 4})}, "[4, 4]");
}

}  // namespace

OP_ROWS(convolution) {
  conv2d_row({})
      .sample({numbers({1, 2, 4, 3}), numbers({2, 2, 2, 2})})
      .sample(filters({2, 3, 3}, {3, 2, 1, 1}))
      .sample(filters({2, 1, 3, 20}, {19, 1, 3, 2}))
      .sample(filters({0, 2, 3, 3}, {2, 2, 2, 2}))
      .sample(filters({2, 0, 3, 3}, {2, 0, 2, 2}))
      .sample(filters({2, 2, 3, 3}, {0, 2, 2, 2}))
      .large(filters({7, 23, 9, 11}, {19, 23, 1, 1}))
      .large(filters({9, 1, 20, 21}, {18, 1, 3, 3}))
      .timed(filters({2, 64, 14, 14}, {64, 64, 1, 1}), filters({8, 256, 28, 28}, {128, 256, 1, 1}))
      .timed(filters({8, 1, 28, 28}, {8, 1, 5, 5}), filters({64, 3, 32, 32}, {32, 3, 5, 5}))
      .refuses<tg::ShapeError>(filters({1, 2, 3, 3}, {2, 3, 2, 2}), "channels")
      .refuses<tg::ShapeError>(filters({1, 1, 3, 3}, {1, 1, 4, 1}), "does not fit")
      .refuses<tg::ValueError>(filters({1, 1, 3, 3}, {1, 1, 2, 2}),
                               CALL(tg::conv2d(in[0], in[1], {}, {.stride = 0})), "stride");
  conv2d_row({.groups = 2})
      .sample({numbers({2, 2, 7, 7}), numbers({4, 1, 1, 1})})
      .sample(filters({1, 16, 6, 9}, {10, 8, 1, 1}));
  conv2d_row({.padding = 1})
      .sample({numbers({1, 2, 2, 3}), numbers({2, 2, 3, 3})})
      .sample(filters({2, 3, 2, 2}, {2, 3, 1, 1}))
      .large(filters({5, 30, 9, 8}, {21, 30, 3, 3}))
      .timed(filters({2, 32, 14, 14}, {32, 32, 3, 3}), filters({4, 64, 56, 56}, {64, 64, 3, 3}))
      .timed(filters({1, 64, 7, 7}, {64, 64, 3, 3}), filters({4, 512, 7, 7}, {512, 512, 3, 3}));
  conv2d_row({.stride = {2, 3}, .padding = {1, 2}, .dilation = {2, 1}, .groups = 2})
      .sample({numbers({1, 2, 5, 4}), numbers({2, 1, 2, 3})})
      .sample(filters({2, 4, 6, 7}, {6, 2, 3, 2}))
      .large(filters({7, 10, 21, 23}, {18, 5, 3, 4}));

  const auto pooled = [](Size2d kernel, const tg::Conv2dOptions& options, Pool pool) {
    return [=](const Arrays& in) { return plain_pool(in[0], kernel, options, pool); };
  };
  const tg::Conv2dOptions overlapping{.stride = {2, 1}, .padding = 1};
  with_images(op(OP(max_pool2d, in[0], 2), pooled(2, {.stride = 2}, Pool::Largest)))
      .dtypes(kReals)
      .refuses<tg::ValueError>({numbers({1, 4, 4})}, CALL(tg::max_pool2d(in[0], 2, {.padding = 2})),
                               "half");
  with_images(
      op(OP(max_pool2d, in[0], Size2d(3, 2), OPTION(stride, Size2d(2, 1)) + OPTION(padding, 1)),
         pooled({3, 2}, overlapping, Pool::Largest)))
      .dtypes(kReals);
  for (const int64_t stride : {2, 3}) {
    op(OP(max_pool2d, in[0], 3, OPTION(stride, stride) + OPTION(padding, 1)),
       pooled(3, {.stride = stride, .padding = 1}, Pool::Largest))
        .dtypes(kReals)
        .sample({numbers({9, 4, 19})});
  }
  with_images(op(OP(avg_pool2d, in[0], 2, OPTION(padding, 1)),
                 pooled(2, {.stride = 2, .padding = 1}, Pool::MeanWithPadding)));
  with_images(
      op(OP(avg_pool2d, in[0], Size2d(3, 2),
            OPTION(stride, Size2d(2, 1)) + OPTION(padding, 1) + OPTION(count_include_pad, false)),
         pooled({3, 2}, overlapping, Pool::MeanOfPixels)));
}

}  // namespace test
