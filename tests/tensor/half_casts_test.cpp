#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <cstdint>

namespace test {
namespace {

namespace tg = tapegrad;

template <class Bits, class T>
bool is_same_number(T a, T b) {
  return std::isnan(static_cast<float>(a)) ? std::isnan(static_cast<float>(b))
                                           : std::bit_cast<Bits>(a) == std::bit_cast<Bits>(b);
}

/// Every 16-bit number, and the floats at and on either side of each tie, against Eigen's casts.
template <class Half, class EigenHalf>
void expect_casts_like_eigen() {
  constexpr int64_t kCount = (1 << 16) + 3;
  constexpr uint32_t kTie = std::is_same_v<Half, tg::Float16> ? 0x1000 : 0x8000;
  const tg::Tensor halves = tg::empty({kCount}, tg::dtype_of<Half>);
  for (int64_t i = 0; i < kCount; ++i) halves.data<Half>()[i].bits = static_cast<uint16_t>(i);
  const tg::Tensor floats = halves.to(tg::DType::Float32);
  int wrong = 0;
  for (int64_t i = 0; i < kCount; ++i) {
    const float expected = std::bit_cast<EigenHalf>(static_cast<uint16_t>(i));
    wrong += !is_same_number<uint32_t>(floats.data<float>()[i], expected);
  }
  for (const uint32_t step : {0U, kTie - 1, kTie, kTie + 1, 64 * kTie, 1U << 26}) {
    const tg::Tensor near = floats.clone();
    float* values = near.data<float>();
    for (int64_t i = 0; i < kCount; ++i) {
      values[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(values[i]) + step);
    }
    const tg::Tensor rounded = near.to(tg::dtype_of<Half>);
    for (int64_t i = 0; i < kCount; ++i) {
      wrong += !is_same_number<uint16_t>(std::bit_cast<EigenHalf>(rounded.data<Half>()[i].bits),
                                         EigenHalf(values[i]));
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(HalfCasts, AgreeWithEigenOnEveryNumberAndTie) {
  expect_casts_like_eigen<tg::Float16, Eigen::half>();
  expect_casts_like_eigen<tg::BFloat16, Eigen::bfloat16>();
}

}  // namespace
}  // namespace test
