#include "tests/derivatives/common.h"

namespace test {
namespace {

class Jvp : public LeakChecked {};
class Jacobian : public LeakChecked {};

TEST_F(Jvp, GivesOutputsAndTheirTangents) {
  const auto f = [](const Tensors& in) {
    return Tensors{in[0] * in[1], tg::ones({2}), tg::argmax(in[0]), in[0], in[0][in[2]]};
  };
  const auto [outputs, tangents] = tg::jvp(f, {doubles({1, 2}), doubles({3, 4}), tg::tensor({1})},
                                           {tg::tensor({1.0, 10.0}), Tensor(), Tensor()});
  EXPECT_TRUE(has_values(outputs[0], {3, 8}));
  EXPECT_TRUE(is_identical(tangents[0], doubles({3, 40})));
  EXPECT_TRUE(is_identical(tangents[1], tg::zeros({2})));
  EXPECT_TRUE(is_identical(tangents[2], tg::tensor(0)));
  EXPECT_TRUE(has_values(tangents[3], {1, 10}));
  EXPECT_TRUE(has_values(tangents[4], {10}));
  for (const Tensor& x : outputs) EXPECT_FALSE(x.requires_grad());
}

TEST_F(Jvp, LeavesItsArgumentsAndStoredGradientsAlone) {
  const Tensor x = leaf({1, 2});
  const Tensor w = leaf({3, 4});
  const Tensor v = doubles({1, 1});
  const auto f = [&](const Tensors& in) {
    const Tensor y = tg::exp(in[0]);
    in[0] *= w;
    y.at(0) = 0;
    return Tensors{in[0], in[0], y};
  };
  const tg::NoGradGuard no_grad;
  const Tensors tangents = tg::jvp(f, x, v).tangents;
  EXPECT_TRUE(is_close(tangents[2], doubles({0, std::exp(2)}), 1e-15));
  tangents[1].at(0) = 9;
  EXPECT_TRUE(has_values(tangents[0], {3, 4}));
  EXPECT_TRUE(has_values(x, {1, 2}) && has_values(v, {1, 1}));
  EXPECT_FALSE(x.has_grad() || w.has_grad() || tg::is_grad_enabled());
  tg::jvp([](const Tensors& in) { return in[0]; }, x, v).tangents[0].at(0) = 9;
  EXPECT_TRUE(has_values(v, {1, 1}));
}

TEST_F(Jvp, TakesACapturedInputForAConstant) {
  const Tensor x = leaf({3});
  EXPECT_TRUE(has_values(
      tg::jvp([&](const Tensors& in) { return in[0] * x; }, x, doubles({1})).tangents[0], {3}));
}

TEST_F(Jvp, RefusesBadArguments) {
  const auto f = [](const Tensors& in) { return in[0]; };
  const Tensor x = doubles({1, 2});
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] {
        tg::jvp(f, x, {x, x});
      },
      {"jvp: ", "2 tangents for 1"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::jvp(f, x, x[0]); }, {"tangent 0", "[2]"}));
  EXPECT_TRUE(
      throws<tg::DTypeError>([&] { tg::jvp(f, x, x.to(DType::Complex64)); }, {"Complex64"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::jvp(f, tg::arange(2), x); }, {"Int64"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::jvp(f, Tensor(), x); }, {"jvp: "}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::jvp(nullptr, x, x); }, {"f is empty"}));
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] { tg::jvp([](const Tensors&) { return Tensor(); }, x, x); }, {"undefined"}));
}

TEST_F(Jacobian, HasTheOutputsAxesAndThenTheInputs) {
  const auto f = [](const Tensor& x) {
    return tg::matmul(tg::transpose(x), tg::sin(x))[Slice(0, 2)];
  };
  for (const JacobianMode mode : kModes) {
    EXPECT_EQ(tg::jacobian(f, normal({4, 3}), {.mode = mode}).shape(), (Shape{2, 3, 4, 3}));
    EXPECT_EQ(tg::jacobian(f, normal({0, 3}), {.mode = mode}).shape(), (Shape{2, 3, 0, 3}));
    EXPECT_TRUE(
        is_identical(tg::jacobian(tg::square, tg::tensor(3.0), {.mode = mode}), tg::tensor(6.0)));
    EXPECT_TRUE(is_identical(
        tg::jacobian([](const Tensor& x) { return x > 0; }, normal({2}), {.mode = mode}),
        tg::zeros({2, 2}, DType::Float64)));
    EXPECT_EQ(tg::jacobian([](const Tensor& x) { return x.to(DType::Float16); }, tg::ones({2}),
                           {.mode = mode})
                  .dtype(),
              DType::Float32);
  }
  expect_true_jacobian(f, normal({4, 3}));
}

TEST_F(Jacobian, FollowsViewsWritesAndBranches) {
  expect_true_jacobian(
      [](const Tensor& x) {
        const Tensor h = tg::zeros({4, 3}, DType::Float64);
        const Tensor last = h[-1];
        h.at(0) = x[0];
        for (int64_t t = 0; t < 3; ++t) {
          h.at(t + 1) = h[t][0].item<double>() > 0 ? tg::tanh(h[t] * x[1]) : h[t] + x[1];
          h.at({t, Slice({}, {}, -1)}) *= h[t];
        }
        x.at({0, 1}) = last[2];
        return tg::concat({h, x});
      },
      normal({2, 3}));
}

TEST_F(Jacobian, FollowsFusedFunctionsAndLayers) {
  const auto fused =
      tg::fuse([](const Tensors& in) { return tg::exp(in[0] * in[1]) * in[2] + in[0]; });
  expect_true_jacobian([&](const Tensor& x) { return fused({x[0][0], x, x[1]}); }, normal({2, 3}));
  expect_true_jacobian(
      [&](const Tensor& x) {
        return tg::nn::mse_loss(x[0], x[1]) * tg::nn::mse_loss(x, x[0][0] * x);
      },
      normal({2, 3}));
  tg::nn::LSTM lstm(2, 3, {.bidirectional = true});
  tg::nn::GRU gru(6, 2);
  lstm.to(DType::Float64);
  gru.to(DType::Float64);
  const auto recurrent = [&](const Tensor& x) {
    return gru(lstm(x).output, tg::unsqueeze(x[0], 0)).output;
  };
  expect_true_jacobian(recurrent, normal({3, 2, 2}));
  EXPECT_EQ(tg::sparse_jacobian(recurrent, normal({3, 5, 2})).passes, 6);
}

TEST_F(Jacobian, RunsARecomputedFunctionAgainOnceASweep) {
  int calls = 0;
  const auto steps = [&](const Tensors& in) {
    return ++calls, tg::sin(tg::exp(in[0]) * tg::roll(in[0], 1));
  };
  const auto f = [&](const Tensor& x) { return tg::recompute(steps, tg::recompute(steps, x))[0]; };
  expect_true_jacobian(f, normal({6}));
  calls = 0;
  tg::jacobian(f, normal({6}));
  EXPECT_EQ(calls, 4);
}

TEST_F(Jacobian, OfALargeBandedFunctionCostsItsBand) {
  const Tensor w = leaf({3});
  const auto f = [&](const Tensor& x) {
    Tensor y = x;
    for (int step = 0; step < 5; ++step) y = tg::sin(y) + w * tg::roll(y, 1);
    return y;
  };
  const Tensor x = normal({20, 30});
  const int64_t before = tg::memory_stats().total_bytes;
  const Tensor found = tg::jacobian(f, x);
  EXPECT_LT(tg::memory_stats().total_bytes - before, 2 * found.numel() * 8);
  const Tensor expected = tg::jacobian(f, x, {JacobianMode::Forward, true});
  EXPECT_TRUE(is_close(found, expected, 1e-12));
  EXPECT_TRUE(is_close(tg::grad(tg::sum(tg::jacobian(f, x, {.create_graph = true})), w)[0],
                       tg::grad(tg::sum(expected), w)[0], 1e-12));
}

TEST_F(Jacobian, TakesLargeOnesInBatches) {
  const Tensor x = normal({3001});
  const auto f = [](const Tensor& at) { return tg::cumsum(tg::square(at)); };
  const Tensor expected = tg::tril(2 * x);
  for (const JacobianMode mode : {JacobianMode::Forward, JacobianMode::Reverse}) {
    tg::reset_peak_memory();
    const int64_t before = tg::memory_stats().live_bytes;
    const Tensor found = tg::jacobian(f, x, {.mode = mode});
    EXPECT_LT(tg::memory_stats().peak_bytes - before, 3 * found.numel() * 8 / 2);
    EXPECT_TRUE(tg::all(found == expected).item<bool>());
  }
}

TEST_F(Jacobian, RefusesWhatCannotFitBeforeAnyWork) {
  const Tensor x = tg::zeros({3'000'000});
  int calls = 0;
  const auto f = [&](const Tensor& at) { return ++calls, at * 2; };
  const int64_t before = tg::memory_stats().total_bytes;
  EXPECT_TRUE(throws<tg::OutOfMemoryError>([&] { tg::hessian(f, x); },
                                           {"hessian: ", "36000 GB", "sparse_hessian"}));
  EXPECT_EQ(calls, 0);
  EXPECT_TRUE(throws<tg::OutOfMemoryError>([&] { tg::jacobian(f, x); },
                                           {"3000000 by 3000000", "sparse_jacobian"}));
  EXPECT_LT(tg::memory_stats().total_bytes - before, 3 * x.numel() * 4);
}

TEST_F(Jacobian, RefusesComplexAndIntegerTensors) {
  const Tensor x = normal({2});
  const auto to_complex = [](const Tensor& at) { return tg::sum(at).to(DType::Complex128); };
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::jacobian(to_complex, x); },
                                     {"jacobian: f's output", "jvp"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::hessian(to_complex, x); }, {"hessian: f's output"}));
  EXPECT_TRUE(
      throws<tg::DTypeError>([&] { tg::jacobian(tg::abs, to_complex(x)); }, {"x is Complex128"}));
  EXPECT_TRUE(
      throws<tg::DTypeError>([&] { tg::jacobian(tg::abs, tg::arange(2)); }, {"x is Int64"}));
  EXPECT_TRUE(
      throws<tg::ShapeError>([&] { tg::hessian(tg::abs, x); }, {"hessian: ", "one number"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::hvp(tg::abs, x, x[0]); }, {"hvp: v has shape"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::jacobian(tg::abs, x, {.mode = JacobianMode{7}}); },
                                     {"mode is 7"}));
}

TEST_F(Jacobian, GivesRosenbrocksHessian) {
  const auto f = [](const Tensor& x) {
    x.at(1) -= tg::square(x[0]);
    return 100 * tg::square(x[1]) + tg::square(1 - x[0]);
  };
  const Tensor x = doubles({2, 3});
  for (const JacobianMode mode : kModes) {
    EXPECT_TRUE(
        has_values(tg::hessian(f, x, {.mode = mode}), {1200 * 4 - 400 * 3 + 2, -800, -800, 200}));
    EXPECT_TRUE(
        has_values(tg::hessian([](const Tensor& at) { return tg::sum(at); }, x, {.mode = mode}),
                   {0, 0, 0, 0}));
    EXPECT_TRUE(has_values(
        tg::hessian([](const Tensor&) { return tg::ones({1}); }, x, {.mode = mode}), {0, 0, 0, 0}));
  }
  EXPECT_TRUE(has_values(tg::hvp(f, x, doubles({1, 2})), {3602 - 1600, -400}));
}

TEST_F(Jacobian, NestsWithCreateGraph) {
  const Tensor w = leaf({0.5, -1.5, 1});
  const auto f = [&](const Tensor& x) { return tg::sin(x * w) * tg::roll(x, 1); };
  const auto energy = [&](const Tensor& x) { return tg::sum(tg::square(f(x))); };
  const Tensor x = normal({3});
  for (const JacobianMode mode : kModes) {
    expect_true_jacobian([&](const Tensor& at) { return tg::jacobian(f, at, {mode, true}); }, x);
    expect_true_jacobian(
        [&](const Tensor& at) {
          return tg::hessian(energy, at, {mode, true});
        },
        x);
  }
  expect_true_jacobian([&](const Tensor& at) { return tg::hvp(energy, at, tg::cos(at), {true}); },
                       x);
  expect_true_jacobian(
      [&](const Tensor& at) { return tg::sparse_jacobian(f, at, {.create_graph = true}).values; },
      x);
  expect_true_jacobian(
      [&](const Tensor& at) {
        return tg::sparse_hessian(energy, at, {.create_graph = true}).values;
      },
      x);

  tg::sum(tg::jacobian([&](const Tensor& at) { return at * w * w; }, x, {.create_graph = true}))
      .backward();
  EXPECT_TRUE(has_values(w.grad(), {1, -3, 2}));
}

TEST_F(Jacobian, WarnsIfANestedCallIsTakenForAConstant) {
  const auto inner = [](const Tensor& w) {
    return tg::jacobian([&](const Tensor& x) { return x * w; }, normal({1}));
  };
  const auto warnings = warnings_of([&] { tg::jacobian(inner, normal({2})); });
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_NE(warnings[0].find("create_graph"), std::string::npos);
  EXPECT_TRUE(warnings_of([&] { inner(leaf({1})); }).empty());
}

TEST_F(Jacobian, FollowsALossThatSaturatesItsGradient) {
  const auto loss = [](const Tensor& z) {
    return tg::nn::binary_cross_entropy(tg::sigmoid(z), tg::ones_like(z), {tg::Reduction::None});
  };
  const Tensor z = tg::tile(tg::tensor({-60.0, 0.0}), {3});
  for (const JacobianMode mode : kModes) {
    EXPECT_TRUE(
        is_close(tg::jacobian(loss, z, {.mode = mode}), tg::eye(6) * (tg::sigmoid(z) - 1), 1e-6));
  }
}

TEST_F(Jacobian, UsesReverseModeForAHookThatReplacesAGradient) {
  const auto hooked = [](const auto& hook) {
    return [=](const Tensor& x) {
      const Tensor y = (x * 3)[Slice()];
      if (y.requires_grad()) y.register_hook(hook);
      return tg::tile(y[Slice(0, 1)], {6});
    };
  };
  const Tensor x = doubles({1});
  const auto expect_replaced = [&](const tg::TensorFunction& f) {
    EXPECT_TRUE(has_values(tg::jacobian(f, x), std::vector(6, -3.0)));
    EXPECT_TRUE(has_values(tg::sparse_jacobian(f, x).values, std::vector(6, -3.0)));
    EXPECT_TRUE(throws<AutogradError>([&] { tg::jacobian(f, x, {.mode = JacobianMode::Forward}); },
                                      {"hook", "reverse"}));
    EXPECT_TRUE(throws<AutogradError>(
        [&] { tg::jvp([&](const Tensors& in) { return f(in[0]); }, x, x); }, {"jvp: a hook"}));
  };
  expect_replaced(hooked([](const Tensor& g) { return -g; }));
  expect_replaced(hooked([](const Tensor& g) { g *= -1; }));
  expect_true_jacobian(hooked([](const Tensor&) {}), x);
  expect_true_jacobian(hooked([](const Tensor& g) { return g; }), x);
}

TEST_F(Jacobian, IsTheSameInBothModesBesideInfiniteSlopes) {
  const Tensor x = doubles({0, 4, -1, 0, 0, 0});
  const auto expect_both = [&](const tg::TensorFunction& f, const Tensor& expected) {
    for (const JacobianMode mode : kModes) {
      const Tensor found = tg::jacobian(f, x, {.mode = mode});
      EXPECT_TRUE(has_values(found, expected.to_vector<double>())) << static_cast<int>(mode);
    }
  };
  const auto diagonal = [](const std::vector<double>& values) {
    return tg::where(tg::eye(6, DType::Bool), doubles(values), 0);
  };
  constexpr double kInf = HUGE_VAL;
  expect_both(tg::sqrt, diagonal({kInf, 0.25, NAN, kInf, kInf, kInf}));
  expect_both([](const Tensor& at) { return tg::where(at > 0, tg::sqrt(at), 0); },
              diagonal({0, 0.25, 0, 0, 0, 0}));
  expect_both([](const Tensor& at) { return tg::sqrt(at * at); }, diagonal({0, 1, -1, 0, 0, 0}));
  expect_both([](const Tensor& at) { return tg::sum(tg::sqrt(at * at)); },
              doubles({0, 1, -1, 0, 0, 0}));
  expect_both([](const Tensor& at) { return tg::max(tg::sqrt(tg::abs(at))); },
              doubles({0, 0.25, 0, 0, 0, 0}));
  const Tensor matrix = doubles({kInf, -kInf, 1, 2, 3, NAN}, {1, 6});
  expect_both([&](const Tensor& at) { return tg::matmul(matrix, at); }, matrix);

  const tg::DetectAnomalyGuard guard;
  const auto f = [](const Tensors& in) { return tg::sqrt(in[0]) - tg::sqrt(2 * in[0]); };
  EXPECT_TRUE(
      throws<AutogradError>([&] { tg::jvp(f, x[0], tg::tensor(1.0)); }, {"subtract: ", "NaN"}));
}

}  // namespace
}  // namespace test
