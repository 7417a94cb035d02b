// The special functions and the ops on bits, at operands that the op table does not draw.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::DType;
using tg::Tensor;

constexpr double kEndless = HUGE_VAL;

Tensor doubles(const std::vector<double>& values) { return tg::from_vector(values); }

/// Each element is within a relative tolerance, so zeros and infinities are exact.
void expect_relative(const Tensor& x, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> found = x.to_vector<double>();
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i]) continue;
    EXPECT_NEAR(found[i] / expected[i], 1, tolerance) << found[i] << " at " << i;
  }
}

/// Checks both gradients in both dtypes, op by op and in one pass.
void expect_slopes(Tensor (*op)(const tg::Operand&, const tg::Operand&),
                   const std::vector<double>& a, const std::vector<double>& b,
                   const std::vector<double>& by_a, const std::vector<double>& by_b) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int64_t copies : {1, 1024}) {
      const Tensor x = tg::tile(doubles(a).to(dtype), {copies, 1}).detach().requires_grad_();
      const Tensor y = tg::tile(doubles(b).to(dtype), {copies, 1}).detach().requires_grad_();
      const Tensor out = op(x, y);
      out.backward(tg::ones_like(out));
      expect_relative(x.grad()[-1], by_a, 1e-6);
      expect_relative(y.grad()[-1], by_b, 1e-6);
    }
  }
}

Tensor slope_of(const Tensor& y, const Tensor& x) {
  return tg::grad(tg::sum(y), x, {.create_graph = true})[0];
}

TEST(SpecialSlopes, OfLogaddexpAtInfinitiesAndTies) {
  expect_slopes(tg::logaddexp, {-kEndless, kEndless, -kEndless, kEndless, 1e30, 0},
                {-kEndless, kEndless, 3, -kEndless, 1e30, -60}, {0, 0.5, 0, 1, 0.5, 1},
                {0, 0.5, 1, 0, 0.5, std::exp(-60)});
  const Tensor x = doubles({2, -kEndless}).requires_grad_();
  EXPECT_TRUE(has_values(slope_of(slope_of(tg::logaddexp(x, x.detach()), x), x), {0.25, 0}));
}

TEST(SpecialSlopes, OfHypotAtTheOriginAndTheEndsOfTheRange) {
  const double diagonal = std::sqrt(0.5);
  expect_slopes(tg::hypot, {0, 3e30, -3e-30, -kEndless, kEndless}, {0, 4e30, 4e-30, 5, -kEndless},
                {0, 0.6, -0.6, -1, diagonal}, {0, 0.8, 0.8, 0, -diagonal});
}

TEST(SpecialSlopes, OfXlogyWhereXIsZero) {
  expect_slopes(tg::xlogy, {0, 0, 0, 2}, {0, -1, 4, 0}, {0, 0, std::log(4), -kEndless},
                {0, 0, 0, kEndless});
  const Tensor x = doubles({0, 0}).requires_grad_();
  const Tensor y = doubles({4, 0}).requires_grad_();
  EXPECT_TRUE(has_values(slope_of(slope_of(tg::xlogy(x, y), y), x), {0.25, 0}));
  EXPECT_TRUE(has_values(slope_of(slope_of(tg::xlogy(x, y), x), y), {0.25, 0}));
}

TEST(SpecialSlopes, OfCopysignAndNextafterGoToTheFirstOperand) {
  expect_slopes(tg::copysign, {2, -2, 2, 0}, {-0.0, -1, kEndless, 1}, {-1, 1, 1, 0}, {0, 0, 0, 0});
  expect_slopes(tg::nextafter, {2, 0}, {3, -1}, {1, 1}, {0, 0});
}

TEST(SpecialSlopes, OfTheInversesFarOut) {
  const Tensor x = tg::tensor({1e30, 3e37}).requires_grad_();
  expect_relative(slope_of(tg::asinh(x), x), {1e-30, 1 / 3e37}, 1e-6);
  expect_relative(slope_of(tg::acosh(x), x), {1e-30, 1 / 3e37}, 1e-6);
  // erf(3.8325068569) is the last Float32 below 1.
  const Tensor near_one = tg::tensor({1 - 0x1p-24, 0x1p-24 - 1, 1.0}).requires_grad_();
  const double steep = std::exp(3.8325068569 * 3.8325068569) / 2 / std::numbers::inv_sqrtpi;
  expect_relative(slope_of(tg::erfinv(near_one), near_one), {steep, steep, kEndless}, 1e-5);
}

TEST(SpecialSlopes, OfLgammaToTheEighthOrder) {
  // polygamma(n, x) is n! times the sum of (x + k)^-(n + 1), and negative for an even n.
  const std::vector<double> points = {1e-3, 0.5, 3, 40, -0.3, -7.25};
  const Tensor x = doubles(points).requires_grad_();
  Tensor derivative = slope_of(tg::lgamma(x), x);
  double factor = -1;
  for (int order = 1; order < 8; ++order) {
    derivative = slope_of(derivative, x);
    factor *= -order;
    std::vector<double> expected;
    for (const double point : points) {
      constexpr int kTerms = 30'000;
      double sum = std::pow(point + kTerms - 0.5, -order) / order;
      for (int k = kTerms - 1; k >= 0; --k) sum += std::pow(point + k, -order - 1);
      expected.push_back(factor * sum);
    }
    expect_relative(derivative, expected, 1e-12);
  }
}

TEST(Gamma, KeepsDigitsNearItsNegativeRoots) {
  expect_relative(tg::lgamma(tg::tensor({-2.457F})), {std::lgamma(double{-2.457F})}, 1e-6);
  expect_relative(tg::digamma(tg::tensor({-0.50390625})), {0.001580158169}, 1e-6);
}

TEST(Lerp, IsExactAtTheEndsWhateverTheOtherHolds) {
  const Tensor start = doubles({0.1, 0.1, kEndless, kEndless, -1e308, 0.1});
  const Tensor end = doubles({1e20, NAN, 0.3, kEndless, 1e308, kEndless});
  EXPECT_TRUE(has_values(tg::lerp(start, end, doubles({0, 0, 1, 0.3, 0.5, 0.7})),
                         {0.1, 0.1, 0.3, kEndless, 0, kEndless}));
  const Tensor weight = doubles({0.5}).requires_grad_();
  tg::lerp(-1e308, 1e308, weight).backward(doubles({0.25}));
  EXPECT_TRUE(has_values(weight.grad(), {5e307}));
}

TEST(NanToNum, DefaultsToTheDTypesExtremes) {
  const Tensor x = doubles({NAN, kEndless, -kEndless, 2}).requires_grad_();
  for (const auto& [dtype, most] :
       {std::pair{DType::Float16, 65504.0}, std::pair{DType::BFloat16, 0x1.fep127},
        std::pair{DType::Float32, double{std::numeric_limits<float>::max()}},
        std::pair{DType::Float64, std::numeric_limits<double>::max()}}) {
    const Tensor many = tg::tile(x.to(dtype), {3000, 1});
    EXPECT_TRUE(has_values(tg::nan_to_num(many)[-1], {0, most, -most, 2})) << dtype;
    const Tensor z =
        tg::nan_to_num(tg::make_complex(many, 1), {.nan = 3, .posinf = 4, .neginf = 5});
    EXPECT_TRUE(has_values(tg::real(z)[-1], {3, 4, 5, 2})) << dtype;
  }
  EXPECT_TRUE(has_values(tg::nan_to_num(x, {.posinf = NAN, .neginf = 1}), {0, NAN, 1, 2}));
  EXPECT_TRUE(has_values(slope_of(tg::nan_to_num(x), x), {0, 0, 0, 1}));
}

TEST(MakeComplex, KeepsThePartsBitForBit) {
  const Tensor parts = doubles({0.0, -0.0, kEndless, -kEndless, NAN, 1});
  const Tensor column = tg::unsqueeze(parts, 1);
  const Tensor z = tg::make_complex(column, parts);
  EXPECT_TRUE(is_identical(tg::real(z), tg::tile(column, {1, 6})));
  EXPECT_TRUE(is_identical(tg::imag(z), tg::tile(parts, {6, 1})));
}

TEST(SignBits, SurviveInEveryFloatingDType) {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    const Tensor x = doubles({0, NAN, kEndless, 1}).to(dtype);
    for (const double sign : {-0.0, 0.0, -1e-300}) {
      const double is_set = std::signbit(sign) ? 1 : 0;
      EXPECT_TRUE(has_values(tg::signbit(tg::copysign(x, sign)), std::vector(4, is_set))) << dtype;
    }
    EXPECT_TRUE(has_values(tg::copysign(2, tg::copysign(x, -1)), {-2, -2, -2, -2})) << dtype;
  }
}

TEST(Nextafter, StepsInTheSixteenBitDTypes) {
  const Tensor from = doubles({0, 1, 1, kEndless, 0x1p-24, NAN});
  const Tensor to = doubles({-1, 2, 0, 0, 0, 1});
  EXPECT_TRUE(has_values(tg::nextafter(from.to(DType::Float16), to.to(DType::Float16)),
                         {-0x1p-24, 1 + 0x1p-10, 1 - 0x1p-11, 65504, 0, NAN}));
  EXPECT_TRUE(has_values(tg::nextafter(from.to(DType::BFloat16), to.to(DType::BFloat16)),
                         {-0x1p-133, 1 + 0x1p-7, 1 - 0x1p-8, 0x1.fep127, 0x1.fep-25, NAN}));
}

TEST(Shifts, ByTooMuchOrTooLittleMoveEveryBitOut) {
  for (const DType dtype : {DType::Int8, DType::Int16, DType::Int32, DType::Int64}) {
    const auto width = static_cast<int>(8 * tg::element_size(dtype));
    const Tensor x = tg::tensor({{5}, {-5}}, dtype);
    const Tensor counts = tg::tensor({-1, width - 1, width, 127}, dtype);
    const double top = -std::ldexp(1, width - 1);
    EXPECT_TRUE(has_values(tg::bitwise_left_shift(x, counts), {0, top, 0, 0, 0, top, 0, 0}));
    EXPECT_TRUE(has_values(tg::bitwise_right_shift(x, counts), {0, 0, 0, 0, -1, -1, -1, -1}));
    EXPECT_TRUE(has_values(tg::bitwise_right_shift(x, int64_t{1} << 32), {0, -1}));
  }
  const Tensor bytes = tg::tensor({200}, DType::UInt8);
  EXPECT_TRUE(has_values(tg::bitwise_right_shift(bytes, 1), {100}));
  EXPECT_TRUE(has_values(tg::bitwise_left_shift(bytes, 1), {144}));
  EXPECT_TRUE(has_values(tg::bitwise_left_shift(bytes, -256), {0}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::bitwise_right_shift(1000, bytes); }, {"1000"}));
}

}  // namespace
}  // namespace test
