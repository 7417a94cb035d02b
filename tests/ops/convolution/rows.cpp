#include <tapegrad/attention.h>
#include <tapegrad/convolution.h>
#include <tapegrad/creation.h>
#include <tapegrad/normalization.h>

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
                     if (pixel != nullptr) sum += *pixel * taps[i * kernel.width + j];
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
                   largest = std::max(largest, pixel->real());
                   sum += *pixel;
                 });
    out.at(at) = pool == Pool::Largest ? largest : sum / count;
  }
  return out;
}

Row& conv2d_row(const tg::Conv2dOptions& options) {
  return op("conv2d", CALL(tg::conv2d(in[0], in[1], if_given(in, 2), options)),
            [=](const Arrays& in) { return plain_conv2d(in, options); })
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
      .refuses<tg::ShapeError>({numbers({4, 4})}, "[4, 4]");
}

/// Standardises each of `groups` sets of elements. The parameter of element i is `parameter(i)`.
Array plain_normalize(const Arrays& in, int64_t groups,
                      const std::function<int64_t(int64_t)>& group,
                      const std::function<int64_t(int64_t)>& parameter, double eps,
                      const std::vector<double>& known = {}) {
  Array x = in[0];
  x.dtype = as_floating(x.dtype);
  const double count = static_cast<double>(x.numel()) / static_cast<double>(groups);
  std::vector<double> moments(2 * groups);
  for (int64_t i = 0; i < x.numel(); ++i) moments[group(i)] += x.values[i].real() / count;
  for (int64_t i = 0; i < x.numel(); ++i) {
    moments[groups + group(i)] += std::norm(x.values[i] - moments[group(i)]) / count;
  }
  if (!known.empty()) moments = known;
  for (int64_t i = 0; i < x.numel(); ++i) {
    x.values[i] = (x.values[i] - moments[group(i)]) / std::sqrt(moments[groups + group(i)] + eps);
    if (in.size() > 1) x.values[i] *= in[1].values[parameter(i)];
    if (in.size() > 2) x.values[i] += in[2].values[parameter(i)];
  }
  return x;
}

Row& layer_norm_row(const Shape& row) {
  const int64_t length = row.numel();
  return op("layer_norm",
            CALL(tg::layer_norm(in[0], row, if_given(in, 1), if_given(in, 2), {.eps = 0.125})),
            [=](const Arrays& in) {
              return plain_normalize(
                  in, length == 0 ? 0 : in[0].numel() / length,
                  [=](int64_t i) { return i / length; }, [=](int64_t i) { return i % length; },
                  0.125);
            })
      .dtypes(kReals);
}

/// `running` holds the means of three channels and then their variances, or nothing in training.
Row& batch_norm_row(const std::vector<double>& running) {
  const auto call = [=](const Tensors& in) {
    const Tensor known = running.empty() ? Tensor() : tg::from_vector(running, {2, 3});
    return tg::batch_norm(in[0], running.empty() ? known : known[0],
                          running.empty() ? known : known[1], if_given(in, 1), if_given(in, 2),
                          {.training = running.empty(), .eps = 0.125});
  };
  const auto reference = [=](const Arrays& in) {
    const int64_t plane = in[0].numel() / std::max<int64_t>(3 * in[0].shape[0], 1);
    const auto channel = [=](int64_t i) { return i / plane % 3; };
    return plain_normalize(in, 3, channel, channel, 0.125, running);
  };
  const auto affine = [](const Shape& x) { return Sample{numbers(x), numbers({3}), numbers({3})}; };
  return op("batch_norm", call, reference)
      .dtypes(kReals)
      .sample({numbers({4, 3})})
      .sample({numbers({2, 3, 7}), numbers({3})})
      .sample(affine({2, 3, 2, 2}))
      .sample(affine({2, 3, 67}))
      .sample(affine({0, 3, 2}))
      .large(affine({41, 3, 26, 27}))
      .large(affine({2001, 3, 7}))
      .refuses<tg::ShapeError>({numbers({3})}, "[N, C, ...]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({2})}, "weight");
}

/// The operands are query, key, value and perhaps a mask.
Array plain_attention(const Arrays& in, bool is_causal, std::optional<double> scale) {
  const int64_t depth = in[0].shape[-1];
  const int64_t keys = in[1].shape[-2];
  const int64_t length = in[2].shape[-1];
  Shape shape;
  for (size_t i = 0; i < 3; ++i) {
    Shape batch = in[i].shape;
    batch[-1] = batch[-2] = 1;
    shape = broadcast_shape(shape, batch);
  }
  shape[-2] = in[0].shape[-2];
  const std::vector<Position> queries = positions(shape);
  shape[-1] = length;
  Array out(shape, as_floating(in[0].dtype));
  Value* result = out.values.data();
  for (const Position& query : queries) {
    double total = 0;
    for (int64_t j = 0; j < keys && (!is_causal || j <= query[-2]); ++j) {
      Position key = query;
      Position pair = query;
      key[-2] = pair[-1] = j;
      double score = 0;
      if (depth > 0) {
        const Value* q = &in[0].broadcast_at(query);
        const Value* k = &in[1].broadcast_at(key);
        for (int64_t e = 0; e < depth; ++e) score += q[e].real() * k[e].real();
        score *= scale.value_or(1 / std::sqrt(static_cast<double>(depth)));
      }
      double share = std::exp(score);
      if (in.size() > 3) {
        const double mask = in[3].broadcast_at(pair).real();
        share *= in[3].dtype == DType::Bool ? mask : std::exp(mask);
      }
      total += share;
      const Value* v = length > 0 ? &in[2].broadcast_at(key) : nullptr;
      for (int64_t e = 0; e < length; ++e) result[e] += share * v[e];
    }
    for (int64_t e = 0; e < length; ++e) *result++ /= total > 0 ? total : 1;
  }
  return out;
}

Sample heads(const Shape& query, const Shape& key, const Shape& value, const Sample& mask = {}) {
  Sample sample{numbers(query, -1.5, 1.5), numbers(key, -1.5, 1.5), numbers(value)};
  sample.insert(sample.end(), mask.begin(), mask.end());
  return sample;
}

Row& attention_row(bool is_causal, std::optional<double> scale) {
  return op("scaled_dot_product_attention",
            CALL(tg::scaled_dot_product_attention(
                in[0], in[1], in[2],
                {.is_causal = is_causal, .mask = if_given(in, 3), .scale = scale})),
            [=](const Arrays& in) { return plain_attention(in, is_causal, scale); })
      .dtypes(kReals);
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
      .large(filters({5, 30, 9, 8}, {21, 30, 3, 3}));
  conv2d_row({.stride = {2, 3}, .padding = {1, 2}, .dilation = {2, 1}, .groups = 2})
      .sample({numbers({1, 2, 5, 4}), numbers({2, 1, 2, 3})})
      .sample(filters({2, 4, 6, 7}, {6, 2, 3, 2}))
      .large(filters({7, 10, 21, 23}, {18, 5, 3, 4}));

  const auto pooled = [](Size2d kernel, const tg::Conv2dOptions& options, Pool pool) {
    return [=](const Arrays& in) { return plain_pool(in[0], kernel, options, pool); };
  };
  const tg::Conv2dOptions overlapping{.stride = {2, 1}, .padding = 1};
  with_images(
      op("max_pool2d", CALL(tg::max_pool2d(in[0], 2)), pooled(2, {.stride = 2}, Pool::Largest)))
      .dtypes(kReals)
      .refuses<tg::ValueError>({numbers({1, 4, 4})}, CALL(tg::max_pool2d(in[0], 2, {.padding = 2})),
                               "half");
  with_images(op("max_pool2d",
                 CALL(tg::max_pool2d(in[0], {3, 2}, {.stride = Size2d(2, 1), .padding = 1})),
                 pooled({3, 2}, overlapping, Pool::Largest)))
      .dtypes(kReals);
  for (const int64_t stride : {2, 3}) {
    op("max_pool2d", CALL(tg::max_pool2d(in[0], 3, {.stride = stride, .padding = 1})),
       pooled(3, {.stride = stride, .padding = 1}, Pool::Largest))
        .dtypes(kReals)
        .sample({numbers({9, 4, 19})});
  }
  with_images(op("avg_pool2d", CALL(tg::avg_pool2d(in[0], 2, {.padding = 1})),
                 pooled(2, {.stride = 2, .padding = 1}, Pool::MeanWithPadding)));
  with_images(op("avg_pool2d", CALL(tg::avg_pool2d(in[0], {3, 2}, {Size2d(2, 1), 1, false})),
                 pooled({3, 2}, overlapping, Pool::MeanOfPixels)));
}

OP_ROWS(normalization) {
  layer_norm_row({2, 3})
      .sample({numbers({2, 2, 3})})
      .sample({numbers({2, 3}), numbers({2, 3})})
      .sample({numbers({2, 2, 2, 3}), numbers({2, 3}), numbers({2, 3})})
      .sample({numbers({0, 2, 3}), numbers({2, 3}), numbers({2, 3})})
      .refuses<tg::ShapeError>({numbers({3, 2})}, "[3, 2]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({3})}, "weight")
      .refuses<tg::ValueError>({numbers({3})},
                               CALL(tg::layer_norm(in[0], {3}, {}, {}, {.eps = -1})), "eps is -1");
  layer_norm_row({83})
      .sample({numbers({2, 83})})
      .large({numbers({701, 83}), numbers({83}), numbers({83})});
  layer_norm_row({0}).sample({numbers({2, 0})});
  batch_norm_row({}).refuses<tg::ShapeError>({numbers({1, 3})}, "more than one value");
  batch_norm_row({-1, 0.5, 2, 0.25, 1, 3});
}

OP_ROWS(attention) {
  attention_row(false, std::nullopt)
      .sample(heads({2, 3}, {4, 3}, {4, 2}))
      .sample(heads({2, 1, 2, 2}, {2, 3, 2}, {3, 1}))
      .sample(heads({2, 2}, {3, 2}, {2, 3, 2}, {mask({2, 1, 3})}))
      .sample(heads({2, 2}, {2, 2}, {2, 2}, {fixed({2, 2}, {0, 0, 1, 0}, DType::Bool)}))
      .sample(heads({35, 3}, {19, 3}, {19, 2}, {mask({35, 19})}))
      .sample(heads({0, 3}, {2, 3}, {2, 2}))
      .sample(heads({2, 3}, {0, 3}, {0, 2}))
      .sample(heads({2, 0}, {3, 0}, {3, 2}))
      .sample(heads({2, 3}, {2, 3}, {2, 0}))
      .large(heads({70, 19}, {300, 19}, {300, 21}))
      .refuses<tg::ShapeError>(heads({2, 3}, {2, 2}, {2, 2}), "[2, 3]")
      .refuses<tg::ShapeError>(heads({2, 3}, {2, 3}, {3, 2}), "[3, 2]")
      .refuses<tg::ShapeError>(heads({3}, {2, 3}, {2, 2}), "[3]")
      .refuses<tg::ShapeError>(heads({2, 3}, {2, 3}, {2, 2}, {mask({3, 2, 2})}), "mask")
      .refuses<tg::DTypeError>(heads({2, 3}, {2, 3}, {2, 2}, {indices({2}, 0, 2)}), "mask");
  attention_row(true, 0.5)
      .sample(heads({4, 2}, {3, 2}, {3, 2}))
      .sample(heads({2, 2}, {4, 2}, {4, 2}, {mask({4})}))
      .sample(heads({35, 2}, {40, 2}, {40, 3}))
      .large(heads({2, 3, 70, 16}, {2, 3, 70, 16}, {2, 3, 70, 16}));
  // A floating mask, which gets a gradient.
  Row& biased = attention_row(false, 1).sample(heads({2, 2}, {3, 2}, {3, 2}));
  biased.sample(heads({2, 2, 2}, {3, 2}, {3, 2}, {numbers({2, 3}, 0, 3).adjusted([](Array& mask) {
                        mask.dtype = as_floating(mask.dtype);
                      })}));
}

}  // namespace test
