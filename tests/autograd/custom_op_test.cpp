#include <tapegrad/custom_op.h>
#include <tapegrad/gradcheck.h>
#include <tapegrad/indexing_grad.h>

#include <cmath>

#include "tests/autograd/common.h"

namespace test {
namespace {

using tg::CustomContext;
using CustomOps = LeakChecked;

/// (a, b) to (a * b, exp(a), a > 0). It saves two inputs and an output.
tg::CustomOp product_and_exp() {
  return {"product_and_exp",
          [](CustomContext& context, const Tensors& in) {
            EXPECT_FALSE(tg::is_grad_enabled());
            Tensors out = {in[0] * in[1], tg::exp(in[0]), in[0] > 0};
            context.save_for_backward({in[0], in[1], out[1]});
            return out;
          },
          [](CustomContext& context, const Tensors& g) {
            const Tensors& saved = context.saved_tensors();
            return Tensors{g[0] * saved[1] + g[1] * saved[2],
                           context.needs_grad(1) ? g[0] * saved[0] : Tensor()};
          }};
}

Tensors pass_through(CustomContext& /*context*/, const Tensors& tensors) { return tensors; }

TEST_F(CustomOps, HaveDerivativesOfAnyOrderThroughSeveralInputsAndOutputs) {
  const tg::CustomOp op = product_and_exp();
  const auto function = [&](const Tensors& in) {
    const Tensors out = op(in);
    return Tensors{out[0] * out[1], out[1]};
  };
  const Tensors inputs = {doubles({0.5, -1}), doubles({2, 3})};
  EXPECT_TRUE(static_cast<bool>(tg::gradcheck(function, inputs)));
  EXPECT_TRUE(static_cast<bool>(tg::gradgradcheck(function, inputs)));
}

TEST_F(CustomOps, GetZerosForAnUnusedOutput) {
  const Tensor a = leaf({1});
  const Tensors out = product_and_exp()({a, doubles({5})});
  EXPECT_FALSE(out[2].requires_grad());
  out[0].backward();
  EXPECT_TRUE(has_values(a.grad(), {5}));
  EXPECT_TRUE(throws<AutogradError>([&] { out[1].backward(); }, {"retain_graph"}));
}

TEST_F(CustomOps, HaveTheirSavedTensorsChecked) {
  const Tensors out = product_and_exp()({leaf({1}), leaf({5})});
  out[1] += 1;
  EXPECT_TRUE(throws<AutogradError>([&] { out[0].backward(); }, {"product_and_exp", "add_"}));
}

TEST_F(CustomOps, CopyAnOutputThatSharesMemoryWithAnInput) {
  const Tensor x = leaf({1, 2});
  const Tensor y = tg::CustomOp("same", pass_through, pass_through)({x})[0];
  y *= 3;
  tg::sum(y).backward();
  EXPECT_TRUE(has_values(x, {1, 2}));
  EXPECT_TRUE(has_values(x.grad(), {3, 3}));
}

TEST_F(CustomOps, DoNotLetBackwardChangeATensorThatTheyReturn) {
  const Tensor constant = doubles({1, 1});
  const tg::CustomOp op("constant", pass_through,
                        [&](CustomContext&, const Tensors&) { return Tensors{constant}; });
  const Tensor x = leaf({1, 2});
  const Tensor y = x.clone();
  y.at(0) = 0;
  tg::sum(op({y})[0] + op({y})[0]).backward();
  EXPECT_TRUE(has_values(x.grad(), {0, 2}));
  EXPECT_TRUE(has_values(constant, {1, 1}));
}

TEST_F(CustomOps, CanWrapThePublicBackwardKernels) {
  const Tensor index = tg::tensor({2, 0, 2});
  const tg::CustomOp put(
      "put",
      [&](CustomContext& context, const Tensors& in) {
        context.save_for_backward(in);
        context.state() = tg::PutAlongAxisOptions{tg::Reduce::Mul};
        return Tensors{tg::put_along_axis(in[0], index, in[1], 0, {tg::Reduce::Mul})};
      },
      [&](CustomContext& context, const Tensors& g) {
        const Tensors& in = context.saved_tensors();
        const auto options = std::any_cast<tg::PutAlongAxisOptions>(context.state());
        const tg::WriteGrads grads = tg::put_along_axis_grad(in[0], index, in[1], g[0], 0, options);
        return Tensors{grads.x_grad, grads.values_grad};
      });
  const auto report = tg::gradgradcheck(put, {doubles({1, 2, 3}), doubles({0, 5, 6})});
  EXPECT_TRUE(static_cast<bool>(report)) << report;
}

TEST_F(CustomOps, NameTheirMistakes) {
  const Tensor x = leaf({1, 2});
  const auto backward_with = [&](const Tensors& gradients) {
    const tg::CustomOp op("mine", pass_through, [&](auto&, auto&) { return gradients; });
    tg::sum(op({x})[0]).backward();
  };
  EXPECT_TRUE(throws<AutogradError>([&] { backward_with({}); }, {"mine", "0 gradients"}));
  EXPECT_TRUE(throws<tg::ShapeError>(
      [&] {
        backward_with({doubles({1, 2, 3})});
      },
      {"mine", "[3]"}));
  const tg::CustomOp writer(
      "writer", [](auto&, const Tensors& in) { return Tensors{tg::add_(in[0], 1)}; }, pass_through);
  EXPECT_TRUE(throws<AutogradError>([&] { writer({x.clone()}); }, {"writer", "input 0"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { writer({Tensor()}); }, {"writer"}));
  const tg::DetectAnomalyGuard detect;
  EXPECT_TRUE(throws<AutogradError>([&] { backward_with({doubles({NAN, 0})}); }, {"mine", "NaN"}));
}

TEST_F(CustomOps, KeepTheirNameAsTextInAGraph) {
  const tg::CustomOp op("a\"];\nb\\", pass_through, pass_through);
  EXPECT_NE(tg::to_graphviz(op({leaf({1})})).find(R"(label="a\"]; b\\\nFloat64[1]")"),
            std::string::npos);
}

}  // namespace
}  // namespace test
