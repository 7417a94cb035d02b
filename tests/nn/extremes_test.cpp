// The losses, attention and clipping on huge, tiny, infinite and NaN numbers.
#include <tapegrad/maths.h>
#include <tapegrad/nn/attention.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/optim/clipping.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

namespace nn = tg::nn;
using Exact = long double;

/// One element's loss, and its slope in the input.
struct Point {
  Exact loss;
  Exact slope;
};

struct ExactLoss {
  const char* name;
  Tensor (*loss)(const Tensor&, const Tensor&);
  Point (*exact)(Exact, Exact);
  std::vector<double> inputs;
  std::vector<double> targets;
};

Exact softplus(Exact z) { return std::max(z, Exact{0}) + std::log1p(std::exp(-std::abs(z))); }
Exact sigmoid(Exact z) { return std::exp(-softplus(-z)); }
Exact times(Exact weight, Exact term) { return weight == 0 ? 0 : weight * term; }

Point huber(Exact d, Exact delta, Exact divisor) {
  const Exact limited = std::clamp(d, -delta, delta);
  return {limited * (d - limited / 2) / divisor, limited / divisor};
}

std::vector<ExactLoss> exact_losses() {
  const std::vector<double> any = {0, 0.7, -20, 95, 3e19, -3e19, 1e-25, -1e-19, 3e38, -3e38};
  const std::vector<double> shares = {0, 1, 0x1p-12, 1e-30};
  std::vector<double> logits = any;
  logits.insert(logits.end(), {HUGE_VAL, -HUGE_VAL});
  using In = const Tensor&;
  return {{"mse", [](In x, In y) { return nn::mse_loss(x, y); },
           [](Exact x, Exact y) {
             return Point{(x - y) * (x - y), 2 * (x - y)};
           },
           any, any},
          {"l1", [](In x, In y) { return nn::l1_loss(x, y); },
           [](Exact x, Exact y) {
             return Point{std::abs(x - y), x == y ? 0 : std::copysign(1.0L, x - y)};
           },
           any, any},
          {"huber", [](In x, In y) { return nn::huber_loss(x, y, {.delta = 0.25}); },
           [](Exact x, Exact y) { return huber(x - y, 0.25, 1); }, any, any},
          {"smooth_l1", [](In x, In y) { return nn::smooth_l1_loss(x, y, {.beta = 1e-20}); },
           [](Exact x, Exact y) { return huber(x - y, 1e-20, 1e-20); }, any, any},
          {"bce",
           [](In x, In y) { return nn::binary_cross_entropy(x, y); },
           [](Exact p, Exact y) {
             return Point{(y - 1) * std::log1p(-p) - y * std::log(p), (1 - y) / (1 - p) - y / p};
           },
           {1e-37, 1e-20, 1e-8, 0.3, 1 - 0x1p-24},
           shares},
          {"bce with logits", [](In x, In y) { return nn::binary_cross_entropy_with_logits(x, y); },
           [](Exact z, Exact y) {
             return Point{times(1 - y, softplus(z)) + times(y, softplus(-z)),
                          (1 - y) * sigmoid(z) - y * sigmoid(-z)};
           },
           logits, shares},
          {"kl_div",
           [](In x, In y) { return nn::kl_div(x, y); },
           [](Exact x, Exact y) {
             return Point{times(y, std::log(y) - x), -y};
           },
           {-1e-20, -200, -3e38, -HUGE_VAL},
           {0, 1, 1e-30}}};
}

TEST(ExtremeLosses, MatchLongDoubleWhereverThatFits) {
  constexpr int kCount = 3;
  std::mt19937 random(1);
  const auto expect_near = [](const Tensor& found, Exact truth) {
    using Limits = std::numeric_limits<float>;
    if (!(std::abs(truth) < Limits::max())) return;
    EXPECT_NEAR(found.item<double>(), static_cast<double>(truth),
                2e-6 * std::abs(truth) + 4 * Limits::denorm_min());
  };
  for (const ExactLoss& row : exact_losses()) {
    for (int draw = 0; draw < 300; ++draw) {
      const Tensor x = tg::empty({kCount});
      const Tensor y = tg::empty({kCount});
      for (int i = 0; i < kCount; ++i) {
        x.at(i) = row.inputs[random() % row.inputs.size()];
        y.at(i) = row.targets[random() % row.targets.size()];
      }
      SCOPED_TRACE(testing::Message() << row.name << x << y);
      const Tensor leaf = x.detach().requires_grad_();
      const Tensor loss = row.loss(leaf, y);
      const Tensor gradient = tg::grad(loss, leaf, {.create_graph = draw % 2 == 0})[0];
      Exact total = 0;
      for (int i = 0; i < kCount; ++i) {
        const Point point = row.exact(x[i].item<double>(), y[i].item<double>());
        total += point.loss;
        expect_near(gradient[i], point.slope / kCount);
      }
      expect_near(loss, total / kCount);
    }
  }
}

TEST(ExtremeLosses, ATinyProbabilityGivesItsLogitAFiniteGradient) {
  for (const auto& [z, dtype] :
       {std::pair{-95.0, DType::Float32}, {-90.0, DType::BFloat16}, {-14.0, DType::Float16}}) {
    const Tensor logit = tg::full({}, z, dtype).requires_grad_();
    const Tensor loss = nn::binary_cross_entropy(tg::sigmoid(logit), tg::ones({}, dtype));
    EXPECT_TRUE(has_digits(loss, {-z}, 0.01));
    const auto slope = tg::grad(loss, logit)[0].item<double>();
    EXPECT_TRUE(slope >= -1 && slope < 0) << slope;
  }
}

TEST(ExtremeLosses, SmoothL1TakesABetaThatIsNoFloat32) {
  expect_digits([](auto& x) { return nn::smooth_l1_loss(x, tg::zeros({1}), {.beta = 1e-50}); },
                tg::tensor({2.0}), {2}, {1});
}

TEST(ExtremeLosses, SkipWhatHasNoWeight) {
  const Tensor weight = tg::tensor({1.0, 0.0});
  const Tensor ones = tg::ones({2});
  const double ln2 = std::log(2.0);
  expect_digits([&](auto& x) { return nn::binary_cross_entropy(x, ones, {.weight = weight}); },
                tg::tensor({0.5, double{NAN}}), {ln2 / 2}, {-1, 0});
  for (const double odd : {-HUGE_VAL, double{NAN}}) {
    expect_digits(
        [&](auto& x) { return nn::binary_cross_entropy_with_logits(x, ones, {.weight = weight}); },
        tg::tensor({0.0, odd}), {ln2 / 2}, {-0.25, 0});
    expect_digits(
        [&](auto& x) {
          return nn::nll_loss(x, tg::tensor({0, 1}), {.weight = weight});
        },
        tg::tensor({{-2.0, odd}, {odd, odd}}), {2}, {-1, 0, 0, 0});
    expect_digits(
        [&](auto& x) {
          return nn::nll_loss(x, tg::tensor({1, -100}), {.weight = tg::tensor({odd, 3.0})});
        },
        tg::tensor({{odd, -2.0}, {odd, odd}}), {2}, {0, -1, 0, 0});
  }
  expect_digits(
      [&](auto& x) {
        return nn::binary_cross_entropy_with_logits(x, ones, {.pos_weight = weight});
      },
      tg::tensor({0.0, -HUGE_VAL}), {ln2 / 2}, {-0.25, 0});
  expect_digits(
      [](auto& x) {
        return nn::nll_loss(x, tg::tensor({0, 0}));
      },
      tg::full({2, 1}, -3e38), {3e38}, {-0.5, -0.5});
}

TEST(ExtremeLayers, PaddingReachesNoGradientOfAttention) {
  tg::manual_seed(1);
  for (const bool batch_first : {false, true}) {
    nn::MultiheadAttention layer(4, 2, {.batch_first = batch_first});
    const Tensor query = tg::randn({3, 3, 4});
    const Tensor memory = tg::randn({3, 3, 4});
    const Tensor padding = tg::zeros({3, 3}, DType::Bool);
    padding.at({0, 2}) = true;
    const auto gradient = [&] {
      return tg::grad(tg::sum(layer.forward(query, memory, memory, {.key_padding_mask = padding})),
                      layer.in_proj_weight)[0];
    };
    const Tensor expected = gradient();
    memory.at({batch_first ? 0 : 2, batch_first ? 2 : 0}) = NAN;
    EXPECT_TRUE(is_close(gradient(), expected, 0));
  }
}

TEST(ExtremeClipping, ScalesByAFactorThatTheDtypeCannotHold) {
  const auto check = [](double unit, double limit, DType dtype) {
    const Tensor x = tg::zeros({2}, dtype).requires_grad_();
    x.set_grad(doubles({3 * unit, 4 * unit}).to(dtype));
    EXPECT_TRUE(has_digits(doubles({tg::optim::clip_grad_norm_(x, limit)}), {5 * unit}));
    const double size = std::min(limit / 5, unit);
    EXPECT_TRUE(has_digits(x.grad(), {3 * size, 4 * size}));
  };
  check(8e37, 1e-8, DType::Float32);
  check(1e-30, 1, DType::Float32);
  check(4e307, 1e-20, DType::Float64);
  check(1e-200, 1, DType::Float64);
}

}  // namespace
}  // namespace test
