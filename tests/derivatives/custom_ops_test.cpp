#include "tests/derivatives/common.h"

namespace test {
namespace {

using tg::CustomContext;

class CustomTangents : public LeakChecked {};

/// From (a, b) to (a * b, argmax(a), exp(a)).
tg::CustomOp product_and_exp(tg::CustomFunction backward, const tg::CustomOpOptions& options = {}) {
  const auto forward = [](CustomContext& context, const Tensors& in) {
    const Tensor power = tg::exp(in[0]);
    context.save_for_backward({in[0], in[1], power});
    return Tensors{in[0] * in[1], tg::argmax(in[0]), power};
  };
  return {"product_and_exp", forward, std::move(backward), options};
}

Tensors recorded_backward(CustomContext& context, const Tensors& g) {
  const Tensors& saved = context.saved_tensors();
  return {g[0] * saved[1] + g[2] * saved[2], g[0] * saved[0]};
}

Tensors unrecorded_backward(CustomContext& context, const Tensors& g) {
  return recorded_backward(context, {g[0], g[1], g[2].detach()});
}

Tensors own_jvp(CustomContext& context, const Tensors& t) {
  const Tensors& saved = context.saved_tensors();
  return {t[0] * saved[1] + t[1] * saved[0], Tensor(), t[0] * saved[2]};
}

tg::TensorFunction through(const tg::CustomOp& op) {
  return [op](const Tensor& x) {
    const Tensors out = op({x, x[0]});
    return tg::concat({out[0], out[2], op({x, tg::tensor(2.0)})[0]});
  };
}

Tensor forward_jacobian(const tg::TensorFunction& f, const Tensor& x, bool create_graph = false) {
  return tg::jacobian(f, x, {JacobianMode::Forward, create_graph});
}

TEST_F(CustomTangents, ComeFromARecordedBackwardOrAJvp) {
  for (const tg::CustomOp& op :
       {product_and_exp(recorded_backward), product_and_exp(recorded_backward, {.jvp = own_jvp})}) {
    const tg::TensorFunction f = through(op);
    EXPECT_TRUE(warnings_of([&] {
                  expect_true_jacobian(f, normal({3}));
                  expect_true_jacobian(
                      [&](const Tensor& x) { return forward_jacobian(f, x, true); }, normal({3}));
                }).empty());
  }
  expect_true_jacobian(through(product_and_exp(unrecorded_backward, {own_jvp, true})), normal({3}));
}

TEST_F(CustomTangents, UseTheJvpThatIsGiven) {
  const auto same = [](CustomContext&, const Tensors& in) { return in; };
  const tg::CustomOp op("op", same, same, {.jvp = [](CustomContext&, const Tensors& t) {
                          return Tensors{t[0] *= 7};
                        }});
  EXPECT_TRUE(
      has_values(forward_jacobian([&](const Tensor& x) { return op({x})[0] + x; }, normal({2})),
                 {8, 0, 0, 8}));
}

TEST_F(CustomTangents, AreRefusedWithoutEitherWhileJacobiansUseReverseMode) {
  const Tensor x = normal({3});
  for (const tg::CustomOp& op :
       {product_and_exp(unrecorded_backward),
        product_and_exp(recorded_backward, {.once_differentiable = true})}) {
    const tg::TensorFunction f = through(op);
    EXPECT_TRUE(
        throws<AutogradError>([&] { forward_jacobian(f, x); }, {"product_and_exp: it has no jvp"}));
    const Tensor expected = differences_of(f, x);
    EXPECT_TRUE(is_close(tg::jacobian(f, x), expected, 1e-7));
    EXPECT_TRUE(is_close(dense_of(tg::sparse_jacobian(f, x), {9, 3}), expected, 1e-7));
    const Tensor w = x.clone().requires_grad_();
    EXPECT_TRUE(is_close(tg::per_sample_grad(f(w), w)[0], expected, 1e-7));
  }
}

TEST_F(CustomTangents, AreNotDerivedFromABackwardThatTheTapeCannotStandFor) {
  const auto centred = [](const Tensor& x) { return x - tg::mean(x); };
  const auto inner_pass = [=](const Tensor& g) {
    const tg::EnableGradGuard recording;
    const Tensor x = tg::zeros_like(g).requires_grad_();
    return tg::grad(centred(x), x, {.grad_outputs = {g}})[0];
  };
  const auto expect_reverse = [](const tg::TensorFunction& backward) {
    const tg::CustomOp op(
        "op", [](CustomContext&, const Tensors& in) { return in; },
        [=](CustomContext&, const Tensors& g) { return Tensors{backward(g[0])}; });
    const auto f = [&](const Tensor& x) { return op({x})[0] * 0.25; };
    EXPECT_TRUE(
        throws<AutogradError>([&] { forward_jacobian(f, normal({2})); }, {"it has no jvp"}));
    EXPECT_TRUE(is_identical(tg::jacobian(f, normal({2}))[0], backward(doubles({0.25, 0}))));
    const Tensor x = leaf({1, 2});
    const Tensor seed = doubles({NAN, 0.125});
    EXPECT_TRUE(
        has_values(tg::grad(op({x})[0], x, {.grad_outputs = {seed}, .strong_zero = true})[0],
                   backward(seed).to_vector<double>()));
  };
  expect_reverse(inner_pass);
  expect_reverse([=](const Tensor& g) { return inner_pass(g) + g; });
  expect_reverse([](const Tensor& g) { return tg::clip(g, -5, 5); });
}

TEST_F(CustomTangents, HaveStrongZerosEvenIfTheOpCallsItself) {
  const Tensor slopes = doubles({HUGE_VAL, NAN, 2});
  const tg::CustomOp* self = nullptr;
  const auto scale = [&](CustomContext&, const Tensors& in) { return Tensors{in[0] * slopes}; };
  const auto again = [&](CustomContext&, const Tensors& in) { return (*self)(in); };
  const std::vector<double> expected = {HUGE_VAL, 0, 0, 0, NAN, 0, 0, 0, 2};
  const tg::CustomOp with_jvp("scale", scale, scale, {.jvp = scale});
  for (const JacobianMode mode : kModes) {
    EXPECT_TRUE(has_values(tg::jacobian([&](const Tensor& x) { return with_jvp({x})[0]; },
                                        normal({3}), {.mode = mode}),
                           expected));
  }
  const tg::CustomOp recursive("scale", scale, again);
  self = &recursive;
  EXPECT_EQ(tg::jvp(recursive, normal({3}), doubles({1, 1, 3})).tangents[0][2].item<double>(), 6);
}

TEST_F(CustomTangents, HaveNoSecondDerivativeIfOnceDifferentiable) {
  const tg::TensorFunction f = through(product_and_exp(recorded_backward, {own_jvp, true}));
  const auto slopes = [&](const Tensor& x) { return forward_jacobian(f, x, true); };
  EXPECT_TRUE(
      throws<AutogradError>([&] { tg::jacobian(slopes, normal({2})); }, {"once_differentiable"}));
  EXPECT_TRUE(throws<AutogradError>(
      [&] { tg::hessian([&](const Tensor& x) { return tg::sum(f(x)); }, normal({2})); },
      {"once_differentiable"}));
}

TEST_F(CustomTangents, AreCheckedForCountAndShape) {
  const auto returning = [](const Tensors& tangents) {
    const auto jvp = [=](CustomContext&, const Tensors&) { return tangents; };
    return [=] {
      forward_jacobian(through(product_and_exp(recorded_backward, {.jvp = jvp})), normal({3}));
    };
  };
  EXPECT_TRUE(throws<tg::ValueError>(returning({}), {"product_and_exp: ", "0 tangents for 3"}));
  EXPECT_TRUE(
      throws<tg::ShapeError>(returning({tg::ones({2}), Tensor(), Tensor()}), {"[2] for output 0"}));
}

}  // namespace
}  // namespace test
