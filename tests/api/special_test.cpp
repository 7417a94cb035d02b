#include <cmath>
#include <numbers>

#include "tests/api/released.h"

namespace test {
namespace {

TEST(Api, SpecialFunctions) {
  const Tensor zero = tg::zeros({1});
  for (const Tensor& y : {tg::asinh(zero), tg::acosh(zero + 1), tg::atanh(zero), tg::erfinv(zero),
                          tg::erfc(zero) - 1, tg::lgamma(zero + 2), tg::xlogy(zero, 0),
                          tg::angle(zero), tg::logaddexp(-HUGE_VAL, zero)}) {
    EXPECT_TRUE(has_values(y, {0}));
  }
  EXPECT_TRUE(has_values(tg::isclose(tg::digamma(zero + 1), -std::numbers::egamma), {1}));
  EXPECT_TRUE(has_values(tg::isclose(zero, 0.5, {.atol = 1}), {1}));
  EXPECT_TRUE(has_values(tg::log10(zero + 1), {0}));
  EXPECT_TRUE(has_values(tg::hypot(zero + 3, 4), {5}));
  EXPECT_TRUE(has_values(tg::lerp(zero, 8, 0.25), {2}));
  EXPECT_TRUE(has_values(tg::imag(tg::make_complex(zero, 2)), {2}));
}

TEST(Api, OpsOnBitsAndSpecialValues) {
  const Tensor x = tg::tensor({4});
  EXPECT_TRUE(has_values(tg::bitwise_left_shift(1, x), {16}));
  EXPECT_TRUE(has_values(tg::bitwise_right_shift(x, 1), {2}));
  EXPECT_TRUE(has_values(tg::signbit(tg::copysign(x, -0.0)), {1}));
  EXPECT_TRUE(has_values(tg::nextafter(x, 5), {4 + 0x1p-21}));
  const Tensor odd = tg::tensor({1, 0, -1}) / 0;
  const tg::NanToNumOptions options{.nan = 1, .posinf = 2, .neginf = 3};
  EXPECT_TRUE(has_values(tg::nan_to_num(odd, options), {2, 1, 3}));
  EXPECT_TRUE(has_values(tg::nan_to_num(odd)[1], {0}));
}

TEST(Api, SpecialFunctionsOfNumbersStayTheStandardOnes) {
  using namespace std;
  using namespace tapegrad;
  const double sum = hypot(3, 4) + lerp(0.0, 8.0, 0.25) + copysign(1.0F, -2) + nextafter(1, 1) +
                     asinh(0) + acosh(1.0) + atanh(0.0F) + erfc(0) + lgamma(1);
  EXPECT_EQ(sum, 8);
  EXPECT_FALSE(signbit(sum));
}

}  // namespace
}  // namespace test
