#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <cmath>
#include <numbers>

#include "tests/support/relative.h"

namespace test {
namespace {

TEST(Extremes, AConfidentRowKeepsItsSmallLossAndGradient) {
  for (const auto& [gap, dtype] : {std::pair{17.0, DType::Float32}, {50.0, DType::Float64}}) {
    const double rest = std::exp(-gap);
    const Tensor logits = doubles({0, -gap}).to(dtype);
    expect_digits([](auto& x) { return tg::cross_entropy(x, tg::tensor(0)); }, logits, {rest},
                  {-rest, rest});
    // As one row, and as enough columns for their own kernels.
    for (const int64_t columns : {1, 19}) {
      const auto spread = [=](const Tensor& x) {
        return tg::broadcast_to(tg::unsqueeze(x, 1), {2, columns});
      };
      expect_digits([&](auto& x) { return tg::mean(tg::log_softmax(spread(x), 0)[0]); }, logits,
                    {-rest}, {rest, -rest});
      expect_digits([&](auto& x) { return tg::mean(tg::softmax(spread(x), 0)[0]); }, logits, {1},
                    {rest, -rest});
    }
  }
}

TEST(Extremes, AShareOfZeroPassesNoGradient) {
  // The root's slope at the masked share is infinite.
  expect_digits([](auto& x) { return tg::sum(tg::sqrt(tg::softmax(x, 0))); },
                tg::tensor({std::log(9.0), std::log(16.0), -HUGE_VAL}), {1.4}, {0.048, -0.048, 0});
}

TEST(Extremes, ASoftmaxThatIsNotUsedMayBeNan) {
  const Tensor logits = tg::tensor({{0.0, -HUGE_VAL}, {0.0, -HUGE_VAL}});
  for (const int64_t copies : {1, 19}) {
    const auto spread = [=](const Tensor& x) {
      return tg::broadcast_to(tg::unsqueeze(x, 2), {2, 2, copies});
    };
    expect_digits([&](auto& x) { return tg::mean(tg::softmax(spread(x), 0)[0][0]); }, logits, {0.5},
                  {0.25, 0, -0.25, 0});
    expect_digits([&](auto& x) { return tg::mean(tg::log_softmax(spread(x), 0)[0][0]); }, logits,
                  {-std::numbers::ln2}, {0.5, 0, -0.5, 0});
  }
}

TEST(Extremes, CrossEntropySkipsWhatHasNoWeight) {
  const double ln2 = std::numbers::ln2;
  for (const double odd : {HUGE_VAL, -HUGE_VAL, double{NAN}}) {
    const Tensor logits = tg::tensor({{0.0, 0.0}, {1.0, odd}});
    const Tensor weight = tg::tensor({2.0, 0.0});
    expect_digits(
        [&](auto& x) {
          return tg::cross_entropy(x, tg::tensor({0, 1}), {.weight = weight});
        },
        logits, {ln2}, {-0.5, 0.5, 0, 0});
    expect_digits(
        [](auto& x) {
          return tg::cross_entropy(x, tg::tensor({0, -100}), {.label_smoothing = 0.5});
        },
        logits, {ln2}, {-0.25, 0.25, 0, 0});
  }
  const tg::DetectAnomalyGuard no_nan_on_the_way;
  const tg::CrossEntropyOptions banned{.label_smoothing = 0.75,
                                       .weight = tg::tensor({1.0, 1.0, 0.0})};
  expect_digits([&](auto& x) { return tg::cross_entropy(x, tg::tensor(0), banned); },
                tg::tensor({0.0, 0.0, -HUGE_VAL}), {0.75 * ln2}, {-0.125, 0.125, 0});
  expect_digits(
      [](auto& x) {
        return tg::cross_entropy(x, tg::tensor({1, 1}));
      },
      tg::tensor({{3e38, -3e38}, {0.0, 0.0}}), {3e38}, {0.5, -0.5, 0.25, -0.25});
}

}  // namespace
}  // namespace test
