#include "tests/api/released.h"

namespace test {
namespace {

namespace nn = tg::nn;

class ReleasedWindows : public testing::Test {
 protected:
  const Tensor signal = tg::ones({1, 1, 4});
  const Tensor image = tg::ones({1, 1, 4, 4});
};

TEST_F(ReleasedWindows, Convolutions) {
  const tg::Conv1dOptions along{
      .stride = 1, .padding = 0, .dilation = 1, .groups = 1, .same_padding = true};
  const tg::ConvTranspose1dOptions back{
      .stride = 1, .padding = 2, .output_padding = 1, .groups = 1, .dilation = 2};
  const nn::Conv1dOptions layer{
      .stride = 1, .padding = 0, .dilation = 1, .groups = 1, .bias = true, .same_padding = true};
  const nn::ConvTranspose1dOptions up{
      .stride = 1, .padding = 1, .output_padding = 0, .groups = 1, .bias = true, .dilation = 1};
  nn::Conv1d conv(1, 1, 2, layer);
  nn::ConvTranspose1d transposed(1, 1, 3, up);
  expect_all_shaped({1, 1, 4}, {tg::conv1d(signal, conv.weight, conv.bias, along), conv(signal),
                                transposed(signal)});
  EXPECT_EQ(tg::conv_transpose1d(signal, transposed.weight, transposed.bias, back).size(2), 5);
}

TEST_F(ReleasedWindows, ConvolutionsOfImages) {
  const tg::ConvTranspose2dOptions back{
      .stride = 1, .padding = {1, 1}, .output_padding = 0, .groups = 1, .dilation = 1};
  const nn::ConvTranspose2dOptions up{
      .stride = 1, .padding = 1, .output_padding = 0, .groups = 1, .bias = true, .dilation = 1};
  nn::ConvTranspose2d transposed(1, 1, {3, 3}, up);
  expect_all_shaped(
      {1, 1, 4, 4},
      {tg::conv2d(image, image, {}, {.groups = 1, .same_padding = true}),
       nn::Conv2d(1, 1, 2, {.bias = false, .same_padding = true})(image),
       tg::conv_transpose2d(image, transposed.weight, transposed.bias, back), transposed(image)});
}

TEST_F(ReleasedWindows, Pools) {
  const tg::MaxPool1dOptions largest{.stride = 3, .padding = 0, .dilation = 1, .ceil_mode = true};
  const tg::AvgPool1dOptions mean{
      .stride = 3, .padding = 0, .count_include_pad = true, .ceil_mode = true};
  expect_all_shaped({1, 1, 2},
                    {tg::max_pool1d(signal, 2, largest), nn::MaxPool1d(2, largest)(signal),
                     tg::avg_pool1d(signal, 2, mean), nn::AvgPool1d(2, mean)(signal)});
  expect_all_shaped({1, 1, 2, 2},
                    {tg::max_pool2d(image, 2, {.padding = 0, .dilation = 2, .ceil_mode = true}),
                     tg::avg_pool2d(image, 3, {.count_include_pad = true, .ceil_mode = true}),
                     tg::adaptive_avg_pool2d(image, 2), nn::AdaptiveAvgPool2d(2)(image),
                     nn::AdaptiveAvgPool2d({2, 2})(image)});
}

TEST_F(ReleasedWindows, Interpolation) {
  const tg::InterpolateOptions smooth{.size = {},
                                      .scale_factor = {2.0, 2},
                                      .mode = tg::InterpolateMode::Bilinear,
                                      .align_corners = true};
  const size_t height = 8;
  const int width = 8;
  const tg::PerAxis<int64_t> sizes = tg::Shape{8, 8};
  expect_all_shaped(
      {1, 1, 8, 8},
      {tg::interpolate(image, smooth), tg::interpolate(image, {.size = {height, width}}),
       tg::interpolate(image, {.size = 8}), tg::interpolate(image, {.size = sizes.values}),
       tg::interpolate(image, {.scale_factor = 2}),
       nn::Upsample({.scale_factor = 2.0, .mode = tg::InterpolateMode::Nearest})(image)});
  EXPECT_EQ(tg::interpolate(signal, {.size = {3}, .mode = tg::InterpolateMode::Linear}).size(2), 3);
}

}  // namespace
}  // namespace test
