// Windows of random sizes against plain loops. The numbers are small integers, so the sums are
// exact in any order.
#include <gtest/gtest.h>
#include <tapegrad/autograd.h>
#include <tapegrad/convolution.h>
#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Size2d;
using Numbers = std::vector<double>;

constexpr DType kWindowDTypes[] = {DType::Float32, DType::Float64, DType::BFloat16, DType::Float16};

Tensor small_integers(const Shape& shape, DType dtype) { return tg::randint(-3, 4, shape, dtype); }

Tensor with_channels_last(const Tensor& x) {
  return tg::swapaxes(tg::swapaxes(tg::swapaxes(tg::swapaxes(x, 1, 2), 2, 3).contiguous(), 2, 3), 1,
                      2);
}

Tensor shaped_like(const Tensor& x, const Numbers& values) {
  return tg::from_vector(values, x.shape()).to(x.dtype());
}

struct Tap {
  int64_t tap;
  int64_t pixel;
};

/// For each window of a plane, the taps that lie in the image.
std::vector<std::vector<Tap>> taps_of(const Shape& x, Size2d kernel, const tg::Conv2dOptions& o) {
  std::vector<std::vector<Tap>> windows;
  const int64_t bottom = x[2] + o.padding.height - (kernel.height - 1) * o.dilation.height;
  const int64_t right = x[3] + o.padding.width - (kernel.width - 1) * o.dilation.width;
  for (int64_t top = -o.padding.height; top < bottom; top += o.stride.height) {
    for (int64_t left = -o.padding.width; left < right; left += o.stride.width) {
      windows.emplace_back();
      for (int64_t tap = 0; tap < kernel.height * kernel.width; ++tap) {
        const int64_t row = top + tap / kernel.width * o.dilation.height;
        const int64_t column = left + tap % kernel.width * o.dilation.width;
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
        windows.back().push_back({tap, row * x[3] + column});
      }
    }
  }
  return windows;
}

void expect_plain_convolution(const Shape& images, const Shape& filters, const tg::Conv2dOptions& o,
                              DType dtype) {
  SCOPED_TRACE(testing::Message() << images << " by " << filters << " in " << dtype);
  const Tensor x = small_integers(images, dtype).requires_grad_();
  const Tensor weight = small_integers(filters, dtype).requires_grad_();
  const Tensor bias = small_integers({filters[0]}, dtype);
  const Tensor y = tg::conv2d(x, weight, bias, o);
  const Tensor dy = small_integers(y.shape(), dtype);
  const std::vector<Tensor> grads = tg::grad({y}, {x, weight}, {.grad_outputs = {dy}});

  const auto windows = taps_of(images, {filters[2], filters[3]}, o);
  ASSERT_EQ(std::ssize(windows), y.size(2) * y.size(3));
  const Numbers xs = x.to_vector<double>();
  const Numbers weights = weight.to_vector<double>();
  const Numbers biases = bias.to_vector<double>();
  const Numbers dys = dy.to_vector<double>();
  Numbers ys(dys.size());
  Numbers dxs(xs.size());
  Numbers dweights(weights.size());
  const int64_t pixels = images[2] * images[3];
  const int64_t taps = filters[2] * filters[3];
  const int64_t depth = filters[1];
  for (int64_t plane = 0, at = 0; plane < images[0] * filters[0]; ++plane) {
    const int64_t out = plane % filters[0];
    const int64_t in =
        (plane / filters[0] * images[1] + out / (filters[0] / o.groups) * depth) * pixels;
    const double* image = &xs[in];
    double* dimage = &dxs[in];
    const double* filter = &weights[out * depth * taps];
    double* dfilter = &dweights[out * depth * taps];
    for (const std::vector<Tap>& window : windows) {
      const double slope = dys[at];
      double sum = biases[out];
      for (const Tap& t : window) {
        for (int64_t c = 0; c < depth; ++c) {
          sum += image[c * pixels + t.pixel] * filter[c * taps + t.tap];
          dimage[c * pixels + t.pixel] += slope * filter[c * taps + t.tap];
          dfilter[c * taps + t.tap] += slope * image[c * pixels + t.pixel];
        }
      }
      ys[at++] = sum;
    }
  }
  EXPECT_TRUE(is_close(y, shaped_like(y, ys), 0));
  EXPECT_TRUE(is_close(grads[0], shaped_like(x, dxs), 0));
  EXPECT_TRUE(is_close(grads[1], shaped_like(weight, dweights), 0));
}

void expect_plain_pooling(const Tensor& x, Size2d kernel, Size2d stride, Size2d padding,
                          bool count_padding) {
  SCOPED_TRACE(testing::Message() << x.shape() << " in " << x.dtype());
  const Tensor largest = tg::max_pool2d(x, kernel, {stride, padding});
  const Tensor mean = tg::avg_pool2d(x, kernel, {stride, padding, count_padding});
  const Tensor dy = small_integers(mean.shape(), x.dtype());

  const auto windows = taps_of(x.shape(), kernel, {stride, padding});
  ASSERT_EQ(std::ssize(windows), mean.size(2) * mean.size(3));
  const Numbers xs = x.to_vector<double>();
  const Numbers dys = dy.to_vector<double>();
  Numbers maxima(dys.size());
  Numbers means(dys.size());
  Numbers by_largest(xs.size());
  Numbers by_mean(xs.size());
  for (int64_t plane = 0, at = 0; plane < x.numel(); plane += x.size(2) * x.size(3)) {
    for (const std::vector<Tap>& window : windows) {
      const auto count =
          static_cast<double>(count_padding ? kernel.height * kernel.width : std::ssize(window));
      int64_t best = plane + window[0].pixel;
      for (const Tap& t : window) {
        if (xs[plane + t.pixel] > xs[best]) best = plane + t.pixel;
        means[at] += xs[plane + t.pixel] / count;
        by_mean[plane + t.pixel] += dys[at] / count;
      }
      maxima[at] = xs[best];
      by_largest[best] += dys[at++];
    }
  }
  const auto grad_of = [&](const Tensor& y) {
    return tg::grad({y}, {x}, {.grad_outputs = {dy}})[0];
  };
  const double rounding = tg::element_size(x.dtype()) == 2 ? 0x1p-7 : 1e-6;
  EXPECT_TRUE(is_close(largest, shaped_like(largest, maxima), 0));
  EXPECT_TRUE(is_close(grad_of(largest), shaped_like(x, by_largest), 0));
  EXPECT_TRUE(is_close(mean, shaped_like(mean, means), rounding));
  EXPECT_TRUE(is_close(grad_of(mean), shaped_like(x, by_mean), rounding));
}

Size2d random_size(Random& random, int64_t least, int64_t most) {
  return {random.between(least, most), random.between(least, most)};
}

TEST(WindowAccuracy, ConvolutionsOfAnyStridePaddingDilationAndGroups) {
  tg::manual_seed(1);
  Random random(1);
  for (int i = 0; i < 80; ++i) {
    const Size2d kernel = random_size(random, 1, 4);
    const tg::Conv2dOptions o{random_size(random, 1, i % 3 + 2), random_size(random, 0, 3),
                              random_size(random, 1, i % 5 < 2 ? 3 : 1), random.between(1, 3)};
    const int64_t depth = random.between(1, 3);
    expect_plain_convolution({random.between(1, 2), o.groups * depth,
                              (kernel.height - 1) * o.dilation.height + random.between(1, 5),
                              (kernel.width - 1) * o.dilation.width + random.between(1, 37)},
                             {o.groups * random.between(1, 11), depth, kernel.height, kernel.width},
                             o, kWindowDTypes[i % 4]);
  }
}

TEST(WindowAccuracy, ConvolutionsInSeveralTilesAndBlocksOfChannels) {
  tg::manual_seed(2);
  const ThreadCount threads(3);
  expect_plain_convolution({2, 37, 4, 5}, {133, 37, 3, 3}, {.padding = 1}, DType::Float32);
  expect_plain_convolution({2, 131, 5, 6}, {41, 131, 3, 3}, {2, 1}, DType::BFloat16);
  expect_plain_convolution({3, 170, 3, 7}, {35, 170, 1, 1}, {}, DType::Float64);
  expect_plain_convolution({2, 5, 41, 31}, {11, 5, 1, 1}, {}, DType::Float32);
  expect_plain_convolution({1, 2, 7, 1500}, {9, 2, 3, 2}, {{1, 2}, 1}, DType::Float32);
  expect_plain_convolution({5, 3, 47, 49}, {3, 1, 3, 3}, {1, 1, 1, 3}, DType::Float16);
}

TEST(WindowAccuracy, TransposesFromManyChannelsToFewOrFromFewPixels) {
  tg::manual_seed(6);
  expect_plain_convolution({2, 2, 9, 31}, {128, 1, 3, 7}, {{2, 5}, {1, 3}, {1, 2}, 2},
                           DType::Float32);
  expect_plain_convolution({3, 5, 4, 5}, {65, 5, 4, 4}, {}, DType::BFloat16);
  expect_plain_convolution({2, 3, 5, 5}, {64, 3, 7, 7}, {1, 1}, DType::Float64);
}

TEST(WindowAccuracy, DepthwiseConvolutions) {
  tg::manual_seed(5);
  Random random(5);
  for (int i = 0; i < 16; ++i) {
    const Size2d kernel{random.between(3, 5), random.between(1, 3)};
    const Shape images{random.between(1, 3), 2, kernel.height + random.between(0, 9),
                       random.between(5, 45)};
    expect_plain_convolution(images, {2 * random.between(1, 2), 1, kernel.height, kernel.width},
                             {1, random_size(random, 0, 2), {1, random.between(1, 2)}, 2},
                             kWindowDTypes[i % 4]);
  }
}

TEST(WindowAccuracy, PoolingOfAnyStridePaddingAndLayout) {
  tg::manual_seed(3);
  Random random(3);
  for (int i = 0; i < 48; ++i) {
    const Size2d kernel = random_size(random, 1, 4);
    const Size2d padding{random.between(0, kernel.height / 2), random.between(0, kernel.width / 2)};
    const Shape shape{random.between(1, 2), i < 7 ? 83 : random.between(1, 11),
                      kernel.height + random.between(0, i % 7 == 0 ? 30 : 5),
                      kernel.width + random.between(0, 12)};
    const Tensor x = small_integers(shape, kWindowDTypes[i % 4]).requires_grad_();
    expect_plain_pooling(i % 3 == 0 ? with_channels_last(x) : x, kernel, random_size(random, 1, 4),
                         padding, random.chance(0.5));
  }
}

TEST(WindowAccuracy, SignalsArePooledLikeImagesOfOneRow) {
  tg::manual_seed(7);
  Random random(7);
  for (int i = 0; i < 96; ++i) {
    const int64_t kernel = random.between(1, i % 3 == 0 ? 70 : 5);
    const int64_t stride = random.between(1, i % 5 == 0 ? 20 : 4);
    const int64_t padding = random.between(0, kernel / 2);
    const int64_t dilation = random.between(1, 2);
    const bool rounds_up = random.chance(0.5);
    const Shape shape{random.between(1, 5),
                      2 * kernel + random.between(0, i % 11 == 0 ? 9000 : 400)};
    const Tensor x = small_integers(shape, kWindowDTypes[i % 4]);
    if (i % 7 < 2) x.at({0, random.between(0, shape[1] - 1)}) = NAN;
    x.requires_grad_();
    const auto expect_alike = [&](const Tensor& y, const Tensor& of_image, double rounding) {
      const Tensor expected = tg::squeeze(of_image, 1);
      const tg::GradOptions seeded{.grad_outputs = {small_integers(y.shape(), y.dtype())}};
      EXPECT_TRUE(is_close(y, expected, rounding)) << i;
      EXPECT_TRUE(
          is_close(tg::grad({y}, {x}, seeded)[0], tg::grad({expected}, {x}, seeded)[0], rounding))
          << i;
    };
    const tg::MaxPool1dOptions along{stride, padding, dilation, rounds_up};
    const Tensor largest =
        tg::max_pool2d(tg::unsqueeze(x, 1), {1, kernel},
                       {Size2d(1, stride), {0, padding}, {1, dilation}, rounds_up});
    EXPECT_TRUE(is_close(tg::max_pool1d(x.detach(), kernel, along), tg::squeeze(largest, 1), 0))
        << i;
    expect_alike(tg::max_pool1d(x, kernel, along), largest, 0);
    expect_alike(tg::avg_pool1d(x, kernel, {stride, padding, dilation == 1, rounds_up}),
                 tg::avg_pool2d(tg::unsqueeze(x, 1), {1, kernel},
                                {Size2d(1, stride), {0, padding}, dilation == 1, rounds_up}),
                 tg::element_size(x.dtype()) == 2 ? 0x1p-7 : 1e-6);
  }
}

TEST(WindowAccuracy, PoolingOfWholePlanes) {
  tg::manual_seed(4);
  expect_plain_pooling(small_integers({2, 9, 5, 7}, DType::Float32).requires_grad_(), {5, 7}, 1, 0,
                       true);
}

TEST(WindowAccuracy, AMeanSurvivesASumThatOverflows) {
  const Tensor x = tg::tensor({DBL_MAX, DBL_MAX, DBL_TRUE_MIN, DBL_TRUE_MIN}, DType::Float64);
  EXPECT_TRUE(
      has_values(tg::avg_pool2d(tg::reshape(x, {1, 1, 4}), {1, 2}), {DBL_MAX, DBL_TRUE_MIN}));
  EXPECT_TRUE(has_values(tg::avg_pool1d(tg::reshape(x, {1, 4}), 2), {DBL_MAX, DBL_TRUE_MIN}));
}

TEST(WindowAccuracy, WideBFloat16ConvolutionsRoundTheFloat64ResultOnce) {
  tg::manual_seed(5);
  const auto draw = [](int64_t least, int64_t most) {
    return tg::randint(least, most + 1, {}).item<int64_t>();
  };
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t groups = draw(1, 2), in = draw(64, 70), out = draw(64, 70);
    const Size2d stride(draw(1, 2), draw(1, 3)), padding(draw(0, 2), draw(0, 2));
    const Size2d dilation(draw(1, 2), draw(1, 2));
    const bool transposed = trial % 3 == 1, same = trial % 3 == 2;
    const std::vector<Tensor> operands = {
        small_integers({draw(2, 4), groups * in, draw(15, 22), draw(15, 22)}, DType::Float64),
        small_integers({groups * (transposed ? in : out), transposed ? out : in, draw(1, 4), 3},
                       DType::Float64),
        small_integers({groups * out}, DType::Float64)};
    const auto result_and_gradients = [&](DType dtype) {
      std::vector<Tensor> x;
      x.reserve(operands.size());
      for (const Tensor& operand : operands)
        x.push_back(operand.detach().to(dtype).requires_grad_());
      const Tensor y = transposed ? tg::conv_transpose2d(x[0], x[1], x[2],
                                                         {stride, padding, 0, groups, dilation})
                       : same     ? tg::conv2d(x[0], x[1], x[2], {1, 0, dilation, groups, true})
                              : tg::conv2d(x[0], x[1], x[2], {stride, padding, dilation, groups});
      const Tensor weights = tg::remainder(tg::arange(y.numel()), 7) - 3;
      y.backward(tg::reshape(weights, y.shape()).to(dtype));
      return std::vector{y.detach(), x[0].grad(), x[1].grad(), x[2].grad()};
    };
    const std::vector<Tensor> exact = result_and_gradients(DType::Float64);
    const std::vector<Tensor> found = result_and_gradients(DType::BFloat16);
    for (size_t i = 0; i < exact.size(); ++i) {
      EXPECT_TRUE(tg::array_equal(found[i], exact[i].to(DType::BFloat16))) << i;
    }
  }
}

}  // namespace
}  // namespace test
