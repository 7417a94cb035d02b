#include <tapegrad/custom_op.h>

#include <functional>

#include "tests/autograd/common.h"

namespace test {
namespace {

using UnrecordedBackward = LeakChecked;
using CubeSlope = std::function<Tensor(const Tensor& g, const Tensor& x)>;

Tensor cubed(const Tensor& x, const CubeSlope& slope, const tg::CustomOpOptions& options = {}) {
  const tg::CustomOp cube(
      "my_cube",
      [](tg::CustomContext& context, const Tensors& in) -> Tensors {
        context.save_for_backward(in);
        return {in[0] * in[0] * in[0]};
      },
      [slope](tg::CustomContext& context, const Tensors& grads) -> Tensors {
        return {slope(grads[0], context.saved_tensors()[0])};
      },
      options);
  return cube({x})[0];
}

Tensor recorded_slope(const Tensor& g, const Tensor& x) { return 3 * g * x * x; }

Tensor raw_slope(const Tensor& g, const Tensor& x) {
  *g.data<double>() *= 3 * *x.data<const double>() * *x.data<const double>();
  return g;
}

Tensor slope_of(const Tensor& y, const Tensor& x) {
  return tg::grad(y, x, {.create_graph = true})[0];
}

TEST_F(UnrecordedBackward, WarnsUnderCreateGraphAndNamesTheOp) {
  const std::vector<CubeSlope> slopes = {
      raw_slope, [](auto& g, auto& x) { return recorded_slope(g, x.detach()); },
      [](auto& g, const Tensor& x) { return g * 3 * std::pow(x.item<double>(), 2); },
      [](auto& g, auto& x) {
        const tg::NoGradGuard no_grad;
        return recorded_slope(g, x);
      },
      [](auto& g, auto& x) {
        const Tensor factor = [&] {
          const tg::NoGradGuard no_grad;
          return 3 * x * x;
        }();
        return g * factor;
      }};
  for (const CubeSlope& slope : slopes) {
    // With a factor of x outside it, the op's incoming gradient is tracked too.
    for (const bool scaled : {false, true}) {
      const Tensor x = leaf({2});
      const Tensor y = (scaled ? cubed(x, slope) * x : cubed(x, slope)) + x * x;
      EXPECT_TRUE(warnings_of([&] { tg::grad(y, x, {.retain_graph = true}); }).empty());
      const auto raised =
          warnings_of([&] { EXPECT_TRUE(has_values(slope_of(y, x), {scaled ? 36.0 : 16.0})); });
      ASSERT_EQ(raised.size(), 1);
      EXPECT_TRUE(raised[0].starts_with("my_cube: ")) << raised[0];
    }
  }
}

TEST_F(UnrecordedBackward, ARecordedOneIsSilentAndRight) {
  const Tensor x = leaf({2});
  const auto second = [&] {
    EXPECT_TRUE(has_values(slope_of(slope_of(cubed(x, recorded_slope) + x * x, x), x), {14}));
  };
  EXPECT_TRUE(warnings_of(second).empty());
}

TEST_F(UnrecordedBackward, OnceDifferentiableRefusesOnlyThePassesThatNeedIt) {
  const Tensor x = leaf({2}), other = leaf({5});
  const Tensor first = slope_of(cubed(x, raw_slope, {.once_differentiable = true}) + x * x, x);
  EXPECT_TRUE(has_values(first, {16}));
  EXPECT_TRUE(throws<AutogradError>([&] { tg::grad(first, x); }, {"my_cube", "once_diff"}));
  EXPECT_TRUE(throws<AutogradError>([&] { first.backward(); }, {"my_cube"}));
  EXPECT_FALSE(x.has_grad());
  EXPECT_TRUE(has_values(tg::grad(first * other, other)[0], {16}));
}

}  // namespace
}  // namespace test
