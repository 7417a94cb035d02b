#include "tests/api/released.h"

namespace test {
namespace {

class ReleasedOps : public testing::Test {
 protected:
  const Tensor x = tg::tensor({{0.5, 0.25}, {0.25, 0.75}});
  const Tensor g = tg::ones({2, 2});
  const Tensor index = tg::tensor({1, 0});
  const Tensor rows = tg::tensor({{1}, {0}});
  const Tensor places = tg::tensor({{1, 0}, {0, 1}});
  const Tensor mask = tg::tensor({{true, false}, {false, true}});
};

TEST_F(ReleasedOps, Reads) {
  const tg::TakeAlongAxisOptions along{.broadcast = false};
  const tg::EmbeddingOptions padded{.padding_idx = 0};
  expect_all_shaped(
      {2, 2},
      {tg::index_select(x, index, 1), tg::gather(x, index, 1), tg::gather_nd(x, rows),
       tg::take_along_axis(x, places, 1, along), tg::index_sample(x, places), tg::nonzero(mask),
       tg::take(x, places, tg::TakeOptions{.mode = tg::TakeMode::Raise}),
       tg::take(x, places, {tg::TakeMode::Wrap}), tg::embedding(index, x, padded),
       tg::index_select_grad(x, index, g, 1), tg::gather_grad(x, index, g, 1),
       tg::gather_nd_grad(x, rows, g), tg::take_along_axis_grad(x, places, g, 1, along),
       tg::take_grad(x, places, g, {tg::TakeMode::Clip}), tg::index_sample_grad(x, places, g),
       tg::masked_select_grad(x, mask, tg::masked_select(g, mask)),
       tg::embedding_grad(index, x, g, padded)});
}

TEST_F(ReleasedOps, Writes) {
  const tg::ScatterOptions summed{.overwrite = false};
  const tg::IndexPutOptions added{.accumulate = true};
  const Tensor y = x.clone();
  expect_all_shaped({2, 2},
                    {tg::scatter(x, index, g, summed), tg::scatter_(y, index, g, summed),
                     tg::scatter_nd_add(x, rows, g), tg::scatter_nd_add_(y, rows, g),
                     tg::scatter_nd(rows, g, {2, 2}), tg::scatter_nd_grad(rows, g, g, {2, 2}),
                     tg::index_add(x, index, 1, g), tg::index_add_(y, index, 1, g),
                     tg::index_copy(x, index, 1, g), tg::index_copy_(y, index, 1, g),
                     tg::index_fill(x, index, 1, 5), tg::index_fill_(y, index, 1, 5),
                     tg::index_put(x, {index}, g, added), tg::index_put_(y, {mask}, 5, added),
                     tg::masked_fill(x, mask, 5), tg::masked_fill_(y, mask, 5),
                     tg::masked_scatter(x, mask, g), tg::masked_scatter_(y, mask, g)});
  EXPECT_TRUE(has_values(tg::index_fill_grad(x, index, tg::ones({}), g, 1).values_grad, {4}));
  using enum tg::Reduce;
  for (const tg::Reduce reduce : {Assign, Add, Mul, Mean, Amin, Amax}) {
    const tg::PutAlongAxisOptions how{.reduce = reduce, .include_self = false, .broadcast = false};
    expect_all_shaped({2, 2}, {tg::put_along_axis(x, places, g, 1, how),
                               tg::put_along_axis_(y, places, 5, 1, how, tg::CallSite::here())});
  }
  for (const tg::WriteGrads& grads :
       {tg::scatter_grad(x, index, g, g, summed), tg::scatter_nd_add_grad(x, rows, g, g),
        tg::index_add_grad(x, index, g, g, 1), tg::index_copy_grad(x, index, g, g, 1),
        tg::index_put_grad(x, {index}, g, g, added), tg::masked_fill_grad(x, mask, g, g),
        tg::masked_scatter_grad(x, mask, g, g),
        tg::put_along_axis_grad(x, places, g, g, 1, {Mul})}) {
    expect_all_shaped({2, 2}, {grads.x_grad, grads.values_grad});
  }
}

TEST_F(ReleasedOps, ViewsAndArrays) {
  const Tensor row = x[0];
  expect_all_shaped({2, 2}, {tg::reshape(tg::flatten(x, 0, -1), {2, -1}),
                             tg::squeeze(tg::unsqueeze(x, 0), 0),
                             tg::transpose(x),
                             tg::transpose(x, {1, 0}),
                             tg::swapaxes(x, 0, 1),
                             tg::flip(x, {0, 1}),
                             tg::broadcast_to(tg::diagonal(x, 0, 0, 1), {2, 2}),
                             tg::concat(tg::split(x, 2, 1), 1),
                             tg::concat(tg::split(x, {1})),
                             tg::stack(tg::unbind(x, 1), 1),
                             tg::tile(row, {2, 1}),
                             tg::roll(x, 1),
                             tg::roll(x, 1, 0),
                             tg::roll(x, {1, 1}, {0, 1}),
                             tg::tril(x, 1),
                             tg::triu(x),
                             tg::cumsum(x, 1),
                             tg::one_hot(index, 2, DType::Int32),
                             tg::sort(x, 0, {.descending = true}),
                             tg::argsort(x, 0, tg::SortOptions{})});
  using enum tg::PadMode;
  for (const tg::PadMode mode : {Constant, Reflect, Edge, Wrap}) {
    const tg::PadWidth width{.before = 1, .after = 1};
    EXPECT_EQ(tg::pad(row, {width}, tg::PadOptions{.mode = mode, .value = 0}).numel(), 4);
  }
  EXPECT_TRUE(has_values(tg::bincount(index, tg::BincountOptions{.weights = row, .minlength = 3}),
                         {0.25, 0.5, 0}));
  const tg::TopkResult least = tg::topk(row, 1, -1, tg::TopkOptions{.largest = false});
  EXPECT_TRUE(has_values(least.values + least.indices, {1.25}));
}

TEST_F(ReleasedOps, ElementWise) {
  expect_all_shaped(
      {2, 2},
      {tg::negative(x),    tg::abs(x),      tg::sign(x),       tg::square(x), tg::reciprocal(x),
       tg::sqrt(x),        tg::rsqrt(x),    tg::exp(x),        tg::expm1(x),  tg::log(x),
       tg::log1p(x),       tg::log2(x),     tg::sin(x),        tg::cos(x),    tg::tan(x),
       tg::sinh(x),        tg::cosh(x),     tg::tanh(x),       tg::asin(x),   tg::acos(x),
       tg::atan(x),        tg::erf(x),      tg::relu(x),       tg::silu(x),   tg::sigmoid(x),
       tg::log_sigmoid(x), tg::softplus(x), tg::floor(x),      tg::ceil(x),   tg::round(x),
       tg::trunc(x),       tg::conj(x),     tg::real(x),       tg::imag(x),   tg::isnan(x),
       tg::isinf(x),       tg::isfinite(x), tg::logical_not(x)});
  const Tensor y = x.clone();
  expect_all_shaped({2, 2}, {tg::add(x, 1),
                             tg::subtract(1, x),
                             tg::multiply(x, x),
                             tg::divide(x, 2),
                             tg::floor_divide(x, 2),
                             tg::remainder(x, 2),
                             tg::pow(2, x),
                             tg::maximum(x, 0),
                             tg::minimum(x, 0),
                             tg::atan2(x, 1),
                             tg::leaky_relu(x, 0.1),
                             tg::elu(x, 2),
                             tg::gelu(x, tg::GeluOptions{.approximate = true}),
                             tg::equal(x, 1),
                             tg::not_equal(x, 1),
                             tg::less(x, 1),
                             tg::less_equal(x, 1),
                             tg::greater(x, 1),
                             tg::greater_equal(x, 1),
                             tg::logical_and(x, 1),
                             tg::logical_or(x, 1),
                             tg::logical_xor(x, 1),
                             tg::bitwise_and(places, 1),
                             tg::bitwise_or(places, 1),
                             tg::bitwise_xor(places, 1),
                             tg::bitwise_not(places),
                             tg::where(mask, x, 0),
                             tg::clip(x, 0, g),
                             tg::add_(y, 1),
                             tg::subtract_(y, x),
                             tg::multiply_(y, 2),
                             tg::divide_(y, 2),
                             tg::clip_(y, 0, 1),
                             tg::relu_(y),
                             tg::fill_(y, 1),
                             tg::copy_(y, x),
                             -(1 + x - x * 2 / x % 3),
                             ~((x == 1) & (x != 1)) | ((x < 1) ^ (1 <= x)),
                             (x > 1) & (1 >= x)});
  EXPECT_TRUE(tg::allclose(x, y, tg::AllcloseOptions{.rtol = 0, .atol = 0, .equal_nan = true}));
}

TEST_F(ReleasedOps, Reductions) {
  const tg::VarianceOptions spread{.ddof = 1, .keepdim = true};
  expect_all_shaped({2, 1}, {tg::sum(x, 1, true), tg::mean(x, {1}, true), tg::prod(x, 1, true),
                             tg::max(x, 1, true), tg::min(x, 1, true), tg::argmax(x, 1, true),
                             tg::argmin(x, 1, true), tg::logsumexp(x, 1, true), tg::all(x, 1, true),
                             tg::any(x, 1, true), tg::var(x, 1, spread), tg::stddev(x, 1, spread),
                             tg::norm(x, 1, tg::NormOptions{.ord = 1, .keepdim = true})});
  const tg::CrossEntropyOptions options{
      .reduction = tg::Reduction::Sum, .ignore_index = 0, .label_smoothing = 0.1, .weight = x[0]};
  const tg::SignAndLogDet determinant = tg::slogdet(x);
  expect_all_shaped({}, {tg::sum(x), tg::cross_entropy(x, index, options), determinant.sign,
                         determinant.logabsdet});
}

TEST_F(ReleasedOps, ProductsAndLayers) {
  const Tensor row = x[0];
  const tg::BatchNormOptions batch{.training = true, .momentum = 0.1, .eps = 1e-5};
  const tg::AttentionOptions attention{.is_causal = true, .mask = mask, .scale = 1.0};
  expect_all_shaped({2, 2},
                    {tg::matmul(x, x), tg::linear(x, x, row), tg::outer(row, row), tg::solve(x, g),
                     tg::inv(x), tg::cholesky(x), tg::softmax(x, 1), tg::log_softmax(x, 1),
                     tg::layer_norm(x, {2}, row, row, tg::LayerNormOptions{.eps = 1e-5}),
                     tg::batch_norm(x, tg::zeros({2}), tg::ones({2}), row, row, batch),
                     tg::scaled_dot_product_attention(x, x, x, attention)});
  const Tensor image = tg::ones({1, 1, 2, 2});
  const tg::Size2d window(2, 2);
  EXPECT_EQ(window.height * window.width, 4);
  const tg::Conv2dOptions sliding{.stride = 1, .padding = {0, 0}, .dilation = 1, .groups = 1};
  const tg::AvgPool2dOptions averaged{.stride = 1, .padding = 0, .count_include_pad = false};
  expect_all_shaped({1, 1, 1, 1},
                    {tg::conv2d(image, image, tg::ones({1}), sliding),
                     tg::max_pool2d(image, window, tg::MaxPool2dOptions{.stride = 1, .padding = 0}),
                     tg::avg_pool2d(image, 2, averaged)});
}

TEST_F(ReleasedOps, Fusion) {
  const tg::ElementwiseFunction product = [](const std::vector<Tensor>& in) {
    return in[0] * in[1];
  };
  const tg::FusedFunction fused = tg::fuse(product);
  expect_all_shaped({2, 2}, {fused({x, g}), fused(std::vector{x, g}),
                             tg::fuse([](const auto& in) { return -in[0]; })({x})});
}

}  // namespace
}  // namespace test
