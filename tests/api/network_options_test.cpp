#include <cmath>

#include "tests/api/released.h"

namespace test {
namespace {

TEST(Api, ReductionsTakeKeepdimByName) {
  const Tensor x = tg::tensor({{1.0, 3.0}, {4.0, 0.0}});
  const tg::ReduceOptions kept{.keepdim = true};
  const Tensors by_name = {tg::sum(x, 1, {.keepdim = true}),
                           tg::mean(x, 1, kept),
                           tg::prod(x, 1, kept),
                           tg::max(x, 1, kept),
                           tg::min(x, 1, kept),
                           tg::argmax(x, 1, kept),
                           tg::argmin(x, 1, kept),
                           tg::logsumexp(x, 1, kept),
                           tg::all(x, 1, kept),
                           tg::any(x, 1, kept)};
  const Tensors by_flag = {tg::sum(x, 1, true),    tg::mean(x, 1, true),
                           tg::prod(x, 1, true),   tg::max(x, 1, true),
                           tg::min(x, 1, true),    tg::argmax(x, 1, true),
                           tg::argmin(x, 1, true), tg::logsumexp(x, 1, true),
                           tg::all(x, 1, true),    tg::any(x, 1, true)};
  for (size_t i = 0; i < by_name.size(); ++i)
    EXPECT_TRUE(is_identical(by_name[i], by_flag[i])) << i;
  expect_all_shaped({2}, {tg::sum(x, 1, {}), tg::sum(x, 1, 0), tg::sum(x, 1, {.keepdim = false})});
  expect_all_shaped({2, 1}, {tg::sum(x, 1, 1)});
  EXPECT_TRUE(has_values(tg::var(x, 1, {1}), {2, 8}));
}

TEST(Api, ClipTakesOneBound) {
  const Tensor x = tg::tensor({-HUGE_VAL, 0.0, HUGE_VAL});
  EXPECT_TRUE(has_values(tg::clip(x, 1, std::nullopt), {1, 1, HUGE_VAL}));
  EXPECT_TRUE(has_values(tg::clip_(x, std::nullopt, -1), {-HUGE_VAL, -1, -1}));
  const Tensor ends = tg::tensor({INT64_MIN, INT64_MAX});
  EXPECT_TRUE(is_identical(tg::clip(ends, std::nullopt, 0), tg::tensor({INT64_MIN, int64_t{0}})));
  EXPECT_TRUE(is_identical(tg::clip_(ends, 0, std::nullopt), tg::tensor({int64_t{0}, INT64_MAX})));
}

TEST(Api, NormsAndAttentionOptions) {
  const Tensor x = tg::randn({2, 4, 3});
  const tg::AttentionOptions attention{.is_causal = true,
                                       .mask = {},
                                       .scale = 1,
                                       .dropout_p = 0.1,
                                       .enable_gqa = true,
                                       .causal_align = tg::CausalAlign::End};
  tg::nn::GroupNorm groups(2, 4,
                           tg::nn::GroupNormOptions{.eps = 0.1, .affine = true, .bias = false});
  tg::nn::RMSNorm rms(3, tg::nn::RMSNormOptions{.eps = 0.1, .elementwise_affine = true});
  EXPECT_FALSE(groups.bias.defined());
  EXPECT_TRUE(is_identical(
      groups(x), tg::group_norm(x, 2, groups.weight, {}, tg::GroupNormOptions{.eps = 0.1})));
  EXPECT_TRUE(
      is_identical(rms(x), tg::rms_norm(x, {3}, rms.weight, tg::RMSNormOptions{.eps = 0.1})));
  expect_all_shaped(
      x.shape(), {tg::scaled_dot_product_attention(x, x, x, attention), tg::nn::RMSNorm({4, 3})(x),
                  tg::normalize(x, tg::NormalizeOptions{.p = 1, .axis = {0, 2}, .eps = 0.1})});
  expect_all_shaped(
      {2, 4}, {tg::cosine_similarity(x, x, tg::CosineSimilarityOptions{.axis = -1, .eps = 0.1})});
  expect_all_shaped({}, {tg::nn::kl_div(x, x, {tg::Reduction::BatchMean, true})});
}

}  // namespace
}  // namespace test
