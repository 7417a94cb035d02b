#include <tapegrad/eigen.h>
#include <tapegrad/gtest.h>

#include <algorithm>
#include <functional>
#include <span>
#include <sstream>

#include "tests/api/released.h"

namespace test {
namespace {

TEST(ReleasedChecks, AdaptiveGradcheck) {
  const auto copy = [](tg::CustomContext& /*context*/, const Tensors& in) { return in; };
  const tg::CustomOp op("copy", copy, copy, {}, tg::CallSite::here());
  const auto function = [&](const Tensors& in) {
    in[0].register_hook([](const Tensor& /*gradient*/) {}, tg::CallSite::here());
    return op(in);
  };
  const tg::GradcheckOptions options{.eps = 1e-6,
                                     .atol = 1e-6,
                                     .rtol = 1e-4,
                                     .fast = true,
                                     .seed = 0,
                                     .adaptive = true,
                                     .dtype = DType::Float32};
  const tg::GradcheckReport report = tg::gradcheck(function, tg::tensor({1.0, 2.0}), options);
  EXPECT_NE(report.verdict, tg::GradcheckVerdict::Inconclusive);
  const std::string texts = report.op + report.site + report.diagnosis;
  EXPECT_EQ(texts, "");
  EXPECT_GT(report.sensitivity, 0);
}

TEST(ReleasedChecks, ACustomOpIsCalledLikeAFunctionOfOneList) {
  const auto copy = [](tg::CustomContext& /*context*/, const Tensors& in) { return in; };
  const tg::CustomOp op("copy", copy, copy);
  const Tensor x = tg::tensor({1.0});
  Tensors two = {x, x};
  const std::function deduced = op;
  const std::function<Tensors(const Tensors&)> typed = deduced;
  for (const Tensors& results :
       {op(two), op(Tensors(two)), op({x, x}), op({two}), op({two.begin(), two.end()}), op({2U, x}),
        op(std::ref(two)), deduced(two), deduced({x, x}), typed(two),
        std::mem_fn(&tg::CustomOp::operator())(op, two)}) {
    EXPECT_EQ(results.size(), 2);
  }
  EXPECT_EQ(op({x}).size(), 1);
  EXPECT_TRUE(op({}).empty());
}

TEST(ReleasedChecks, PlainFunctions) {
  const auto area = [](std::span<const double> x) { return x[0] * x[1]; };
  const auto slopes = [](std::span<const double> x) { return std::vector{x[1], x[0]}; };
  const auto fill = [](auto x, std::span<double> out) { out[0] = x[1], out[1] = x[0]; };
  const auto areas = [](auto x) { return std::vector{x[0] * x[1]}; };
  const std::vector<double> x = {2, 3};
  const tg::GradcheckReport report = tg::check_gradient(area, slopes, x);
  EXPECT_TRUE(report);
  EXPECT_TRUE(tg::check_gradient(area, fill, {2.0, 3.0}, {.fast = true}));
  EXPECT_TRUE(tg::check_jacobian(areas, slopes, x, {.fast = true}));
  EXPECT_TRUE(tg::check_jacobian(areas, fill, {2.0, 3.0}));
}

TEST(ReleasedChecks, EigenFunctions) {
  using Eigen::Vector2d;
  const auto energy = [](const Vector2d& x) { return x.squaredNorm(); };
  const auto twice = [](const Vector2d& x) { return 2 * x; };
  const auto fill = [](const Vector2d& /*x*/, Eigen::Matrix2d& out) { out << 2, 0, 0, 2; };
  EXPECT_TRUE(tg::check_gradient(energy, twice, Vector2d(2, 3)));
  EXPECT_TRUE(tg::check_jacobian(twice, fill, Vector2d(2, 3), {.fast = true}));
}

TEST(ReleasedChecks, Ops) {
  const auto square = [](const Tensors& in) { return in[0] * in[0]; };
  const Tensor x = tg::tensor({0.5, 0.25});
  const tg::CheckOpReport report = tg::check_op(square, x);
  EXPECT_TRUE(report && tg::check_op(square, {x, x}, {.fast = true}));
  std::vector<std::string> names;
  names.reserve(report.checks.size());
  for (const auto& [name, outcome, detail] : report.checks) names.push_back(name);
  for (const char* name :
       {"first order", "second order", "forward mode", "strided inputs", "each input alone",
        "empty inputs", "inputs unchanged", "thread counts"}) {
    EXPECT_EQ(std::count(names.begin(), names.end(), name), 1);
  }
  using enum tg::OpCheckOutcome;
  for (const tg::OpCheckOutcome outcome : {Passed, Failed, Skipped}) {
    const tg::CheckOpReport one{
        .checks = {tg::OpCheck{.name = "", .outcome = outcome, .detail = ""}}};
    EXPECT_EQ(static_cast<bool>(one), outcome != Failed);
  }
  std::ostringstream out;
  out << report;
  EXPECT_EQ(out.str(), tg::to_string(report));
}

TEST(ReleasedChecks, Assertions) {
  const Tensor x = tg::tensor({0.5, 0.25});
  const testing::AssertionResult result = tg::gtest::is_equal(x, x);
  EXPECT_TRUE(result);
  EXPECT_TRUE(tg::gtest::is_near(x, x));
  EXPECT_TRUE(tg::gtest::is_near(x, x, {1e-3, 1e-3}));
  EXPECT_TRUE(tg::gtest::is_near(x, x, tg::gtest::NearOptions{.rtol = 1e-3, .atol = 0}));
  EXPECT_TRUE(tg::gtest::passes(tg::GradcheckReport()));
  EXPECT_TRUE(tg::gtest::passes(tg::CheckOpReport()));
}

}  // namespace
}  // namespace test
