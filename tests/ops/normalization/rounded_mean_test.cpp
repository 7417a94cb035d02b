#include <tapegrad/maths.h>
#include <tapegrad/normalization.h>
#include <tapegrad/views.h>

#include <cmath>
#include <numbers>

#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

/// Both ops, over all of a vector.
Tensor normalize(const Tensor& x, bool by_batch, double eps) {
  if (!by_batch) return tg::layer_norm(x, x.shape(), {}, {}, {.eps = eps});
  return tg::squeeze(
      tg::batch_norm(tg::unsqueeze(x, 1), {}, {}, {}, {}, {.training = true, .eps = eps}));
}

TEST(Extremes, EqualElementsAreNormalizedToZero) {
  for (const bool by_batch : {false, true}) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      for (const double value : {0.03, 54321.7, 1.1e10, 3e38}) {
        EXPECT_TRUE(has_values(normalize(tg::full({768}, value, dtype), by_batch, 1e-5),
                               std::vector<double>(768)))
            << value;
      }
    }
  }
}

TEST(Extremes, NormalizationIgnoresOffsetAndScale) {
  // For [0, 0, 1] the results are [-1, -1, 2] / sqrt(2).
  const double root = std::numbers::sqrt2;
  const auto check = [&](double offset, double unit, DType dtype) {
    const Tensor x = doubles({offset, offset, offset + unit}).to(dtype);
    for (const bool by_batch : {false, true}) {
      EXPECT_TRUE(has_digits(normalize(x, by_batch, 0), {-1 / root, -1 / root, root}));
      const Tensor leaf = x.detach().requires_grad_();
      for (const bool create_graph : {false, true}) {
        const Tensor gradient =
            tg::grad(normalize(leaf, by_batch, 0)[0], leaf, {.create_graph = create_graph})[0];
        EXPECT_TRUE(is_close(gradient.detach().to(DType::Float64) * unit,
                             doubles({0.75 * root, -0.75 * root, 0}), 1e-5))
            << offset << ' ' << unit;
      }
    }
  };
  check(0x1p24, 2, DType::Float32);
  check(0x1p53, 2, DType::Float64);
  for (const double unit : {1e-30, 1e20}) check(0, unit, DType::Float32);
  for (const double unit : {1e-200, 1e200}) check(0, unit, DType::Float64);
}

TEST(Extremes, ARowThatIsNotUsedReachesNoWeight) {
  const Tensor x = tg::tensor({{1.0, 3.0}, {double{NAN}, 0.0}});
  expect_digits([&](auto& weight) { return tg::layer_norm(x, {2}, weight)[0]; }, tg::full({2}, 2.0),
                {-2, 2}, {-1, 1});
}

TEST(Extremes, RunningStatisticsTakeOnlyTheirShare) {
  const auto moved = [](const Tensor& x, double start, double momentum) {
    Tensor running = tg::full({2, 1}, start);
    tg::batch_norm(tg::unsqueeze(x, 1), running[0], running[1], {}, {},
                   {.training = true, .momentum = momentum});
    return running;
  };
  EXPECT_TRUE(has_digits(moved(tg::tensor({3e19, -3e19}), 0, 0.1), {0, 1.8e38}));
  EXPECT_TRUE(
      has_values(moved(tg::full({777}, 1.1e10), HUGE_VAL, 1), {static_cast<float>(1.1e10), 0}));
  EXPECT_TRUE(has_values(moved(tg::tensor({HUGE_VAL, 1.0}), 2, 0), {2, 2}));
}

}  // namespace
}  // namespace test
