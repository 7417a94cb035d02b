#include <gtest/gtest-spi.h>
#include <tapegrad/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>
#include <limits>

#include "tests/support/expect.h"

namespace test::assertions {
namespace {

using tg::DType, tg::Shape, tg::Tensor;
using tg::gtest::is_equal, tg::gtest::is_near, tg::gtest::passes;
using Complex = std::complex<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor doubles(const std::vector<double>& values) { return tg::from_vector(values); }

std::string failure(const testing::AssertionResult& result) {
  return result ? "no failure" : result.message();
}

TEST(GtestPasses, PrintsTheReport) {
  static const auto right = [](const std::vector<Tensor>& in) { return in[0] * in[0]; };
  static const auto wrong = [](const std::vector<Tensor>& in) { return in[0] * in[0].detach(); };
  const Tensor x = doubles({1, 3});
  EXPECT_TRUE(passes(tg::gradcheck(right, x)));
  ASSERT_TRUE(passes(tg::check_op(right, x)));
  const tg::GradcheckReport report = tg::gradcheck(wrong, x);
  EXPECT_EQ(failure(passes(report)), "\n" + to_string(report));
  EXPECT_NONFATAL_FAILURE(EXPECT_TRUE(passes(tg::check_op(wrong, x))), "FAILED   first order");
  EXPECT_FALSE(passes(tg::GradcheckReport{.verdict = tg::GradcheckVerdict::Inconclusive}));
}

TEST(GtestIsNear, CountsAndNamesTheWorstElement) {
  // 110 is further off, but 3 is further beyond its tolerance.
  const Tensor actual = tg::tensor({{1.0, 110.0}, {3.0, 4.01}}, DType::Float64);
  const Tensor expected = tg::tensor({{1, 100}, {2, 4}}, DType::Float64);
  EXPECT_EQ(failure(is_near(actual, expected, {0.01, 0})),
            "2 of 4 elements differ beyond rtol 0.01 and atol 0; the worst at [1, 0] is 3, "
            "expected 2");
  EXPECT_EQ(failure(is_equal(tg::transpose(actual), tg::transpose(expected))),
            "3 of 4 elements differ; the worst at [1, 0] is 110, expected 100");
  EXPECT_TRUE(is_near(actual, expected, {.rtol = 0.5}));
  EXPECT_TRUE(is_near(actual, expected, {.atol = 10}));
  EXPECT_NONFATAL_FAILURE(EXPECT_TRUE(is_near(actual, expected)), "rtol 1e-07 and atol 1e-07");
}

TEST(GtestIsNear, HasDefaultsByDType) {
  const auto is_near_one = [](double gap, DType dtype) {
    return is_near(tg::tensor(1 + gap, dtype), tg::tensor(1, dtype));
  };
  for (const auto& [dtype, gap] : {std::pair{DType::Float64, 1e-7},
                                   {DType::Complex128, 1e-7},
                                   {DType::Float32, 1e-5},
                                   {DType::Complex64, 1e-5},
                                   {DType::Float16, 0x1p-10},
                                   {DType::BFloat16, 0x1p-6}}) {
    EXPECT_TRUE(is_near_one(gap, dtype)) << dtype;
    EXPECT_FALSE(is_near_one(3 * gap, dtype)) << dtype;
  }
  EXPECT_FALSE(is_near(tg::tensor(1'000'000'001), tg::tensor(1'000'000'000)));
  EXPECT_TRUE(is_near(tg::tensor(5), tg::tensor(7), {.atol = 2}));
}

TEST(GtestIsNear, RefusesBadTolerances) {
  for (const double bad : {-1.0, kNan, kInfinity}) {
    EXPECT_TRUE(
        throws<tg::ValueError>([&] { return is_near({}, {}, {.rtol = bad}); }, {"is_near"}));
  }
  EXPECT_TRUE(
      throws<tg::ValueError>([&] { return is_near({}, {}, {.atol = -2}); }, {"-2", "negative"}));
}

TEST(GtestIsNear, MatchesNanAndInfinityOnlyWithThemselves) {
  const std::vector<double> values = {kNan, kInfinity, -kInfinity, 1e308};
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < values.size(); ++j) {
      const Tensor a = doubles({values[i]});
      const Tensor b = doubles({values[j]});
      EXPECT_EQ(static_cast<bool>(is_equal(a, b)), i == j);
      EXPECT_EQ(static_cast<bool>(is_near(a, b, {10, 1e308})), i == j) << a << b;
    }
  }
  EXPECT_TRUE(is_equal(doubles({-0.0}), doubles({0.0})));
  EXPECT_EQ(failure(is_equal(doubles({9, kNan}), doubles({1, 2}))),
            "2 of 2 elements differ; the worst at [1] is nan, expected 2");
}

TEST(GtestIsEqual, SaysShapesAndDTypes) {
  EXPECT_TRUE(is_equal({}, {}));
  EXPECT_TRUE(is_equal(tg::zeros({0, 2}), tg::zeros({0, 2})));
  EXPECT_EQ(failure(is_equal({}, doubles({1}))), "it is undefined, expected Float64 of shape [1]");
  EXPECT_EQ(failure(is_near(tg::zeros({0, 2}), tg::zeros({2, 0}))),
            "it is Float32 of shape [0, 2], expected Float32 of shape [2, 0]");
  EXPECT_EQ(failure(is_near(tg::tensor(1), tg::tensor(1.0))),
            "it is Int64 of shape [], expected Float32 of shape []");
}

TEST(GtestIsEqual, PrintsEachDTypeExactly) {
  const auto worst = [](const tg::Scalar& a, const tg::Scalar& b, DType dtype) {
    const std::string text = failure(is_equal(tg::full({}, a, dtype), tg::full({}, b, dtype)));
    const std::string start = "1 of 1 elements differs; the worst is ";
    return text.starts_with(start) ? text.substr(start.size()) : text;
  };
  EXPECT_EQ(worst(INT64_MAX, INT64_MAX - 1, DType::Int64),
            "9223372036854775807, expected 9223372036854775806");
  EXPECT_EQ(worst(INT64_MIN, INT64_MAX, DType::Int64),
            "-9223372036854775808, expected 9223372036854775807");
  EXPECT_EQ(worst(true, false, DType::Bool), "true, expected false");
  EXPECT_EQ(worst(0.1, 0.5, DType::Float32), "0.1, expected 0.5");
  EXPECT_EQ(worst(1.5, -2, DType::BFloat16), "1.5, expected -2");
  EXPECT_EQ(worst(1 + 0x1p-52, 1, DType::Float64), "1.0000000000000002, expected 1");
  EXPECT_EQ(worst(Complex(1, 2), Complex(1, -2), DType::Complex64), "1+2j, expected 1-2j");
  EXPECT_EQ(worst(Complex(kNan, 2), Complex(kNan, 3), DType::Complex128),
            "nan+2j, expected nan+3j");
}

TEST(GtestIsEqual, RecordsNothing) {
  const Tensor x = doubles({1, 2}).requires_grad_();
  const Tensor y = x * 2;
  const int64_t nodes = tg::memory_stats().live_nodes;
  EXPECT_TRUE(is_equal(y, doubles({2, 4})));
  EXPECT_FALSE(is_near(x, y));
  EXPECT_EQ(tg::memory_stats().live_nodes, nodes);
}

}  // namespace
}  // namespace test::assertions
