#include <tapegrad/convolution.h>

#include <algorithm>
#include <cmath>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

using tg::Size2d;

/// Calls `visit(i, j, pixel)` for each tap of the window at `place`; padding is a null pixel.
template <class Image, class Visit>
void for_each_tap(Image& x, int64_t plane, const Position& place, Size2d kernel,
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

Array plain_conv2d(const Arrays& in, tg::Conv2dOptions options) {
  const Array& x = in[0];
  const Array& weight = in[1];
  const Size2d kernel{weight.shape[2], weight.shape[3]};
  const int64_t depth = weight.shape[1];
  Shape shape = options.same_padding ? x.shape : windowed(x.shape, kernel, options);
  if (options.same_padding) {
    options.padding = {(kernel.height - 1) * options.dilation.height / 2,
                       (kernel.width - 1) * options.dilation.width / 2};
  }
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

Array plain_conv_transpose2d(const Arrays& in, const tg::ConvTranspose2dOptions& o) {
  const Array& x = in[0];
  const Array& weight = in[1];
  const int64_t outs = weight.shape[1];
  Shape shape = x.shape;
  shape[-3] = outs * o.groups;
  for (const auto& [axis, of] : {std::pair(-2, &Size2d::height), std::pair(-1, &Size2d::width)}) {
    shape[axis] = (x.shape[axis] - 1) * o.stride.*of + (weight.shape[axis] - 1) * o.dilation.*of +
                  1 - 2 * o.padding.*of + o.output_padding.*of;
  }
  Array out(shape, x.dtype);
  for (const Position& at : positions(shape)) out.at(at) = in.size() > 2 ? in[2].values[at[-3]] : 0;
  const int64_t taps = weight.shape[2] * weight.shape[3];
  const Value* value = x.values.data();
  for (const Position& at : positions(x.shape)) {
    const int64_t first = image_of(at) * shape[-3] + at[-3] / (x.shape[-3] / o.groups) * outs;
    for (int64_t c = 0; c < outs; ++c) {
      const Value* filter = &weight.values[(at[-3] * outs + c) * taps];
      for_each_tap(out, first + c, at, {weight.shape[2], weight.shape[3]},
                   {o.stride, o.padding, o.dilation}, [&](int64_t i, int64_t j, Value* pixel) {
                     if (pixel != nullptr) *pixel += *value * filter[i * weight.shape[3] + j];
                   });
    }
    ++value;
  }
  return out;
}

/// A reference for images, applied to signals as images of one row. A bias stays as it is.
template <class OfImages>
Reference on_signals(OfImages of_images) {
  return [=](Arrays in) {
    for (Array& operand : in) {
      if (operand.shape.ndim() == 1) continue;
      operand.shape.push_back(operand.shape[-1]);
      operand.shape[-2] = 1;
    }
    Array out = of_images(in);
    out.shape[-2] = out.shape[-1];
    out.shape = Shape(out.shape.begin(), out.shape.end() - 1);
    return out;
  };
}

enum class Pool { Largest, MeanWithPadding, MeanOfPixels };

Array plain_pool(const Array& x, Size2d kernel, const tg::Conv2dOptions& options, Pool pool,
                 bool ceil_mode) {
  Shape shape = x.shape;
  for (const auto& [axis, of] : {std::pair(-2, &Size2d::height), std::pair(-1, &Size2d::width)}) {
    const int64_t limit =
        x.shape[axis] + options.padding.*of + (ceil_mode ? options.stride.*of - 1 : 0);
    shape[axis] = 0;
    for (int64_t start = -(options.padding.*of);
         start < x.shape[axis] && start + (kernel.*of - 1) * options.dilation.*of < limit;
         start += options.stride.*of) {
      ++shape[axis];
    }
  }
  Array out(shape, pool == Pool::Largest ? x.dtype : as_floating(x.dtype));
  for (const Position& at : positions(out.shape)) {
    double largest = -HUGE_VAL;
    Value sum = 0;
    double count = 0;
    for_each_tap(
        x, image_of(at) * x.shape[-3] + at[-3], at, kernel, options,
        [&](int64_t i, int64_t j, const Value* pixel) {
          const bool is_padded =
              at[-2] * options.stride.height + i < x.shape[-2] + 2 * options.padding.height &&
              at[-1] * options.stride.width + j < x.shape[-1] + 2 * options.padding.width;
          count += pixel != nullptr || (pool == Pool::MeanWithPadding && is_padded) ? 1 : 0;
          if (pixel == nullptr) return;
          if (pixel->real() > largest || std::isnan(pixel->real())) largest = pixel->real();
          sum += *pixel;
        });
    out.at(at) = pool == Pool::Largest ? largest : sum / count;
  }
  return out;
}

auto pooled(Size2d kernel, const tg::Conv2dOptions& options, Pool pool, bool ceil_mode = false) {
  return [=](const Arrays& in) { return plain_pool(in[0], kernel, options, pool, ceil_mode); };
}

Row& convolution_row(OpCall call, Reference reference) {
  return op(std::move(call), std::move(reference)).excused(kPartialSums).dtypes(kFloats | kComplex);
}

/// Python spells it as a value of `padding`.
auto padded_to_same() {
  auto same = OPTION(same_padding, true);
  same.keywords = [](PythonArguments&) { return "padding='same'"; };
  return same;
}

Row& conv2d_row(const tg::Conv2dOptions& options) {
  const auto how = OPTION(stride, options.stride) + OPTION(padding, options.padding) +
                   OPTION(dilation, options.dilation) + OPTION(groups, options.groups);
  return convolution_row(OP(conv2d, in[0], in[1], if_given(in, 2), how),
                         [=](const Arrays& in) { return plain_conv2d(in, options); });
}

Row& conv1d_row(const tg::Conv1dOptions& o) {
  const auto how = OPTION(stride, o.stride) + OPTION(padding, o.padding) +
                   OPTION(dilation, o.dilation) + OPTION(groups, o.groups);
  return convolution_row(
      OP(conv1d, in[0], in[1], if_given(in, 2), how), on_signals([=](const Arrays& in) {
        return plain_conv2d(in, {{1, o.stride}, {0, o.padding}, {1, o.dilation}, o.groups});
      }));
}

constexpr Excuse kInfiniteWeights{"infinite weights", kNotFinite};

template <class Options>
auto transposing(const Options& o) {
  return OPTION(stride, o.stride) + OPTION(padding, o.padding) +
         OPTION(output_padding, o.output_padding) + OPTION(groups, o.groups) +
         OPTION(dilation, o.dilation);
}

Row& conv_transpose2d_row(const tg::ConvTranspose2dOptions& o) {
  return convolution_row(OP(conv_transpose2d, in[0], in[1], if_given(in, 2), transposing(o)),
                         [=](const Arrays& in) { return plain_conv_transpose2d(in, o); })
      .excused(kInfiniteWeights);
}

Row& conv_transpose1d_row(const tg::ConvTranspose1dOptions& o) {
  return convolution_row(OP(conv_transpose1d, in[0], in[1], if_given(in, 2), transposing(o)),
                         on_signals([=](const Arrays& in) {
                           return plain_conv_transpose2d(in, {{1, o.stride},
                                                              {0, o.padding},
                                                              {0, o.output_padding},
                                                              o.groups,
                                                              {1, o.dilation}});
                         }))
      .excused(kInfiniteWeights);
}

Sample filters(const Shape& x, const Shape& weight) {
  return {numbers(x, -1, 1), numbers(weight, -1, 1), numbers({weight[0]})};
}

Sample transposed_filters(const Shape& x, const Shape& weight, int64_t groups = 1) {
  return {numbers(x, -1, 1), numbers(weight, -1, 1), numbers({weight[1] * groups})};
}

Row& with_signals(Row& row) {
  return row.sample({numbers({2, 2, 9})})
      .sample({numbers({3, 38})})
      .sample({numbers({0, 2, 8})})
      .large({numbers({3, 19, 1900})})
      .timed({numbers({2, 32, 800})}, {numbers({4, 64, 8000})})
      .refuses<tg::ShapeError>({numbers({9})}, "[N, C, L]");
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

OP_ROWS(convolution) {
  convolution_row(
      OP(conv2d, in[0], in[1], if_given(in, 2), padded_to_same() + OPTION(dilation, Size2d(3, 2))),
      [](const Arrays& in) {
        return plain_conv2d(in, {.dilation = {3, 2}, .same_padding = true});
      })
      .sample({numbers({1, 2, 4, 3}), numbers({2, 2, 2, 2})})
      .sample(filters({1, 3, 5}, {2, 1, 4, 3}))
      .refuses<tg::ValueError>(
          filters({1, 1, 3, 3}, {1, 1, 2, 2}),
          CALL(tg::conv2d(in[0], in[1], {}, {.stride = {1, 2}, .same_padding = true})),
          "stride [1, 2]");
  convolution_row(
      OP(conv1d, in[0], in[1], if_given(in, 2), padded_to_same()),
      on_signals([](const Arrays& in) { return plain_conv2d(in, {.same_padding = true}); }))
      .sample({numbers({2, 2, 5}), numbers({3, 2, 4})})
      .sample(filters({2, 2}, {1, 2, 5}))
      .refuses<tg::ValueError>(
          filters({1, 1, 3}, {1, 1, 2}),
          CALL(tg::conv1d(in[0], in[1], {}, {.padding = 1, .same_padding = true})), "padding [1]");
  conv1d_row({})
      .sample({numbers({2, 2, 5}), numbers({3, 2, 2})})
      .sample(filters({2, 4}, {7, 2, 1}))
      .sample(filters({0, 2, 3}, {2, 2, 2}))
      .sample(filters({2, 0, 3}, {2, 0, 2}))
      .large(filters({2, 5, 2300}, {11, 5, 3}))
      .timed(filters({2, 64, 400}, {64, 64, 3}), filters({4, 256, 2000}, {256, 256, 3}))
      .refuses<tg::ShapeError>(filters({1, 2, 3}, {2, 3, 2}), "channels")
      .refuses<tg::ShapeError>(filters({1, 1, 3}, {1, 1, 4}), "a window of [4]")
      .refuses<tg::ShapeError>(filters({1, 1, 3}, {1, 1, 1, 1}), "[out, C / groups, width]");
  conv1d_row({.stride = 5})
      .sample({numbers({2, 1, 23}), numbers({3, 1, 10})})
      .timed(filters({1, 1, 4000}, {64, 1, 10}), filters({2, 1, 16000}, {512, 1, 10}));
  conv1d_row({.stride = 2, .padding = 3, .dilation = 3, .groups = 2})
      .sample({numbers({1, 2, 7}), numbers({2, 1, 3})})
      .sample(filters({2, 4, 6}, {6, 2, 2}));

  conv_transpose2d_row({.stride = 2})
      .sample({numbers({1, 2, 2, 3}), numbers({2, 3, 2, 2})})
      .sample(transposed_filters({2, 2, 3}, {2, 2, 1, 3}))
      .sample(transposed_filters({0, 2, 3, 3}, {2, 2, 2, 2}))
      .sample(transposed_filters({2, 0, 2, 2}, {0, 2, 2, 2}))
      .sample(transposed_filters({2, 2, 2, 2}, {2, 0, 2, 2}))
      .large(transposed_filters({5, 21, 9, 11}, {21, 19, 2, 2}))
      .timed(transposed_filters({1, 64, 14, 14}, {64, 32, 2, 2}),
             transposed_filters({2, 256, 64, 64}, {256, 128, 2, 2}))
      .refuses<tg::ShapeError>(transposed_filters({1, 2, 3, 3}, {3, 2, 2, 2}), "channels")
      .refuses<tg::ShapeError>({numbers({1, 2, 3, 3}), numbers({2, 3, 2, 2}), numbers({2})}, "bias")
      .refuses<tg::ValueError>(
          filters({1, 1, 3, 3}, {1, 1, 2, 2}),
          CALL(tg::conv_transpose2d(in[0], in[1], {}, {.output_padding = {0, 1}})),
          "output_padding is [0, 1]");
  conv_transpose2d_row({.stride = 2, .padding = 1})
      .sample({numbers({2, 1, 2, 3}), numbers({1, 2, 4, 4})})
      .timed(transposed_filters({8, 64, 4, 4}, {64, 32, 4, 4}),
             transposed_filters({64, 256, 8, 8}, {256, 128, 4, 4}))
      .refuses<tg::ShapeError>(filters({1, 1, 1, 3}, {1, 1, 2, 2}), "pad less");
  conv_transpose2d_row({.stride = {3, 1},
                        .padding = {1, 0},
                        .output_padding = {2, 1},
                        .groups = 2,
                        .dilation = {1, 2}})
      .sample({numbers({1, 2, 2, 3}), numbers({2, 1, 2, 2})})
      .sample(transposed_filters({2, 4, 2, 2}, {4, 3, 3, 2}, 2))
      .large(transposed_filters({5, 10, 13, 17}, {10, 7, 4, 3}, 2));
  conv_transpose1d_row({.stride = 8, .padding = 4})
      .sample({numbers({1, 2, 3}), numbers({2, 1, 16})})
      .sample(transposed_filters({0, 2, 3}, {2, 2, 9}))
      .large(transposed_filters({2, 9, 300}, {9, 7, 16}))
      .large(transposed_filters({3, 64, 200}, {64, 2, 17}))
      .timed(transposed_filters({1, 64, 100}, {64, 32, 16}),
             transposed_filters({4, 256, 500}, {256, 128, 16}))
      .refuses<tg::ShapeError>(transposed_filters({1, 1, 0}, {1, 1, 16}), "L above 0");
  conv_transpose1d_row({.stride = 2, .output_padding = 2, .groups = 2, .dilation = 4})
      .sample({numbers({2, 2, 3}), numbers({2, 2, 2})})
      .sample(transposed_filters({4, 3}, {4, 1, 3}, 2));
}

OP_ROWS(convolution) {
  const auto rounding_up = OPTION(ceil_mode, true);
  op(OP(max_pool2d, in[0], 3,
        OPTION(stride, 2) + OPTION(padding, 1) + OPTION(dilation, Size2d(2, 1)) + rounding_up),
     pooled(3, {2, 1, {2, 1}}, Pool::Largest, true))
      .dtypes(kReals)
      .sample({numbers({2, 2, 6, 4})})
      .sample({numbers({1, 2, 5})})
      .large({numbers({2, 17, 90, 41})});
  op(OP(avg_pool2d, in[0], Size2d(3, 2), OPTION(stride, 2) + OPTION(padding, 1) + rounding_up),
     pooled({3, 2}, {2, 1}, Pool::MeanWithPadding, true))
      .sample({numbers({2, 2, 4, 3})});
  with_signals(op(OP(max_pool1d, in[0], 2), on_signals(pooled({1, 2}, {{1, 2}}, Pool::Largest))))
      .dtypes(kReals)
      .refuses<tg::ShapeError>({numbers({1, 2})},
                               CALL(tg::max_pool1d(in[0], 2, {.padding = 1, .dilation = 3})),
                               "only padding");
  with_signals(op(OP(max_pool1d, in[0], 3,
                     OPTION(stride, 2) + OPTION(padding, 1) + OPTION(dilation, 3) + rounding_up),
                  on_signals(pooled({1, 3}, {{1, 2}, {0, 1}, {1, 3}}, Pool::Largest, true))))
      .dtypes(kReals);
  for (const bool counts : {true, false}) {
    with_signals(op(OP(avg_pool1d, in[0], 4,
                       OPTION(stride, 3) + OPTION(padding, 2) + OPTION(count_include_pad, counts) +
                           rounding_up),
                    on_signals(pooled({1, 4}, {{1, 3}, {0, 2}},
                                      counts ? Pool::MeanWithPadding : Pool::MeanOfPixels, true))));
  }
}

}  // namespace test
