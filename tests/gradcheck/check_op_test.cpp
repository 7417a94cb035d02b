#include <tapegrad/detail/interrupts.h>
#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

#include "tests/support/expect.h"

namespace test::op_checks {
namespace {

using tg::CheckOpReport, tg::CustomContext, tg::CustomOp, tg::DType, tg::Shape, tg::Tensor;
using Tensors = std::vector<Tensor>;
using Names = std::vector<std::string>;
using In = const Tensors&;
using enum tg::OpCheckOutcome;

Tensor sample(const Shape& shape, DType dtype = DType::Float64) {
  tg::Generator generator(static_cast<uint64_t>(shape.numel() + shape.ndim()));
  return tg::randn(shape, dtype, generator);
}

Names named(const CheckOpReport& report, tg::OpCheckOutcome outcome) {
  Names names;
  for (const tg::OpCheck& check : report.checks) {
    if (check.outcome == outcome) names.push_back(check.name);
  }
  return names;
}

testing::AssertionResult has(const CheckOpReport& report, const Names& failed, const Names& skipped,
                             const Names& words = {}) {
  const std::string text = to_string(report);
  const auto is_said = [&](const std::string& part) {
    return text.find(part) != std::string::npos;
  };
  return testing::AssertionResult(
             named(report, Failed) == failed && named(report, Skipped) == skipped &&
             static_cast<bool>(report) == failed.empty() && std::ranges::all_of(words, is_said))
         << text;
}

/// a² b and its rules, each of which a test may replace with a faulty one.
struct Product {
  std::function<Tensor(CustomContext&, In)> forward = [](CustomContext&, In in) {
    return in[0] * in[0] * in[1];
  };
  tg::CustomFunction backward = [](CustomContext& context, In g) {
    return slopes(context.saved_tensors(), g[0]);
  };
  tg::CustomOpOptions options = {.jvp = [](CustomContext& context, In t) {
    const Tensors parts = slopes(context.saved_tensors(), tg::tensor(1));
    return Tensors{parts[0] * t[0] + parts[1] * t[1]};
  }};

  static Tensors slopes(In in, const Tensor& g) {
    return {2 * g * in[0] * in[1], g * in[0] * in[0]};
  }

  CheckOpReport check(In inputs = {sample({3, 4}), sample(Shape{4})}) const {
    const auto saving = [this](CustomContext& context, In in) {
      context.save_for_backward(in);
      return Tensors{forward(context, in)};
    };
    return tg::check_op(CustomOp("product", saving, backward, options), inputs);
  }
};

/// The product with `spoil(inputs, result)` for its result.
template <class Spoil>
Product with_result(Spoil spoil) {
  return {.forward = [=](CustomContext&, In in) { return spoil(in, in[0] * in[0] * in[1]); }};
}

/// The product, whose gradients go through `spoil(context, gradients)`.
template <class Spoil>
Product with_gradients(Spoil spoil) {
  return {.backward = [=](CustomContext& context, In g) {
    Tensors gradients = Product::slopes(context.saved_tensors(), g[0]);
    spoil(context, gradients);
    return gradients;
  }};
}

/// What a kernel reads if it ignores the strides.
Tensor misread(const Tensor& x) {
  return x.numel() == 0 ? x : tg::from_blob(x.data<const void>(), x.shape(), x.dtype()).clone();
}

TEST(CheckOp, PrintsALineForEachCheck) {
  std::ostringstream out;
  out << Product().check();
  EXPECT_EQ(out.str(),
            "check_op passed\n"
            "  passed   first order\n"
            "  passed   second order\n"
            "  passed   forward mode\n"
            "  passed   strided inputs\n"
            "  passed   each input alone\n"
            "  passed   empty inputs\n"
            "  passed   inputs unchanged\n"
            "  passed   thread counts\n");
  const CheckOpReport mixed{{{"one", Skipped, "why"}, {"two", Failed, "a\n  b\n"}}};
  EXPECT_EQ(to_string(mixed),
            "check_op failed\n  skipped  one: why\n  FAILED   two\n    a\n      b\n");
}

TEST(CheckOp, PassesOurOwnOps) {
  const Tensor x = sample({3, 4});
  const Tensor z = sample({2, 3}, DType::Complex64);
  const Tensor square = sample({3, 3}) + 4 * tg::eye(3);
  const std::pair<tg::GradcheckFunction, Tensors> cases[] = {
      {[](In in) { return in[0]; }, {x}},
      {[](In in) { return tg::transpose(in[0]); }, {x.to(DType::Float16)}},
      {[](In in) { return tg::sum(in[0]); }, {sample({2, 3, 4})}},
      {[](In in) { return tg::mean(in[0], 0) * in[1]; }, {x, sample(Shape{4})}},
      {[](In in) { return tg::sum(in[0]) + tg::sum(in[1] * in[1]); }, {x, sample(Shape{5})}},
      {[](In in) { return tg::max(in[0], 1); }, {x}},
      {[](In in) { return tg::matmul(in[0], in[1]); }, {x, sample({4, 2})}},
      {[](In in) { return tg::linear(in[0], in[1], in[2]); }, {x, sample({2, 4}), Tensor()}},
      {[](In in) { return tg::index_select(in[0], in[1]); }, {x, tg::tensor({2, 0, 2, 1, 0})}},
      {[](In in) { return tg::where(in[0], in[1], 0); }, {x > 0, x}},
      {[](In in) { return tg::sort(in[0]); }, {x}},
      {[](In in) { return tg::softmax(in[0], -1); }, {x}},
      {[](In in) { return tg::cross_entropy(in[0], in[1]); }, {x, tg::tensor({3, 0, 1})}},
      {[](In in) { return tg::inv(in[0]); }, {square}},
      {[](In in) { return tg::solve(in[0], in[1]); }, {square, x}},
      {[](In in) { return tg::exp(in[0]) * tg::conj(in[1]); }, {z, z + 1}},
      {[](In in) { return tg::abs(in[0] * in[1]); }, {z, sample(Shape{3})}},
      {[](In in) {
         return Tensors{tg::sin(in[0]), tg::argsort(in[0]), {}, tg::sum(in[0])};
       },
       {x}},
      {[](In in) { return in[0] * tg::rand_like(in[0]); }, {x}},
      {[](In in) { return in[0] * in[0]; }, {x, sample(Shape{2})}},
      {[](In in) { return tg::tanh(in[0]); }, {tg::zeros({0, 2})}},
  };
  for (const auto& [function, inputs] : cases) {
    EXPECT_TRUE(has(tg::check_op(function, inputs), {}, {})) << "on " << inputs[0];
  }
}

TEST(CheckOp, SaysWhatDoesNotApply) {
  const Names derivatives = {"first order", "second order", "forward mode"};
  EXPECT_TRUE(has(tg::check_op([](In in) { return tg::argsort(in[0]); }, sample({2, 3})), {},
                  derivatives, {"no output is floating"}));
  EXPECT_TRUE(has(tg::check_op([](In in) { return in[0] * 2; }, tg::arange(4)), {}, derivatives,
                  {"no input is floating"}));
  EXPECT_TRUE(has(tg::check_op([](In in) { return tg::exp(in[0]); }, tg::tensor(0.5)), {},
                  {"empty inputs"}, {"no input has an axis"}));
  EXPECT_TRUE(has(tg::check_op([](In in) { return tg::max(in[0]); }, sample({2, 3})), {},
                  {"empty inputs"}, {"refused with shapes [0, 3]: max: "}));
}

TEST(CheckOp, TakesCancellationForRounding) {
  // The derivatives of the first, and the values of the second, are nothing but noise.
  const tg::GradcheckFunction functions[] = {
      [](In in) { return tg::sum(tg::softmax(in[0], -1), -1); },
      [](In in) { return tg::sum(in[0] - tg::mean(in[0], -1, true), -1); }};
  for (const tg::GradcheckFunction& function : functions) {
    for (const int64_t columns : {2, 3, 7, 40}) {
      const Names passed = named(tg::check_op(function, sample({3, columns})), Passed);
      EXPECT_EQ(std::ranges::count(passed, "forward mode"), 1) << columns;
      EXPECT_EQ(std::ranges::count(passed, "strided inputs"), 1) << columns;
    }
  }
}

TEST(CheckOp, FindsAWrongBackward) {
  Product op = with_gradients([](CustomContext&, Tensors& g) { g[1] = 2 * g[1]; });
  op.options = {};
  EXPECT_TRUE(has(op.check(), {"first order"}, {}, {"gradcheck failed", "input 1"}));
}

TEST(CheckOp, FindsAnUnrecordedBackwardUnlessItIsMarked) {
  Product op = with_gradients([](CustomContext&, Tensors& g) { g[0] = g[0].detach(); });
  warnings_of(
      [&] { EXPECT_TRUE(has(op.check(), {"second order"}, {}, {"gradgradcheck failed"})); });
  op.options.once_differentiable = true;
  EXPECT_TRUE(has(op.check(), {}, {"second order"}, {"product: it is once_differentiable\n"}));
  op.options.jvp = nullptr;
  EXPECT_TRUE(has(op.check(), {}, {"second order", "forward mode"}, {"product: it has no jvp\n"}));
}

TEST(CheckOp, FindsAWrongJvpAtAnyScale) {
  Product op;
  op.options.jvp = [right = op.options.jvp](CustomContext& context, In t) {
    return right(context, {t[0], 1.01 * t[1]});
  };
  EXPECT_TRUE(has(op.check(), {"forward mode"}, {}, {"output 0 with respect to input 1: "}));
  for (const double scale : {1e-60, 1e60}) {
    const Tensors inputs = {scale * sample({3, 4}), scale * sample(Shape{4})};
    EXPECT_EQ(op.check(inputs).checks[2].outcome, Failed);
    EXPECT_EQ(Product().check(inputs).checks[2].outcome, Passed);
  }
}

TEST(CheckOp, DoesNotTakeAnErraticJvpForRounding) {
  Product op;
  tg::Generator generator;
  op.options.jvp = [&](CustomContext&, In t) { return Tensors{tg::randn_like(t[0], generator)}; };
  EXPECT_TRUE(has(op.check(), {"forward mode"}, {}));
}

TEST(CheckOp, FindsAJvpThatTakesOneTangentAtATime) {
  Product op;
  op.options.jvp = [right = op.options.jvp](CustomContext& context, In t) {
    return right(context, {t[0], context.needs_grad(0) ? 0 * t[1] : t[1]});
  };
  EXPECT_TRUE(has(op.check(), {"forward mode"}, {}, {"with respect to all inputs"}));
}

TEST(CheckOp, FindsEachMistakeWithStrides) {
  const auto expect_found = [](auto is_misread, const std::string& words) {
    const Product op = with_result([=](In in, const Tensor& right) {
      return is_misread(in[0], in[1]) ? misread(in[0]) * in[0] * in[1] : right;
    });
    EXPECT_TRUE(has(op.check(), {"strided inputs"}, {}, {words + ": output 0: "}));
  };
  using X = const Tensor&;
  expect_found([](X, X) { return true; }, "input 0 transposed");
  expect_found([](X a, X) { return a.strides()[1] == 2; }, "input 0 with gaps");
  expect_found([](X a, X) { return a.strides()[1] == 1; }, "input 0 with gaps between rows");
  expect_found([](X a, X) { return a.strides()[0] < 0; }, "input 0 reversed");
  expect_found([](X a, X) { return a.strides()[0] == 0; }, "broadcast along the first axis");
  expect_found([](X a, X) { return a.strides()[1] == 0; }, "broadcast along the last axis");
  expect_found([](X, X b) { return !b.is_contiguous(); }, "all inputs with gaps");

  const Product aligned = with_result([](In in, const Tensor& right) {
    if (reinterpret_cast<uintptr_t>(in[1].data<const void>()) % 16 == 0) return right;
    return in[1].is_contiguous() ? throw std::logic_error("misaligned") : right;
  });
  EXPECT_TRUE(
      has(aligned.check(), {"strided inputs"}, {}, {"input 1 at an offset: it threw: misaligned"}));
}

TEST(CheckOp, FindsStridesIgnoredByBackwardOrInIndices) {
  const Product op = with_gradients([](CustomContext& context, Tensors& g) {
    const Tensor& b = context.saved_tensors()[1];
    if (!b.is_contiguous()) g[0] = g[0] / b * misread(b);
  });
  EXPECT_TRUE(
      has(op.check(), {"strided inputs"}, {}, {"input 1 with gaps: the gradient of input 0: "}));
  const auto pick = [](In in) { return tg::index_select(in[0], misread(in[1])); };
  EXPECT_TRUE(has(tg::check_op(pick, {sample({3, 2}), tg::tensor({2, 1, 2, 1})}),
                  {"strided inputs"}, {}, {"input 1 with gaps: output 0"}));
}

TEST(CheckOp, FindsAskingForTheWrongGradient) {
  const Product op = with_gradients([](CustomContext& context, Tensors& g) {
    if (!context.needs_grad(0)) g[1] = Tensor();
  });
  EXPECT_TRUE(has(op.check(), {"each input alone"}, {},
                  {"when only input 1 requires grad: the gradient of input 1: 4 of 4"}));
  const Product lazy{.forward = [](CustomContext& context, In in) {
    return context.needs_grad(0) || context.needs_grad(1) ? in[0] * in[0] * in[1] : in[0] * in[1];
  }};
  EXPECT_TRUE(has(lazy.check(), {"each input alone"}, {}, {"when no input requires grad"}));
}

TEST(CheckOp, TellsARefusalOfEmptyInputsFromAFault) {
  const auto throwing = [](auto error) {
    return with_result([=](In, const Tensor& y) { return y.numel() == 0 ? throw error : y; })
        .check();
  };
  EXPECT_TRUE(has(throwing(std::invalid_argument("no rows")), {}, {"empty inputs"}, {"no rows"}));
  EXPECT_TRUE(has(throwing(std::out_of_range("row 0")), {"empty inputs"}, {},
                  {"with shapes [0, 4], [4]: it threw: row 0"}));
}

TEST(CheckOp, FindsEachMistakeInAnEmptyBackward) {
  const auto with_empty = [](auto gradient) {
    return with_gradients([=](CustomContext&, Tensors& g) {
             if (g[0].size(0) == 0) g[1] = gradient();
           })
        .check();
  };
  EXPECT_TRUE(has(with_empty([] { return tg::full(Shape{4}, NAN); }), {"empty inputs"}, {},
                  {"the gradient of input 1: 4 of 4", "is nan, expected 0"}));
  EXPECT_TRUE(has(with_empty([] { return tg::ones(Shape{4}); }), {"empty inputs"}, {}));
  EXPECT_TRUE(has(with_empty([] { return tg::zeros(Shape{0}); }), {"empty inputs"}, {},
                  {"returned shape [0]"}));
  EXPECT_TRUE(has(with_empty([]() -> Tensor { throw tg::ShapeError("late"); }), {"empty inputs"},
                  {}, {"it threw: late"}));

  // The sum is zero whatever the scale is, but the backward takes a mean of nothing.
  const CustomOp scaled_sum(
      "scaled_sum",
      [](CustomContext& context, In in) {
        context.save_for_backward(in);
        return Tensors{tg::sum(in[0]) * in[1]};
      },
      [](CustomContext& context, In g) {
        In in = context.saved_tensors();
        return Tensors{tg::broadcast_to(g[0] * in[1], in[0].shape()),
                       g[0] * tg::mean(in[0]) * in[0].numel()};
      });
  EXPECT_TRUE(
      has(tg::check_op(scaled_sum, {sample(Shape{3}), tg::tensor(2.0)}), {"empty inputs"}, {}));
}

TEST(CheckOp, FindsWritesThroughPointers) {
  const Tensors inputs = {sample({3, 4}), sample(Shape{4}), tg::tensor(7), tg::tensor(0.0)};
  const auto padded = [&](Product op) {
    op.backward = [two = op.backward](CustomContext& context, In g) {
      Tensors gradients = two(context, g);
      gradients.resize(4);
      return gradients;
    };
    op.options.once_differentiable = true;
    return op.check(inputs);
  };
  const auto count_down = [](In in, const Tensor& y) {
    return y * ((*in[2].data<int64_t>())-- / 7);
  };
  Product counting = with_result(count_down);
  EXPECT_TRUE(has(padded(counting), {"inputs unchanged"}, {"second order"},
                  {"forward wrote to input 2", "is 6, expected 7"}));
  const auto negate = [](CustomContext& context, Tensors&) {
    *context.saved_tensors()[3].data<double>() = -0.0;
  };
  EXPECT_TRUE(has(padded(with_gradients(negate)), {"inputs unchanged"}, {"second order"},
                  {"backward wrote to input 3: the sign of a zero"}));
  EXPECT_EQ(inputs[2].item<int64_t>(), 7);
  EXPECT_FALSE(std::signbit(inputs[3].item<double>()));
}

TEST(CheckOp, FindsOneBitThatDependsOnTheThreads) {
  const ThreadCount three(3);
  const auto at = [](int threads) { return tg::get_num_threads() == threads ? 1 + 0x1p-52 : 1; };
  EXPECT_TRUE(has(with_result([=](In, const Tensor& y) { return y * at(2); }).check(),
                  {"thread counts"}, {}, {"2 threads against 1: output 0"}));
  EXPECT_TRUE(has(with_gradients([=](CustomContext&, Tensors& g) { g[0] = g[0] * at(5); }).check(),
                  {"thread counts"}, {}, {"5 threads against 1: the gradient of input 0"}));
  EXPECT_EQ(tg::get_num_threads(), 3);
}

TEST(CheckOp, LetsAnInterruptThroughAndCleansUp) {
  struct Stop : std::exception {};
  const ThreadCount three(3);
  const tg::GeneratorState before = tg::default_generator().state();
  tg::detail::set_exception_classifier([](const std::exception& error) {
    using enum tg::detail::ThrownFor;
    return dynamic_cast<const Stop*>(&error) != nullptr ? Interrupt : Fault;
  });
  const auto stopping_if = [](auto condition) {
    with_result([=](In, const Tensor& y) {
      tg::rand(Shape{1});
      return condition(y) ? throw Stop() : y;
    }).check();
  };
  EXPECT_THROW(stopping_if([](const Tensor&) { return tg::get_num_threads() == 5; }), Stop);
  EXPECT_THROW(stopping_if([](const Tensor& y) { return y.numel() == 0; }), Stop);
  tg::detail::set_exception_classifier(nullptr);
  EXPECT_EQ(tg::get_num_threads(), 3);
  EXPECT_EQ(tg::default_generator().state(), before);
}

TEST(CheckOp, LeavesTheCallersStateAlone) {
  const Tensor x = sample({2, 3}, DType::Float32).requires_grad_();
  const Tensor w = sample(Shape{3}).requires_grad_();
  const Tensor captured = tg::exp(w);
  const tg::GeneratorState before = tg::default_generator().state();
  {
    const tg::NoGradGuard no_grad;
    const tg::DetectAnomalyGuard anomalies;
    const auto f = [&](In in) {
      EXPECT_EQ(in[0].dtype(), DType::Float64);
      return tg::mean(in[0] * captured * tg::rand(Shape{3}));
    };
    EXPECT_TRUE(has(tg::check_op(f, x), {}, {}));
    EXPECT_FALSE(tg::is_grad_enabled());
  }
  EXPECT_FALSE(x.has_grad() || w.has_grad());
  EXPECT_EQ(x.version(), 0);
  EXPECT_EQ(tg::default_generator().state(), before);
  EXPECT_NO_THROW(tg::sum(captured).backward());
}

TEST(CheckOp, ChecksLargeInputsInFewCalls) {
  int64_t calls = 0;
  const auto f = [&](In in) { return ++calls, tg::sum(tg::tanh(in[0]), 1); };
  EXPECT_TRUE(has(tg::check_op(f, sample({100, 100})), {}, {}));
  EXPECT_LT(calls, 1000);
}

TEST(CheckOp, ComparesInFloat32IfAsked) {
  const auto f = [](In in) { return tg::matmul(tg::softmax(in[0], -1), in[1]); };
  const CheckOpReport report =
      tg::check_op(f, {sample({3, 20}), sample({20, 2})}, {.dtype = DType::Float32});
  EXPECT_TRUE(has(report, {}, {}));
}

TEST(CheckOp, ThrowsForThePlainCallAndForBadArguments) {
  const Tensor x = sample({2, 3});
  const auto same = [](In in) { return in; };
  EXPECT_TRUE(throws<tg::ShapeError>(
      [&] { tg::check_op([](In in) { return tg::matmul(in[0], in[0]); }, x); }, {"matmul"}));
  EXPECT_THROW(with_gradients([](CustomContext&, Tensors& g) { g.pop_back(); }).check(),
               tg::AutogradError);
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::check_op(nullptr, x); }, {"check_op", "empty"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::check_op([](In) { return Tensor(); }, x); },
                                     {"check_op", "no tensor"}));
  EXPECT_TRUE(
      throws<tg::ValueError>([&] { tg::check_op(same, x, {.eps = -1}); }, {"check_op", "eps -1"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::check_op(same, x, {.dtype = DType::Int32}); },
                                     {"check_op", "Int32", "Float64 or Float32"}));
}

}  // namespace
}  // namespace test::op_checks
