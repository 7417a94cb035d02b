// Each layer against plain loops over its own parameters, and against finite differences.

#include <tapegrad/tapegrad.h>

#include <cmath>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;

class Layers : public LeakChecked {
  void SetUp() override { tg::manual_seed(1); }
};

Tensor tabulated(const Shape& shape, const std::function<double(const Position&)>& element) {
  Array out(shape, DType::Float32);
  for (const Position& p : positions(shape)) out.at(p) = element(p);
  return out.to_tensor();
}

void expect_layer(nn::Layer& layer, const Tensor& x, const Tensor& expected) {
  const tg::GradcheckReport report = tg::gradcheck(layer, x);
  EXPECT_TRUE(report) << report;
  EXPECT_TRUE(is_close(layer(x), expected, 1e-5));
}

void randomize(const nn::Module& module) {
  for (const Tensor& parameter : module.parameters()) nn::init::normal_(parameter);
}

TEST_F(Layers, Linear) {
  for (const bool has_bias : {true, false}) {
    nn::Linear layer(4, 3, {.bias = has_bias});
    const Array x(tg::randn({2, 5, 4}));
    const Array weight(layer.weight);
    const auto element = [&](const Position& p) {
      double sum = has_bias ? Array(layer.bias).real({p[2]}) : 0;
      for (int k = 0; k < 4; ++k) sum += x.real({p[0], p[1], k}) * weight.real({p[2], k});
      return sum;
    };
    expect_layer(layer, x.to_tensor(), tabulated({2, 5, 3}, element));
  }
}

TEST_F(Layers, Embedding) {
  nn::Embedding layer(5, 3, {.padding_idx = -1});
  const Array ids(tg::tensor({{1, 4}, {1, 0}}));
  const Array weight(layer.weight);
  const auto element = [&](const Position& p) {
    const int64_t id = ids.integer({p[0], p[1]});
    return id == 4 ? 0 : weight.real({id, p[2]});
  };
  expect_layer(layer, ids.to_tensor(), tabulated({2, 2, 3}, element));
  tg::sum(layer(ids.to_tensor())).backward();
  EXPECT_TRUE(has_values(layer.weight.grad()[{tg::Slice(), 0}], {1, 2, 0, 0, 0}));
  EXPECT_TRUE(has_values(layer.weight[4], {0, 0, 0}));
}

TEST_F(Layers, EmbeddingBag) {
  nn::EmbeddingBag layer(5, 3, {.padding_idx = -1});
  const Array weight(layer.weight);
  const auto element = [&](const Position& p) {
    return p[0] == 0 ? weight.real({1, p[1]})
                     : (weight.real({1, p[1]}) + weight.real({0, p[1]})) / 2;
  };
  const Tensor ids = tg::tensor({{1, 4}, {1, 0}});
  expect_layer(layer, ids, tabulated({2, 3}, element));
  EXPECT_TRUE(is_identical(layer(tg::flatten(ids), tg::tensor({0, 2})), layer(ids)));
  EXPECT_TRUE(has_values(layer.weight[4], {0, 0, 0}));

  nn::EmbeddingBag summing(5, 1, {tg::Reduce::Add});
  tg::sum(summing(ids, {}, tg::tensor({{1.0, 2.0}, {3.0, 5.0}}))).backward();
  EXPECT_TRUE(has_values(summing.weight.grad(), {5, 4, 0, 0, 2}));
  EXPECT_TRUE(throws<tg::ValueError>([] { nn::EmbeddingBag(3, 2, {tg::Reduce::Mul}); },
                                     {"EmbeddingBag: reduce is Mul"}));
}

TEST_F(Layers, Conv2d) {
  nn::Conv2d layer(4, 6, {3, 2},
                   {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2});
  const Array x(tg::randn({2, 4, 5, 4}));
  const Array weight(layer.weight);
  const Array bias(layer.bias);
  ASSERT_EQ(weight.shape, (Shape{6, 2, 3, 2}));
  const auto element = [&](const Position& p) {
    double sum = bias.real({p[1]});
    for (const Position& k : positions({2, 3, 2})) {
      const int64_t row = 2 * p[2] - 1 + k[1];
      if (row < 0 || row >= 5) continue;
      sum += weight.real({p[1], k[0], k[1], k[2]}) *
             x.real({p[0], p[1] / 3 * 2 + k[0], row, p[3] + 2 * k[2]});
    }
    return sum;
  };
  expect_layer(layer, x.to_tensor(), tabulated({2, 6, 3, 2}, element));
}

TEST_F(Layers, OtherConvolutionsPassOnTheirOptions) {
  const Tensor signal = tg::randn({2, 4, 7});
  nn::Conv1d conv(4, 6, 3, {.stride = 3, .padding = 1, .dilation = 4, .groups = 2});
  EXPECT_EQ(conv.weight.shape(), (Shape{6, 2, 3}));
  expect_layer(conv, signal, tg::conv1d(signal, conv.weight, conv.bias, {3, 1, 4, 2}));
  nn::ConvTranspose1d up(
      4, 6, 3, {.stride = 4, .padding = 1, .output_padding = 3, .groups = 2, .dilation = 5});
  EXPECT_EQ(up.weight.shape(), (Shape{4, 3, 3}));
  expect_layer(up, signal, tg::conv_transpose1d(signal, up.weight, up.bias, {4, 1, 3, 2, 5}));
  const Tensor image = tg::randn({4, 2, 3});
  nn::ConvTranspose2d wide(
      4, 2, {3, 2},
      {.stride = 3, .padding = {1, 0}, .output_padding = {0, 2}, .bias = false, .dilation = 2});
  EXPECT_FALSE(wide.bias.defined());
  expect_layer(wide, image,
               tg::conv_transpose2d(image, wide.weight, {}, {3, {1, 0}, {0, 2}, 1, 2}));

  EXPECT_TRUE(
      throws<tg::ValueError>([] { nn::Conv1d(1, 1, 3, {.stride = 2, .same_padding = true}); },
                             {"Conv1d: ", "stride [2]"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { nn::ConvTranspose2d(1, 1, 3, {.output_padding = 1}); },
                                     {"ConvTranspose2d: output_padding"}));
}

TEST_F(Layers, PoolingAndFlatten) {
  const Array x(tg::randn({1, 2, 5, 4}));
  const auto window = [&](const Position& p) {
    std::vector<double> inside;
    for (const Position& k : positions({3, 3})) {
      const int64_t row = 2 * p[2] - 1 + k[0];
      const int64_t column = 2 * p[3] - 1 + k[1];
      if (row < 0 || row >= 5 || column < 0 || column >= 4) continue;
      inside.push_back(x.real({0, p[1], row, column}));
    }
    return inside;
  };
  const auto largest = [&](const Position& p) {
    double most = -HUGE_VAL;
    for (const double value : window(p)) most = std::max(most, value);
    return most;
  };
  const auto average = [&](const Position& p) {
    double sum = 0;
    for (const double value : window(p)) sum += value;
    return sum / 9;
  };
  nn::MaxPool2d max_pool(3, {.stride = 2, .padding = 1});
  nn::AvgPool2d avg_pool(3, {.stride = 2, .padding = 1});
  nn::Flatten flatten;
  expect_layer(max_pool, x.to_tensor(), tabulated({1, 2, 3, 2}, largest));
  expect_layer(avg_pool, x.to_tensor(), tabulated({1, 2, 3, 2}, average));
  expect_layer(flatten, x.to_tensor(),
               tabulated({1, 40}, [&](const Position& p) { return x.values[p[1]].real(); }));
  EXPECT_EQ(nn::Flatten(0, 2)(x.to_tensor()).shape(), (Shape{10, 4}));
}

TEST_F(Layers, Activations) {
  const Array x(tg::linspace(-6, 6, 14));
  const auto expect = [&](auto layer, double (*f)(double)) {
    SCOPED_TRACE(typeid(layer).name());
    expect_layer(layer, x.to_tensor(), tabulated({14}, [&](auto& p) { return f(x.real(p)); }));
  };
  expect(nn::ReLU(), [](double v) { return v > 0 ? v : 0; });
  expect(nn::Tanh(), [](double v) { return std::tanh(v); });
  expect(nn::Sigmoid(), [](double v) { return 1 / (1 + std::exp(-v)); });
  expect(nn::LogSigmoid(), [](double v) { return -std::log1p(std::exp(-v)); });
  expect(nn::SiLU(), [](double v) { return v / (1 + std::exp(-v)); });
  expect(nn::GELU(), [](double v) { return v * std::erfc(-v / std::sqrt(2)) / 2; });
  expect(nn::ELU(0.5), [](double v) { return v > 0 ? v : 0.5 * std::expm1(v); });
  expect(nn::LeakyReLU(0.2), [](double v) { return v > 0 ? v : 0.2 * v; });
}

struct Moments {
  double mean = 0;
  double variance = 0;
};

/// Of the elements whose coordinate on `axis` is `at`.
Moments moments_of(const Array& x, int64_t axis, int64_t at) {
  const double share = static_cast<double>(x.shape[axis]) / static_cast<double>(x.numel());
  Moments moments;
  for (const Position& p : positions(x.shape)) {
    if (p[axis] != at) continue;
    moments.mean += share * x.real(p);
    moments.variance += share * x.real(p) * x.real(p);
  }
  moments.variance -= moments.mean * moments.mean;
  return moments;
}

TEST_F(Layers, LayerNorm) {
  nn::LayerNorm layer({2, 3}, {.eps = 0.1});
  EXPECT_TRUE(has_values(layer.weight[1], {1, 1, 1}));
  EXPECT_TRUE(has_values(layer.bias[1], {0, 0, 0}));
  randomize(layer);
  const Array x(tg::randn({4, 2, 3}) + 2);
  const auto standard = [&](const Position& p) {
    const Moments m = moments_of(x, 0, p[0]);
    return (x.real(p) - m.mean) / std::sqrt(m.variance + 0.1);
  };
  const auto element = [&](const Position& p) {
    return standard(p) * Array(layer.weight).real({p[1], p[2]}) +
           Array(layer.bias).real({p[1], p[2]});
  };
  expect_layer(layer, x.to_tensor(), tabulated(x.shape, element));
  nn::LayerNorm plain({2, 3}, {.eps = 0.1, .elementwise_affine = false});
  EXPECT_TRUE(plain.parameters().empty());
  expect_layer(plain, x.to_tensor(), tabulated(x.shape, standard));
}

TEST_F(Layers, BatchNormTrainsOnTheBatchAndEvaluatesOnItsHistory) {
  nn::BatchNorm layer(3, {.eps = 0.1, .momentum = 0.25});
  randomize(layer);
  const auto normalized = [&](const Array& x, const std::vector<Moments>& moments) {
    return tabulated(x.shape, [&](const Position& p) {
      const double standard =
          (x.real(p) - moments[p[1]].mean) / std::sqrt(moments[p[1]].variance + 0.1);
      return standard * Array(layer.weight).real({p[1]}) + Array(layer.bias).real({p[1]});
    });
  };
  std::vector<Moments> running(3, {.mean = 0, .variance = 1});
  for (int step = 0; step < 2; ++step) {
    const Array x(2 * tg::randn({4, 3, 2}) + 1);
    std::vector<Moments> batch;
    for (int c = 0; c < 3; ++c) {
      batch.push_back(moments_of(x, 1, c));
      running[c] = {0.75 * running[c].mean + 0.25 * batch[c].mean,
                    0.75 * running[c].variance + 0.25 * batch[c].variance * 8 / 7};
    }
    expect_layer(layer, x.to_tensor(), normalized(x, batch));
  }
  layer.eval();
  const Array x(tg::randn({2, 3}));
  expect_layer(layer, x.to_tensor(), normalized(x, running));
  EXPECT_EQ(layer.num_batches_tracked.item<int>(), 2);

  nn::BatchNorm forgetful(1, {.eps = 0, .affine = false, .track_running_stats = false});
  forgetful.eval();
  EXPECT_TRUE(forgetful.state_dict().empty());
  EXPECT_TRUE(has_values(forgetful(tg::tensor({{3.0}, {7.0}})), {-1, 1}));
}

TEST_F(Layers, DropoutZeroesItsShareAndScalesTheRest) {
  nn::Dropout layer(0.75);
  const Tensor x = tg::full({10'000}, 3.0).requires_grad_();
  const Tensor y = layer(x);
  int kept = 0;
  for (const float value : y.to_vector<float>()) {
    ASSERT_TRUE(value == 0 || value == 12) << value;
    kept += value != 0 ? 1 : 0;
  }
  EXPECT_NEAR(kept, 2500, 5 * std::sqrt(10'000 * 0.75 * 0.25));
  tg::sum(y).backward();
  EXPECT_TRUE(is_identical(x.grad() * 3, y));
  EXPECT_FALSE(tg::array_equal(layer(x), y));
  EXPECT_TRUE(tg::gradcheck(layer, tg::randn({12})));
  EXPECT_TRUE(is_identical(nn::dropout(x, 1), tg::zeros({10'000})));
  EXPECT_EQ(layer(x.to(DType::BFloat16)).dtype(), DType::BFloat16);
  layer.eval();
  EXPECT_TRUE(is_identical(layer(x), x));
}

TEST_F(Layers, SequentialAppliesItsLayersInTurn) {
  nn::Sequential net(nn::Linear(1, 1), nn::ReLU());
  net.append(nn::Sequential(nn::Linear(1, 1, {.bias = false}), nn::LeakyReLU(0.5)));
  net.load_state_dict({{"0.weight", tg::tensor({{2.0}})},
                       {"0.bias", tg::tensor({1.0})},
                       {"2.0.weight", tg::tensor({{-4.0}})}});
  expect_layer(net, tg::tensor({3.0}), tg::tensor({-14.0}));
  EXPECT_TRUE(has_values(net(tg::tensor({-3.0})), {0}));
  EXPECT_EQ(net.size(), 3);
}

TEST_F(Layers, RefuseBadOptionsByName) {
  using tg::ShapeError;
  using tg::ValueError;
  EXPECT_TRUE(throws<ShapeError>([] { nn::Linear(-1, 2); }, {"Linear: ", "in_features is -1"}));
  EXPECT_TRUE(throws<tg::IndexError>([] { nn::Embedding(3, 2, {.padding_idx = 3}); }, {"is 3"}));
  EXPECT_TRUE(throws<ShapeError>([] { nn::Conv2d(4, 6, 3, {.groups = 4}); }, {"groups is 4"}));
  EXPECT_TRUE(throws<ShapeError>([] { nn::Conv2d(4, 6, 3, {.groups = 0}); }, {"groups is 0"}));
  EXPECT_TRUE(throws<ShapeError>([] { nn::Conv2d(1, 1, 3, {.stride = 0}); }, {"stride is 0"}));
  EXPECT_TRUE(throws<ValueError>([] { nn::Dropout(1.5); }, {"Dropout: ", "1.5"}));
  EXPECT_TRUE(throws<ValueError>([] { nn::RMSNorm(2, {.eps = -1}); }, {"RMSNorm", "eps is -1"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { nn::GroupNorm(2, 3); }, {"GroupNorm", "divide"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { nn::GroupNorm(0, 3); }, {"num_groups is 0"}));
  EXPECT_TRUE(throws<ValueError>([] { nn::LayerNorm(2, {.eps = -1}); }, {"eps is -1"}));
  EXPECT_TRUE(throws<ValueError>([] { nn::BatchNorm(2, {.momentum = 2}); }, {"momentum is 2"}));
  EXPECT_TRUE(throws<ShapeError>([] { nn::MultiheadAttention(6, 4); }, {"num_heads is 4"}));
  EXPECT_TRUE(throws<ShapeError>([] { nn::LSTM(2, 2, {.num_layers = 0}); }, {"LSTM: "}));
  EXPECT_TRUE(throws<ShapeError>([] { nn::Linear(3, 2)(tg::ones({4})); }, {"[4]"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { nn::dropout(tg::arange(3)); }, {"Int64"}));
}

}  // namespace
}  // namespace test
