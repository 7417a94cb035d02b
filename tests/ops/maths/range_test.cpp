// Results and gradients that fit although a step towards them does not, in calls that the op table
// does not make.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <functional>

#include "tests/support/expect.h"

namespace test {
namespace {

/// Each element of x is within a few Float32 roundings of `expected`, however small that is.
testing::AssertionResult all_near(const tg::Tensor& x, double expected) {
  for (const double found : x.to_vector<double>()) {
    if (!(std::abs(found - expected) <= 1e-6 * std::abs(expected))) {
      return testing::AssertionFailure() << found << ", not " << expected;
    }
  }
  return testing::AssertionSuccess();
}

/// Checks `op` and its gradient, for `weight`, on Float32 copies of x.
void expect_op(const std::function<tg::Tensor(const tg::Tensor&)>& op, double x, double result,
               double weight, double gradient) {
  const tg::Tensor leaf = tg::full({19}, x).requires_grad_();
  EXPECT_TRUE(all_near(op(leaf.detach()), result));
  for (const bool create_graph : {false, true}) {
    tg::GradOptions options{.create_graph = create_graph};
    options.grad_outputs = {tg::full({19}, weight)};
    EXPECT_TRUE(all_near(tg::grad(op(leaf), leaf, options)[0], gradient));
  }
}

TEST(Range, ANumberNeedNotFitTheTensorsDType) {
  using In = const tg::Tensor&;
  const tg::Tensor huge = tg::tensor(1e40, tg::DType::Float64);
  expect_op([](In x) { return x * 1e40; }, 1e-10, 1e30, 1e-20, 1e20);
  expect_op([&](In x) { return huge * x; }, 1e-10, 1e30, 1e-20, 1e20);
  expect_op([](In x) { return x * 1e-50; }, 1e30, 1e-20, 1e20, 1e-30);
  expect_op([](In x) { return x / 1e40; }, 1e30, 1e-10, 1e20, 1e-20);
  expect_op([&](In x) { return x / huge; }, 1e30, 1e-10, 1e20, 1e-20);
  expect_op([](In x) { return 1e40 / x; }, 1e10, 1e30, 1, -1e20);
  expect_op([](In x) { return tg::multiply_(x.clone(), 1e40); }, 1e-10, 1e30, 1e-20, 1e20);
  expect_op([](In x) { return tg::divide_(x.clone(), 1e-50); }, 1e-30, 1e20, 1e-20, 1e30);
  expect_op([](In x) { return tg::pow(1e40, x); }, 0.5, 1e20, 1, 1e20 * std::log(1e40));
  expect_op([](In x) { return tg::atan2(x, 1e40); }, 1e30, 1e-10, 1e20, 1e-20);
}

TEST(Range, APowersSlopeNeedNotFit) {
  using In = const tg::Tensor&;
  expect_op([](In x) { return tg::pow(x, -2); }, 0x1p-50, 0x1p100, 0x1p-60, -0x1p91);
  expect_op([](In x) { return tg::pow(x, -2); }, 0x1p60, 0x1p-120, 0x1p100, -0x1p-79);
  expect_op([](In x) { return tg::pow(HUGE_VAL, x); }, -1, 0, 1, 0);
  expect_op([](In x) { return tg::pow(0.5, x); }, HUGE_VAL, 0, 1, 0);
}

TEST(Range, AScatteredProductNeedNotFitOnTheWay) {
  const auto product = [](const tg::Tensor& x) {
    const tg::Tensor factors = tg::tensor({{1e30}, {1e30}, {1e-25}, {1e-30}, {1e-30}, {1e30}});
    const tg::Tensor index = tg::zeros({6, 1}, tg::DType::Int64);
    return tg::put_along_axis(tg::unsqueeze(x, 0), index, factors, 0, {tg::Reduce::Mul})[0];
  };
  expect_op(product, 2, 2e5, 3, 3e5);
}

TEST(Range, SixteenBitProductsAreSummedBeforeTheyAreRounded) {
  const tg::Tensor scale = tg::ones({1}, tg::DType::Float16).requires_grad_();
  const tg::Tensor small = tg::full({4096}, 0x1p-13, tg::DType::Float16);
  tg::sum(small * scale * small).backward();
  EXPECT_TRUE(has_values(scale.grad(), {0x1p-14}));
}

TEST(Range, LeakyReluWithoutALeakIsZeroAtMinusInfinity) {
  EXPECT_TRUE(has_values(tg::leaky_relu(tg::tensor({-HUGE_VAL, 2.0}), 0), {0, 2}));
}

TEST(Range, MatricesMayMixHugeAndTinyRows) {
  const tg::Tensor a =
      tg::tensor({{0x3p-1070, 0x1p-1070}, {0x1p1000, 0x1p1000}}, tg::DType::Float64);
  const tg::Tensor b = tg::tensor({0x5p-1070, 0x3p1000}, tg::DType::Float64);
  for (const tg::DType dtype : {tg::DType::Float64, tg::DType::Complex128}) {
    EXPECT_TRUE(is_close(tg::solve(a.to(dtype), b), tg::tensor({1, 2}, dtype), 1e-15));
    EXPECT_NEAR(tg::slogdet(a.to(dtype)).logabsdet.item<double>(), -69 * std::log(2), 1e-12);
  }
}

}  // namespace
}  // namespace test
