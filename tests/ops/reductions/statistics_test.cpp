#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>
#include <complex>
#include <numbers>

#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

Tensor norm_2(const Tensor& x) { return tg::norm(x); }
Tensor spread(const Tensor& x) { return tg::stddev(x); }

TEST(Extremes, NoRoundedMeanShowsInASpread) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Complex64}) {
    for (const double value : {0.7, 54321.7, 1e-30, 3e38}) {
      expect_digits(spread, tg::full({10}, value, dtype), {0}, std::vector<double>(10));
      EXPECT_TRUE(has_values(tg::var(tg::full({100003, 3}, value, dtype), 0), {0, 0, 0}));
    }
  }
  EXPECT_TRUE(has_values(spread(tg::tensor({1700000001, 1700000003})), {1}));
  constexpr int64_t kLong = 1700000000000000001;
  EXPECT_TRUE(has_values(spread(tg::tensor({kLong, kLong + 200})), {100}));
  EXPECT_TRUE(has_values(spread(tg::tensor({INT64_MIN, INT64_MAX})), {0x1p63}));
  // The mean, 2^24 + 2/3, is no Float32.
  const double third = std::numbers::sqrt2 / 6;
  expect_digits(spread, tg::tensor({0x1p24, 0x1p24, 0x1p24 + 2}), {4 * third},
                {-third, -third, 2 * third});
}

TEST(Extremes, NormsAndSpreadsOutliveTheirPowers) {
  for (const double unit : {1e20, 1e-30, 6e37}) {
    expect_digits(norm_2, tg::tensor({3 * unit, 4 * unit}), {5 * unit}, {0.6, 0.8});
    expect_digits(spread, tg::tensor({3 * unit, -3 * unit}), {3 * unit}, {0.5, -0.5});
  }
  for (const double unit : {1e200, 1e-200, 3e307}) {
    expect_digits(norm_2, doubles({3 * unit, 4 * unit}), {5 * unit}, {0.6, 0.8});
    expect_digits(spread, doubles({3 * unit, -3 * unit}), {3 * unit}, {0.5, -0.5});
  }
  expect_digits(norm_2, tg::tensor({3e38, 3e38}), {HUGE_VAL}, {std::sqrt(0.5), std::sqrt(0.5)});
  expect_digits([](auto& x) { return tg::var(x); }, doubles({1e-200, -1e-200}), {0},
                {1e-200, -1e-200});
  const double size = 400 * std::pow(1 + std::pow(0.75, 16), 1.0 / 16);
  expect_digits([](auto& x) { return tg::norm(x, 0, {.ord = 16}); }, tg::tensor({300.0, 400.0}),
                {size}, {std::pow(300 / size, 15), std::pow(400 / size, 15)});
  expect_digits([](auto& x) { return tg::norm(x, 0, {.ord = 1e5}); }, tg::tensor({-3.0, 0.0, 2.0}),
                {3}, {-1, 0, 0});
}

TEST(Extremes, SumsAndProductsComeBackIntoRange) {
  const tg::DetectAnomalyGuard no_nan_on_the_way;
  EXPECT_TRUE(has_digits(tg::sum(tg::tensor({3e38, 3e38, -3e38})), {3e38}));
  EXPECT_TRUE(has_digits(tg::mean(tg::full({20000, 2}, 1e308, DType::Float64), 0), {1e308, 1e308}));
  EXPECT_TRUE(has_digits(tg::mean(tg::broadcast_to(doubles({1e308}), {9})), {1e308}));
  const auto product = [](const Tensor& x) { return tg::prod(x); };
  expect_digits(product, tg::tensor({1e30, 1e30, 1e-30, 1e-30}), {1}, {1e-30, 1e-30, 1e30, 1e30});
  expect_digits(product, doubles({1e-200, 1e200, 1e-200, 1e200}), {1},
                {1e200, 1e-200, 1e200, 1e-200});
  expect_digits(product, doubles({1e200, 1e200, 0, 1e-300}), {0}, {0, 0, 1e100, 0});
  const Tensor factors = tg::full({3000}, 0.125);
  factors.at(tg::Slice(1500, {})) = 8;
  EXPECT_TRUE(has_values(tg::prod(factors), {1}));
}

TEST(Extremes, LogsumexpKeepsSmallResultsAndSkipsEmptyRows) {
  const auto all = [](const Tensor& x) { return tg::logsumexp(x); };
  expect_digits(all, tg::tensor({0.0, -17.0}), {std::exp(-17)}, {1, std::exp(-17)});
  expect_digits(all, doubles({-50, 0}), {std::exp(-50)}, {std::exp(-50), 1});
  expect_digits([](auto& x) { return tg::logsumexp(tg::logsumexp(x, 1)); },
                tg::tensor({{0.0, std::log(3.0)}, {-HUGE_VAL, -HUGE_VAL}}), {std::log(4.0)},
                {0.25, 0.75, 0, 0});
  EXPECT_TRUE(has_values(all(tg::tensor({-HUGE_VAL})), {-HUGE_VAL}));
}

TEST(Statistics, LetTheirOperandAndResultBeOverwritten) {
  for (const double unit : {1.0, 1e30}) {
    const auto overwriting = [](const Tensor& leaf) {
      const Tensor x = leaf.clone();
      Tensor y = tg::stddev(x);
      tg::fill_(x, 0);
      return tg::multiply_(y, 2);
    };
    expect_digits(overwriting, tg::tensor({unit, 3 * unit}), {2 * unit}, {-1, 1});
    expect_digits([](auto& x) { return tg::multiply_(tg::norm(x), 2); },
                  tg::tensor({3 * unit, 4 * unit}), {10 * unit}, {1.2, 1.6});
  }
  const Tensor leaf = tg::full({1}, std::complex(3.0, 4.0)).requires_grad_();
  const Tensor x = leaf.clone(), size = tg::norm(x);
  tg::fill_(x, 0);
  size.backward();
  EXPECT_TRUE(is_close(leaf.grad(), tg::full({1}, std::complex(0.6, 0.8)), 1e-6));
}

TEST(Statistics, OfNothingHaveARecordedGradient) {
  const Tensor x = tg::zeros({0, 3}).requires_grad_();
  tg::sum(tg::stddev(x, 1)).backward({.create_graph = true});
  EXPECT_TRUE(x.grad().requires_grad());
}

}  // namespace
}  // namespace test
