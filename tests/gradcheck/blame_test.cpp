// What a failed check says of the cause.

#include "tests/gradcheck/common.h"

namespace test {
namespace {

using GradcheckBlame = LeakChecked;

std::string site_of(int line) { return __FILE__ ":" + std::to_string(line); }

tg::CustomOp right_square() {
  return square_with([](auto x, auto g) { return 2 * x * g; });
}

TEST_F(GradcheckBlame, NamesTheOneWrongCallAmongMany) {
  const tg::CustomOp square = right_square();
  const tg::CustomOp wrong = scaling(1.01);
  int line = 0;
  const auto model = [&](const Tensors& in) {
    Tensor h = in[0];
    for (int layer = 0; layer < 6; ++layer) {
      h = tg::tanh(tg::matmul(square({h})[0] + h, in[1]));
      if (layer == 3) h = wrong({h})[0], line = __LINE__;
    }
    // This one leads to no output.
    scaling(5)({h});
    return tg::sum(h);
  };
  for (const bool fast : {false, true}) {
    const auto report =
        tg::gradcheck(model, {drawn({2, 3}) / 2, drawn({3, 3}) / 2}, {.fast = fast});
    EXPECT_EQ(report.op, "scaling");
    EXPECT_EQ(report.site, site_of(line));
    EXPECT_TRUE(says(report, WrongGradient, {site_of(line), "constant factor: 1.01 times"}));
    EXPECT_EQ(report.diagnosis.find("square"), std::string::npos);
    EXPECT_EQ(report.diagnosis.find("5 times"), std::string::npos);
  }
}

TEST_F(GradcheckBlame, GivesTheLineThatMadeAnOpWhichIsCheckedDirectly) {
  const auto copy = [](tg::CustomContext& /*context*/, const Tensors& in) { return in; };
  const auto none = [](tg::CustomContext& /*context*/, const Tensors& /*g*/) { return Tensors(1); };
  const tg::CustomOp op("stop", copy, none);
  EXPECT_EQ(tg::gradcheck(op, doubles({1})).site, site_of(__LINE__ - 1));
}

TEST_F(GradcheckBlame, SaysWhatFormTheErrorHas) {
  const Tensor weight = drawn({3, 3});
  const Tensor rows = tensor({2, 0, 2});
  const auto has_form = [&](const std::string& form, const tg::TensorFunction& forward,
                            const Slope& backward, DType dtype = DType::Float64) {
    const tg::CustomOp op = op_with("mine", forward, backward);
    const Tensor at = tg::sin(drawn({3, 3}, dtype));
    return says(tg::gradcheck(OF_X(tg::sin(op({x})[0])), at), WrongGradient, {"mine", form});
  };
  const auto cosine = [](const Tensor& x) { return tg::cos(x); };
  const auto product = [&](const Tensor& x) { return tg::matmul(x, weight); };
  const auto pick = [&](const Tensor& x) { return tg::index_select(x, rows); };
  EXPECT_TRUE(has_form("wrong sign", cosine, [](auto x, auto g) { return tg::sin(x) * g; }));
  EXPECT_TRUE(has_form("0.5 times", cosine, [](auto x, auto g) { return -tg::sin(x) * g / 2; }));
  EXPECT_TRUE(has_form("all zeros", cosine, [](auto, auto) { return Tensor(); }));
  EXPECT_TRUE(has_form("incoming gradient", cosine, [](auto x, auto) { return -tg::sin(x); }));
  EXPECT_TRUE(
      has_form("zero at some", cosine, [](auto x, auto g) { return -tg::sin(tg::relu(x)) * g; }));
  EXPECT_TRUE(has_form(
      "conjugate", cosine, [](auto x, auto g) { return -tg::sin(x) * g; }, DType::Complex128));
  EXPECT_TRUE(
      has_form("its transpose", product, [&](auto, auto g) { return tg::matmul(g, weight); }));
  EXPECT_TRUE(has_form("is transposed", product,
                       [&](auto, auto g) { return tg::matmul(weight, tg::transpose(g)); }));
  EXPECT_TRUE(has_form("duplicates", pick, [&](auto x, auto g) {
    return tg::index_copy(tg::zeros_like(x), rows, 0, g);
  }));
  EXPECT_TRUE(has_form("input 0 is wrong", cosine, [](auto x, auto g) { return x * g; }));
}

TEST_F(GradcheckBlame, KeepsTheStridesOfTheInputs) {
  const tg::CustomOp flat = square_with([](const Tensor& x, const Tensor& g) {
    for (int64_t i = 0; i < x.numel(); ++i) g.data<double>()[i] *= 2 * x.data<const double>()[i];
    return g;
  });
  const Tensor at = drawn({4, 6});
  EXPECT_TRUE(tg::gradcheck(flat, at));
  for (const Tensor& strided : {tg::transpose(at), at[{tg::Slice(), tg::Slice(0, 6, 2)}],
                                at[tg::Slice({}, {}, -1)], at[{tg::Slice(), tg::Slice(0, 5)}]}) {
    EXPECT_TRUE(says(tg::gradcheck(flat, strided), WrongGradient, {"square", "contiguous"}));
    EXPECT_TRUE(tg::gradcheck(flat, strided, {.adaptive = false}));
    EXPECT_TRUE(tg::gradcheck(right_square(), strided));
  }
  EXPECT_TRUE(tg::gradcheck(flat, tg::broadcast_to(at[0], {2, 6})));
}

TEST_F(GradcheckBlame, FindsFaultsThatShowOnlyInsideTheFunction) {
  Tensor cached;
  const tg::CustomOp caching = op_with(
      "caching", [&](const Tensor& x) { return tg::sin(cached = x.clone()); },
      [&](auto, auto g) { return tg::cos(cached) * g; });
  const Tensor at = drawn(Shape{3});
  EXPECT_TRUE(tg::gradcheck(caching, at, {.fast = true}));
  EXPECT_TRUE(says(tg::gradcheck(OF_X(caching(caching({x}))), at), WrongGradient,
                   {"caching", "changed since its forward"}));

  const tg::CustomOp clipping =
      square_with([](auto x, auto g) { return 2 * x * tg::clip(g, -9, 9); });
  EXPECT_TRUE(says(tg::gradcheck(OF_X(100 * clipping({x})[0]), at), WrongGradient,
                   {"square", "not linear"}));
  // This is right for the negative, single gradients that the full check sends.
  const tg::CustomOp one_signed = square_with([](auto x, auto g) { return -2 * x * tg::abs(g); });
  EXPECT_EQ(tg::gradcheck(one_signed, drawn(Shape{8})).op, "square");
}

TEST_F(GradcheckBlame, SparesAnOpThatIsRightWhereTheFunctionUsesIt) {
  // For symmetric matrices only.
  const tg::CustomOp trace_of_square = op_with(
      "symmetric", [](const Tensor& x) { return tg::sum(x * tg::transpose(x)); },
      [](auto x, auto g) { return 2 * g * (2 * tg::triu(x, 1) + x * tg::eye(3)); });
  const auto of_symmetric = [&](const Tensor& x) {
    return trace_of_square({x + tg::transpose(x)});
  };
  const Tensor at = drawn({3, 3});
  EXPECT_FALSE(tg::gradcheck(trace_of_square, at + tg::transpose(at)));
  EXPECT_TRUE(tg::gradcheck(OF_X(of_symmetric(x)), at));
  const auto report = tg::gradcheck(OF_X(scaling(2)(of_symmetric(x))), at);
  EXPECT_EQ(report.op, "scaling");
  EXPECT_EQ(report.diagnosis.find("symmetric"), std::string::npos);
}

TEST_F(GradcheckBlame, SparesAnOpWhoseGradientCancels) {
  const auto softmax = [](const Tensors& in) {
    const Tensor weights = tg::exp(in[0] - scaling(0)({tg::max(in[0])})[0]);
    return weights / tg::sum(weights);
  };
  for (double spread = 1; spread < 40; ++spread) {
    EXPECT_TRUE(says(tg::gradcheck(softmax, spread * drawn(Shape{5})), Passed)) << spread;
  }
}

TEST_F(GradcheckBlame, SeesInAnOpWhatTheWholeFunctionHides) {
  const Tensor at = doubles({0.5, 0.25});
  for (const bool fast : {false, true}) {
    const auto drowned = [&](double factor) {
      return tg::gradcheck(OF_X(1e20 + scaling(factor)({x})[0]), at, {.fast = fast});
    };
    EXPECT_TRUE(says(drowned(1), Inconclusive));
    EXPECT_TRUE(says(drowned(2), WrongGradient, {"scaling", "cannot show it"}));
    EXPECT_TRUE(says(drowned(0), WrongGradient, {"scaling", "all zeros"}));
  }
}

TEST_F(GradcheckBlame, NamesAHookThatChangesAGradient) {
  int line = 0;
  const auto hooked = [&](const Tensors& in) {
    const Tensor h = tg::tanh(in[0]);
    h.register_hook([](const Tensor& /*gradient*/) {});
    h.register_hook([](const Tensor& gradient) { return -gradient; }), line = __LINE__;
    return right_square()({h});
  };
  const auto report = tg::gradcheck(hooked, drawn(Shape{3}));
  EXPECT_EQ(report.op, "hook on tanh");
  EXPECT_EQ(report.site, site_of(line));
  EXPECT_TRUE(says(report, WrongGradient, {"wrong sign"}));
}

TEST_F(GradcheckBlame, PointsOutTheCutThatMatters) {
  const auto blames = [&](const std::string& words, const tg::TensorFunction& factor) {
    const auto function = [&](const Tensors& in) {
      const Tensor& x = in[0];
      // None of these changes the gradient.
      const Tensor shifted = x - tg::max(x).detach();
      for (int i = 0; i < 20; ++i) static_cast<void>(tg::min(x).item<double>());
      shifted.register_hook([](const Tensor& gradient) { return gradient * (1 + 1e-9); });
      return right_square()({tg::softmax(shifted, 0) * factor(x)});
    };
    const auto report = tg::gradcheck(function, doubles({2, 1, 0.5}));
    EXPECT_EQ(report.op + report.site, "");
    return says(report, WrongGradient, {words});
  };
  EXPECT_TRUE(blames("the cause is detach() of the result of exp, of shape [3]",
                     [](const Tensor& x) { return tg::exp(x).detach(); }));
  EXPECT_TRUE(blames("the cause is item() of the result of sum",
                     [](const Tensor& x) { return doubles({tg::sum(x).item<double>()}); }));
  EXPECT_TRUE(blames("the cause is to_vector() of an input",
                     [](const Tensor& x) { return tg::from_vector(x.to_vector<double>()); }));
  EXPECT_TRUE(blames("may be an unrecorded sin of an input", [](const Tensor& x) {
    const tg::NoGradGuard no_grad;
    return tg::sin(x);
  }));
  EXPECT_TRUE(blames("without create_graph",
                     [](const Tensor& x) { return tg::grad(tg::sum(x * x), x)[0]; }));
  EXPECT_TRUE(blames("data()", [](const Tensor& x) { return doubles({*x.data<const double>()}); }));
}

TEST_F(GradcheckBlame, NamesTheOpThatMakesANaN) {
  const auto masked = tg::gradcheck(OF_X(tg::where(x > 0, tg::sqrt(x), x)), doubles({1, -1}));
  EXPECT_EQ(masked.op, "sqrt");
  EXPECT_TRUE(says(masked, NotFinite, {"strong_zero"}));
  const tg::CustomOp dividing = square_with([](auto x, auto g) { return 2 * x * x / x * g; });
  EXPECT_EQ(tg::gradcheck(OF_X(tg::sin(dividing({x})[0] + x)), doubles({1, 0})).op, "square");
}

TEST_F(GradcheckBlame, WorksAtTheSecondOrderInModulesAndUnderRecompute) {
  const Tensor at = drawn({2, 3});
  const tg::CustomOp cut = square_with([](auto x, auto g) { return 2 * x.detach() * g; });
  tg::GradcheckReport second;
  warnings_of([&] { second = tg::gradgradcheck(OF_X(tg::sin(cut(scaling(1)({x}))[0])), at); });
  EXPECT_EQ(second.op, "square");
  EXPECT_TRUE(says(second, WrongGradient, {"second derivative"}));

  // The op uses the module's weight, which is Float64 only during a call.
  tg::nn::Linear layer(3, 3);
  const tg::CustomOp untransposed = op_with(
      "project", [&](const Tensor& x) { return tg::matmul(x, layer.weight); },
      [&](auto, auto g) { return tg::matmul(g, layer.weight.to(g.dtype())); });
  layer.weight.requires_grad_(false);
  EXPECT_EQ(tg::gradcheck(layer, OF_X(untransposed({layer(x)})), at).op, "project");

  const tg::CustomOp wrong = scaling(3);
  const auto segment = [&](const Tensors& in) { return tg::sin(wrong({tg::exp(in[0])})[0]); };
  EXPECT_EQ(tg::gradcheck(OF_X(tg::recompute(segment, {x})), at).op, "scaling");
}

}  // namespace
}  // namespace test
