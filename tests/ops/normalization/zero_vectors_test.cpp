#include <tapegrad/normalization.h>

#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

TEST(ZeroVectors, AreDividedByEps) {
  const Tensor zeros = tg::zeros({1, 2});
  const Tensor other = tg::tensor({{3.0, 4.0}});
  for (const double eps : {1e-8, 1e-30}) {
    expect_digits([&](auto& x) { return tg::normalize(x, {.eps = eps}); }, zeros, {0, 0},
                  {1 / eps, 1 / eps});
    expect_digits([&](auto& x) { return tg::cosine_similarity(x, other, {.eps = eps}); }, zeros,
                  {0}, {0.6 / eps, 0.8 / eps});
    expect_digits([&](auto& x) { return tg::cosine_similarity(zeros, x, {.eps = eps}); }, other,
                  {0}, {0, 0});
  }
  // Float16 itself holds neither default.
  const Tensor halves = zeros.to(DType::Float16);
  EXPECT_TRUE(has_values(tg::normalize(halves), {0, 0}));
  EXPECT_TRUE(has_values(tg::cosine_similarity(halves, halves), {0}));
}

TEST(ZeroVectors, RmsNormAddsTheEpsilonOfTheComputeDType) {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    const double slope = std::sqrt(dtype == DType::Float64 ? 0x1p52 : 0x1p23);
    expect_digits([](auto& x) { return tg::rms_norm(x, {2}); }, tg::zeros({2}, dtype), {0, 0},
                  {slope, slope}, 0.004);
  }
}

}  // namespace
}  // namespace test
