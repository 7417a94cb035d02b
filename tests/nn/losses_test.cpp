#include <tapegrad/creation.h>
#include <tapegrad/gradcheck.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/random.h>

#include <cmath>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
using tg::Reduction;
using Tensors = std::vector<Tensor>;
using Loss = std::function<Tensor(const Tensor& input, const Tensor& target, Reduction)>;

class Losses : public LeakChecked {
  void SetUp() override { tg::manual_seed(1); }
};

/// `each` holds the loss of each element, and the mean divides their sum by `count`.
void expect_loss(const Loss& loss, const Tensor& input, const Tensor& target, const Array& each,
                 double count) {
  double sum = 0;
  for (const Value& value : each.values) sum += value.real();
  EXPECT_TRUE(is_close(loss(input, target, Reduction::None), each.to_tensor(), 1e-5));
  EXPECT_TRUE(is_close(loss(input, target, Reduction::Sum), tg::tensor(sum), 1e-5));
  EXPECT_TRUE(is_close(loss(input, target, Reduction::Mean), tg::tensor(sum / count), 1e-5));
  EXPECT_EQ(loss(input.to(DType::Float64), target, Reduction::Mean).dtype(), DType::Float64);
  const auto mean = [&](const Tensors& in) { return loss(in[0], in[1], Reduction::Mean); };
  for (const auto check : {tg::gradcheck, tg::gradgradcheck}) {
    const tg::GradcheckReport report = check(mean, {input, target}, {});
    EXPECT_TRUE(report) << report;
  }
}

/// `element` is given an input, its target and their column.
void expect_elementwise(const Loss& loss, const Tensor& input, const Tensor& target,
                        double (*element)(double, double, int64_t)) {
  Array each(input.shape(), DType::Float32);
  for (const Position& p : positions(each.shape)) {
    each.at(p) = element(Array(input).real(p), Array(target).real(p), p[1]);
  }
  expect_loss(loss, input, target, each, static_cast<double>(each.numel()));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { loss(input, target[0], Reduction::Mean); },
                                     {"[4, 3]", "target [3]"}));
  EXPECT_EQ(loss(input.to(DType::Float16), target.to(DType::Float16), Reduction::Sum).dtype(),
            DType::Float16);
}

Tensor numbers() { return tg::randn({4, 3}); }
Tensor probabilities() { return 0.05 + 0.9 * tg::rand({4, 3}); }

TEST_F(Losses, Distances) {
  expect_elementwise([](auto& x, auto& y, Reduction r) { return nn::mse_loss(x, y, {r}); },
                     numbers(), numbers(),
                     [](double x, double y, int64_t) { return (x - y) * (x - y); });
  expect_elementwise([](auto& x, auto& y, Reduction r) { return nn::l1_loss(x, y, {r}); },
                     numbers(), numbers(),
                     [](double x, double y, int64_t) { return std::abs(x - y); });
  expect_elementwise(
      [](auto& x, auto& y, Reduction r) {
        return nn::smooth_l1_loss(x, y, {r, 0.8});
      },
      numbers(), numbers(),
      [](double x, double y, int64_t) {
        const double d = std::abs(x - y);
        return d < 0.8 ? d * d / 1.6 : d - 0.4;
      });
  expect_elementwise(
      [](auto& x, auto& y, Reduction r) {
        return nn::huber_loss(x, y, {r, 0.8});
      },
      numbers(), numbers(),
      [](double x, double y, int64_t) {
        const double d = std::abs(x - y);
        return d < 0.8 ? d * d / 2 : 0.8 * (d - 0.4);
      });
  const Tensor z = tg::tensor({std::complex<double>(3, 4)});
  EXPECT_TRUE(has_values(nn::mse_loss(z, tg::zeros({1})), {25}));
  EXPECT_TRUE(has_values(nn::l1_loss(z, tg::zeros({1})), {5}));
  EXPECT_TRUE(has_values(nn::smooth_l1_loss(tg::tensor(-2.0), tg::tensor(0), {.beta = 0}), {2}));
}

TEST_F(Losses, BinaryCrossEntropy) {
  const Tensor weight = tg::tensor({1.0, 2.0, 3.0});
  expect_elementwise(
      [&](auto& x, auto& y, Reduction r) {
        return nn::binary_cross_entropy(x, y, {r, weight});
      },
      probabilities(), probabilities(),
      [](double x, double y, int64_t column) {
        return -(1.0 + column) * (y * std::log(x) + (1 - y) * std::log(1 - x));
      });
  expect_elementwise(
      [&](auto& x, auto& y, Reduction r) {
        return nn::binary_cross_entropy_with_logits(x, y, {r, weight, weight / 4});
      },
      numbers(), probabilities(),
      [](double x, double y, int64_t column) {
        const double p = 1 / (1 + std::exp(-x));
        const double factor = 1.0 + column;
        return -factor * (factor / 4 * y * std::log(p) + (1 - y) * std::log(1 - p));
      });
}

TEST_F(Losses, KlDiv) {
  expect_elementwise([](auto& x, auto& y, Reduction r) { return nn::kl_div(x, y, {r}); }, numbers(),
                     probabilities(),
                     [](double x, double y, int64_t) { return y * (std::log(y) - x); });
  expect_elementwise(
      [](auto& x, auto& y, Reduction r) {
        return nn::kl_div(x, y, {r, true});
      },
      numbers(), numbers(), [](double x, double y, int64_t) { return std::exp(y) * (y - x); });
}

TEST_F(Losses, OnlyKlDivTakesTheBatchMean) {
  constexpr Reduction kBatchMean = Reduction::BatchMean;
  const Tensor y = tg::ones({2, 3});
  // The second sum is beyond Float32.
  for (const double size : {1.0, 0x1p126}) {
    const Tensor x = tg::full({2, 3}, -size).requires_grad_();
    const Tensor loss = nn::kl_div(x, y, {kBatchMean});
    EXPECT_TRUE(has_values(loss, {3 * size}));
    EXPECT_TRUE(has_values(tg::grad(loss, x)[0], std::vector(6, -0.5)));
  }
  EXPECT_TRUE(has_values(nn::kl_div(tg::full({}, -2.0), tg::ones({}), {kBatchMean}), {2}));
  EXPECT_TRUE(has_values(nn::kl_div(tg::ones({2, 0}), tg::ones({2, 0}), {kBatchMean}), {0}));
  const Tensor labels = tg::tensor({0, 1});
  const std::function<void()> others[] = {
      [&] { nn::mse_loss(y, y, {kBatchMean}); },
      [&] { nn::l1_loss(y, y, {kBatchMean}); },
      [&] { nn::smooth_l1_loss(y, y, {kBatchMean}); },
      [&] { nn::huber_loss(y, y, {kBatchMean}); },
      [&] { nn::nll_loss(y, labels, {kBatchMean}); },
      [&] { nn::nll_loss(y, labels, {.reduction = kBatchMean, .weight = y[0]}); },
      [&] { nn::binary_cross_entropy(y, y, {kBatchMean}); },
      [&] { nn::binary_cross_entropy_with_logits(y, y, {kBatchMean}); },
      [&] { tg::cross_entropy(y, labels, {kBatchMean}); }};
  for (const auto& loss : others)
    EXPECT_TRUE(throws<tg::ValueError>(loss, {"BatchMean", "kl_div"}));
}

TEST_F(Losses, AClassOfProbabilityZeroMayBeMasked) {
  const Tensor logits = tg::tensor({{1.0, -HUGE_VAL, 1.0}}).requires_grad_();
  const Tensor target = tg::tensor({{0.25, 0.0, 0.75}}).requires_grad_();
  const Tensor loss = tg::cross_entropy(logits, target);
  EXPECT_NEAR(loss.item<double>(), std::log(2), 1e-6);
  loss.backward();
  EXPECT_TRUE(is_close(logits.grad(), tg::tensor({{0.25, 0.0, -0.25}}), 1e-6));
  EXPECT_TRUE(is_close(target.grad(), tg::tensor({{std::log(2), 0.0, std::log(2)}}), 1e-6));
}

TEST_F(Losses, NllWeighsClassesAndIgnoresOne) {
  const Array input(tg::randn({2, 3, 2}));
  const Array target(tg::tensor({{2, 7}, {0, 2}}));
  Array each(target.shape, DType::Float32);
  double total_weight = 0;
  for (const Position& p : positions(each.shape)) {
    const int64_t label = target.integer(p);
    if (label == 7) continue;
    each.at(p) = -(1.0 + label) * input.real({p[0], label, p[1]});
    total_weight += 1.0 + label;
  }
  const auto loss = [](const Tensor& x, const Tensor& y, Reduction reduction) {
    return nn::nll_loss(x, y, {reduction, 7, tg::tensor({1.0, 2.0, 3.0})});
  };
  expect_loss(loss, input.to_tensor(), target.to_tensor(), each, total_weight);
  EXPECT_TRUE(has_values(nn::nll_loss(tg::tensor({-1.0, -2.0}), tg::tensor(1)), {2}));
}

TEST_F(Losses, StayFiniteAtCertainty) {
  const auto expect = [](const Loss& loss, const Tensor& input, const Tensor& target,
                         const std::vector<double>& values, const std::vector<double>& gradient) {
    const Tensor each = loss(input.requires_grad_(), target, Reduction::None);
    each.backward(tg::ones_like(each));
    EXPECT_TRUE(has_values(each, values));
    EXPECT_TRUE(has_values(input.grad(), gradient));
  };
  const Tensor target = tg::tensor({0.0, 1.0, 0.0, 1.0});
  expect([](auto& x, auto& y, Reduction r) { return nn::binary_cross_entropy(x, y, {r}); },
         tg::tensor({0.0, 0.0, 1.0, 1.0}), target, {0, 100, 100, 0}, {1, 0, 0, -1});
  expect(
      [](auto& x, auto& y, Reduction r) { return nn::binary_cross_entropy_with_logits(x, y, {r}); },
      tg::tensor({-1e4, -1e4, 1e4, 1e4}), target, {0, 1e4, 1e4, 0}, {0, -1, 1, 0});
  expect([](auto& x, auto& y, Reduction r) { return nn::kl_div(x, y, {r}); },
         tg::tensor({-HUGE_VAL, 0.0, -1.0, -2.0}), target, {0, 0, 0, 2}, {0, -1, 0, -1});
}

TEST_F(Losses, LetOperandsBeOverwrittenBeforeBackward) {
  using In = const Tensor&;
  struct Case {
    Tensor (*loss)(In, In);
    bool frees_input, frees_target;
  };
  const Case cases[] = {
      {[](In x, In y) { return nn::mse_loss(x, y); }, true, true},
      {[](In x, In y) { return nn::l1_loss(x, y); }, true, true},
      {[](In x, In y) { return nn::huber_loss(x, y); }, true, true},
      {[](In x, In y) { return nn::binary_cross_entropy(x, y); }, true, false},
      {[](In x, In y) { return nn::binary_cross_entropy_with_logits(x, y, {.pos_weight = y}); },
       false, true},
      {[](In x, In y) { return nn::kl_div(x, y, {.log_target = true}); }, true, true}};
  for (const Case& each : cases) {
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      const Tensor leaf = probabilities().to(dtype).requires_grad_();
      const Tensor x = leaf.clone(), y = probabilities().to(dtype);
      const Tensor loss = each.loss(x, y);
      const Tensor expected = tg::grad(loss, leaf, {.retain_graph = true})[0];
      if (each.frees_input || dtype == DType::BFloat16) x *= 0;
      if (each.frees_target || dtype == DType::BFloat16) y *= 0;
      EXPECT_TRUE(is_identical(tg::grad(loss, leaf)[0], expected));
    }
  }
}

TEST_F(Losses, WidenNoOperandWhole) {
  const Tensor x = tg::full({1 << 14}, 0.25, DType::BFloat16).requires_grad_();
  const Tensor y = tg::full({1 << 14}, 0.75, DType::BFloat16);
  const int64_t before = tg::memory_stats().live_bytes;
  tg::reset_peak_memory();
  const Tensors losses = {nn::mse_loss(x, y), nn::smooth_l1_loss(x, y), nn::kl_div(x, y),
                          nn::binary_cross_entropy_with_logits(x, y)};
  EXPECT_TRUE(has_values(losses[0], {0.25}));
  for (const Tensor& loss : losses) EXPECT_EQ(tg::grad(loss, x)[0].dtype(), DType::BFloat16);
  EXPECT_LT(tg::memory_stats().peak_bytes - before, 4 * x.numel());
}

TEST_F(Losses, RefuseBadInput) {
  const Tensor x = tg::tensor({{0.5, 1.5}});
  EXPECT_TRUE(throws<tg::ValueError>([&] { nn::binary_cross_entropy(x, x); }, {"1.5", "logits"}));
  EXPECT_TRUE(throws<tg::IndexError>([&] { nn::nll_loss(x, tg::tensor({-1})); }, {"-1", "[0, 2)"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { nn::nll_loss(x, tg::tensor({1.0})); }, {"nll_loss: "}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { nn::mse_loss(tg::arange(2), tg::arange(2)); }));
  EXPECT_TRUE(throws<tg::ValueError>([&] { nn::huber_loss(x, x, {.delta = 0}); }, {"delta is 0"}));
  EXPECT_TRUE(throws<tg::ShapeError>(
      [&] {
        nn::binary_cross_entropy_with_logits(x, x, {.weight = tg::ones({3, 1})});
      },
      {"weight has shape [3, 1]"}));
}

}  // namespace
}  // namespace test
