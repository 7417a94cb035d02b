#include "tests/gradcheck/common.h"

namespace test {
namespace {

using Gradcheck = LeakChecked;

/// Its gradient is too large by half at one element.
tg::CustomOp square_wrong_at(int64_t row, int64_t column) {
  return square_with([=](const Tensor& x, const Tensor& g) {
    Tensor gradient = 2 * x * g;
    gradient.at({row, column}) *= 1.5;
    return gradient;
  });
}

TEST_F(Gradcheck, FailsOnAWrongBackwardAndNamesTheEntry) {
  const tg::CustomOp wrong = square_wrong_at(1, 0);
  const Tensors inputs{tensor({0}), tensor({{1., 2.}, {3., 4.}})};
  const auto report = tg::gradcheck(OF_X(wrong({in[1]})), inputs);
  EXPECT_FALSE(report);
  EXPECT_EQ(report.verdict, WrongGradient);
  EXPECT_EQ(report.input.index, (Shape{1, 0}));
  const std::string text =
      "gradcheck failed with a wrong gradient: 15 of 16 comparisons agree\n"
      "  worst: output 0 at [1, 0] with respect to input 1 at [1, 0]\n"
      "  analytic 9, numerical 6, tolerance 0.0006\n";
  EXPECT_TRUE(to_string(report).starts_with(text)) << report;
  EXPECT_EQ(to_string(tg::gradcheck(OF_X(wrong({in[1]})), inputs, {.adaptive = false})), text);
}

TEST_F(Gradcheck, CatchesSubtleMistakes) {
  for (const bool fast : {false, true}) {
    const auto verdict = [&](const Tensor& x, auto backward) {
      return tg::gradcheck(square_with(backward), x, {.fast = fast}).verdict;
    };
    const Tensor real = tensor(3.0);
    const Tensor complex = tensor({Complex(1, 2)});
    EXPECT_EQ(verdict(real, [](auto x, auto g) { return 2 * x * g; }), Passed);
    EXPECT_EQ(verdict(real, [](auto x, auto g) { return 2.001 * x * g; }), WrongGradient);
    EXPECT_EQ(verdict(real, [](auto x, auto) { return 2 * x; }), WrongGradient);
    EXPECT_EQ(verdict(real, [](auto, auto) { return Tensor(); }), WrongGradient);
    EXPECT_EQ(verdict(real, [](auto, auto g) { return g * NAN; }), NotFinite);
    EXPECT_EQ(verdict(complex, [](auto x, auto g) { return 2 * tg::conj(x) * g; }), Passed);
    EXPECT_EQ(verdict(complex, [](auto x, auto g) { return 2 * x * g; }), WrongGradient);
    EXPECT_EQ(tg::gradcheck(OF_X(x * x.detach()), real, {.fast = fast}).verdict, WrongGradient);
    EXPECT_EQ(tg::gradcheck(OF_X(x.detach()), real, {.fast = fast}).verdict, WrongGradient);
    EXPECT_EQ(tg::gradcheck(OF_X(tg::log(-x)), real, {.fast = fast}).verdict, NotFinite);
    EXPECT_FALSE(tg::gradcheck(OF_X(x + x.detach() + 1e14), real, {.fast = fast}));
  }
}

TEST_F(Gradcheck, TellsAKinkFromAWrongGradient) {
  const Tensor at_zero = tensor({1.0, 0.0});
  const auto report = tg::gradcheck(OF_X(tg::relu(x)), at_zero);
  EXPECT_FALSE(report);
  EXPECT_EQ(report.verdict, Kink);
  EXPECT_EQ(report.left_slope, 0);
  EXPECT_EQ(report.right_slope, 1);
  EXPECT_NE(to_string(report).find("0 on the left and 1 on the right"), std::string::npos);
  EXPECT_EQ(tg::gradcheck(OF_X(tg::relu(x)), tensor(3e-7), {.adaptive = false}).verdict, Kink);
  EXPECT_EQ(tg::gradcheck(OF_X(tg::relu(x)), tensor(3e-7)).verdict, Passed);
  EXPECT_EQ(tg::gradcheck(OF_X(tg::floor(x)), at_zero).verdict, Kink);
  EXPECT_EQ(tg::gradcheck(OF_X(tg::sort(x)), tensor({2.0, 2.0, 2.0})).verdict, Kink);
  EXPECT_EQ(tg::gradcheck(OF_X(tg::sign(x)), at_zero).verdict, Kink);
  EXPECT_EQ(tg::gradcheck(OF_X(tg::relu(x) * x.detach() + tg::relu(x)), at_zero).verdict,
            WrongGradient);
}

TEST_F(Gradcheck, FastModeTracesOneWrongEntryInFewCalls) {
  const Tensor large = tg::reshape(tg::linspace(1, 2, 20'000), {100, 200});
  const tg::CustomOp wrong = square_wrong_at(71, 123);
  int calls = 0;
  EXPECT_TRUE(tg::gradcheck(OF_X(++calls, tg::tanh(x) * x), large, {.fast = true}));
  EXPECT_LE(calls, 4);
  const auto report = tg::gradcheck(OF_X(++calls, wrong({x})), large, {.fast = true});
  EXPECT_LT(calls, 120);
  EXPECT_EQ(report.verdict, WrongGradient);
  EXPECT_EQ(report.input.index, (Shape{71, 123}));
  EXPECT_EQ(report.output.index, (Shape{71, 123}));
}

TEST_F(Gradcheck, SecondOrderFindsABackwardThatCannotBeDifferentiated) {
  const tg::CustomOp cut = square_with([](auto x, auto g) { return 2 * x.detach() * g; });
  const Tensor point = tensor({1.0, 2.0});
  EXPECT_TRUE(tg::gradcheck(cut, point));
  const auto report = tg::gradgradcheck(cut, point);
  EXPECT_EQ(report.verdict, WrongGradient);
  EXPECT_TRUE(to_string(report).starts_with("gradgradcheck failed"));
  EXPECT_TRUE(tg::gradgradcheck(square_with([](auto x, auto g) { return 2 * x * g; }), point));
}

TEST_F(Gradcheck, TakesAnyKindOfFunction) {
  const Tensors inputs{tensor({{1.5, -2}, {3, 0.5}}, DType::Float16), tensor({1, 1}), tensor(2.0)};
  const tg::NoGradGuard no_grad;
  const std::vector<tg::GradcheckFunction> functions{
      OF_X(x),
      OF_X(tg::transpose(x)[0]),
      OF_X(tg::multiply_(x.clone(), x)),
      OF_X(tg::index_select(x, in[1]) * in[2]),
      OF_X(tg::ones({2}, DType::Float64)),
      OF_X(Tensors{tg::argmax(x), tg::sum(x * x), x[tg::Slice(0, 0)], x * Complex(1, 2)}),
      OF_X(tg::grad(tg::sum(tg::exp(x)), x, {.create_graph = true}))};
  for (size_t i = 0; i < functions.size(); ++i) {
    for (const bool fast : {false, true}) {
      const auto first = tg::gradcheck(functions[i], inputs, {.fast = fast});
      EXPECT_TRUE(first && first.checked > 0) << i << ": " << first;
      const auto second = tg::gradgradcheck(functions[i], inputs, {.fast = fast});
      EXPECT_TRUE(second && second.checked > 0) << i << ": " << second;
    }
  }
  EXPECT_TRUE(tg::gradcheck(OF_X(x * x), tensor({1e12, -3e5})));
}

TEST_F(Gradcheck, LeavesEverythingElseAlone) {
  const Tensor input = tensor({1.0, 2.0}).requires_grad_();
  input.set_grad(tensor({5.0, 6.0}));
  const Tensor weight = tensor(3.0, DType::Float64).requires_grad_();
  const Tensor squared = weight * weight;
  const tg::GeneratorState state = tg::default_generator().state();
  EXPECT_TRUE(tg::gradcheck(OF_X(x * weight * squared), input, {.fast = true}));
  EXPECT_TRUE(tg::gradgradcheck(OF_X(x * x * squared), input));
  EXPECT_EQ(input.version(), 0);
  EXPECT_TRUE(has_values(input.grad(), {5, 6}));
  EXPECT_FALSE(weight.has_grad());
  EXPECT_EQ(tg::default_generator().state(), state);
  squared.backward();
  EXPECT_TRUE(has_values(weight.grad(), {6}));
}

TEST_F(Gradcheck, RefusesWhatItCannotJudge) {
  const Tensor point = tensor({0.0, 1.0});
  const auto run = [&](const tg::GradcheckFunction& function, tg::GradcheckOptions options = {}) {
    return [=] { (void)tg::gradcheck(function, point, options); };
  };
  EXPECT_TRUE(throws<tg::DTypeError>(run(OF_X(x.to(DType::Float32))), {"gradcheck:", "widen"}));
  EXPECT_TRUE(
      throws<tg::DTypeError>(run(OF_X(x), {.dtype = DType::Float16}), {"dtype", "Float32"}));
  EXPECT_TRUE(throws<tg::ValueError>(run(OF_X(x * tg::rand_like(x))), {"seed"}));
  EXPECT_TRUE(throws<tg::ShapeError>(run(OF_X(tg::masked_select(x, x > 0))), {"shapes"}));
  EXPECT_TRUE(throws<tg::ValueError>(run(OF_X(Tensor())), {"no tensor"}));
  EXPECT_TRUE(throws<tg::ValueError>(run(nullptr), {"empty function"}));
  EXPECT_TRUE(throws<tg::ValueError>(run(OF_X(x), {.eps = 0}), {"eps"}));
  EXPECT_TRUE(throws<tg::ShapeError>(run(OF_X(tg::reshape(x, {3}))), {"reshape:"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { (void)tg::gradcheck(OF_X(x), tensor({1})); }));
}

}  // namespace
}  // namespace test
