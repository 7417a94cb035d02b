#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>
#include <limits>
#include <stdexcept>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

using tg::optim::LBFGS;
using tg::optim::LBFGSOptions;
using tg::optim::LineSearch;

class Lbfgs : public LeakChecked {
 protected:
  using Loss = std::function<Tensor()>;

  static constexpr double kInf = std::numeric_limits<double>::infinity();
  static constexpr LBFGSOptions kToTheEnd = {
      .max_iter = 500, .tolerance_grad = 1e-10, .tolerance_change = 0};

  static Tensor doubles(const std::vector<double>& values) { return tg::from_vector(values); }
  static Tensor start_at(const std::vector<double>& values) {
    return doubles(values).requires_grad_();
  }

  /// Its minimum is at all ones.
  static Tensor rosenbrock(const Tensor& x) {
    const Tensor head = x[tg::Slice(0, -1)];
    return tg::sum(100 * tg::square(x[tg::Slice(1, x.size(0))] - head * head) +
                   tg::square(1 - head));
  }

  Tensor step(LBFGS& optimizer, const Loss& loss_of) {
    return optimizer.step([&] {
      ++calls;
      optimizer.zero_grad();
      Tensor loss = loss_of();
      if (loss.requires_grad()) loss.backward();
      return loss;
    });
  }

  Tensor minimize(const tg::TensorList& parameters, const Loss& loss_of,
                  const LBFGSOptions& options = kToTheEnd) {
    LBFGS optimizer(parameters, options);
    calls = 0;
    return step(optimizer, loss_of);
  }

  int calls = 0;
};

TEST_F(Lbfgs, SolvesRosenbrockInFewCalls) {
  const Tensor x = start_at({-1.2, 1});
  const Tensor first = minimize(x, [&] { return rosenbrock(x); });
  EXPECT_NEAR(first.item<double>(), 24.2, 1e-12);
  EXPECT_FALSE(first.requires_grad());
  EXPECT_TRUE(is_close(x, doubles({1, 1}), 1e-9));
  // SciPy's L-BFGS-B takes 46.
  EXPECT_LT(calls, 60);
}

TEST_F(Lbfgs, SolvesAQuadraticAtAnyScale) {
  // The discrete -u'' = 2 with zero ends is solved by i * (n + 1 - i).
  constexpr int64_t kSize = 30;
  const Tensor i = tg::arange(1, kSize + 1, DType::Float64);
  for (const double scale : {1e-12, 1.0, 1e30, 1e200}) {
    const Tensor u = tg::zeros_like(i).requires_grad_();
    const auto energy = [&] {
      const Tensor coupling = tg::sum(u[tg::Slice(1, kSize)] * u[tg::Slice(0, -1)]);
      return scale * (tg::sum(u * u - 2 * u) - coupling);
    };
    minimize(u, energy, {.max_iter = 200, .tolerance_grad = 1e-9 * scale, .tolerance_change = 0});
    EXPECT_TRUE(is_close(u, i * (kSize + 1 - i), 1e-6)) << scale;
  }
}

TEST_F(Lbfgs, FollowsTheDenseBfgsFormulaOverItsHistory) {
  constexpr int64_t kHistory = 3;
  const Tensor weights = doubles({1, 2, 3, 5, 8});
  const Tensor x = start_at({0.1, -0.2, 0.3, 0.1, -0.1});
  LBFGS optimizer(
      x, {.lr = 0.5, .max_iter = 1, .history_size = kHistory, .line_search_fn = LineSearch::None});
  const Tensor identity = tg::eye(5, DType::Float64);
  const auto gradient_at = [&](const Tensor& at) { return weights * tg::sinh(at); };
  const auto outer = [](const Tensor& a, const Tensor& b) { return tg::unsqueeze(a, 1) * b; };
  std::vector<Tensor> path = {x.detach().clone()};
  for (int64_t k = 0; k < 8; ++k) {
    const auto pair = [&](int64_t j) {
      return std::pair(path[j + 1] - path[j], gradient_at(path[j + 1]) - gradient_at(path[j]));
    };
    const Tensor g = gradient_at(path.back());
    Tensor h = identity / tg::sum(tg::abs(g));
    for (int64_t j = std::max<int64_t>(k - kHistory, 0), first = j; j < k; ++j) {
      if (const auto [s, y] = pair(k - 1); j == first)
        h = identity * tg::sum(s * y) / tg::sum(y * y);
      const auto [s, y] = pair(j);
      const Tensor v = identity - outer(y, s) / tg::sum(s * y);
      h = tg::matmul(tg::matmul(tg::transpose(v), h), v) + outer(s, s) / tg::sum(s * y);
    }
    path.push_back(path.back() - 0.5 * tg::matmul(h, g));
    step(optimizer, [&] { return tg::sum(weights * tg::cosh(x)); });
    EXPECT_TRUE(is_close(x, path.back(), 1e-12)) << k;
  }
}

TEST_F(Lbfgs, EachIterationMeetsTheStrongWolfeConditions) {
  for (const double lr : {1e-6, 1.0, 1e6}) {
    const Tensor x = start_at({-1.2, 1, -0.5, 2});
    LBFGS optimizer(x, {.lr = lr, .max_iter = 1, .tolerance_change = 0});
    for (int k = 0; k < 15; ++k) {
      const Tensor before = x.detach().clone().requires_grad_();
      step(optimizer, [&] { return rosenbrock(x); });
      const auto slope_at = [&](const Tensor& at) {
        return tg::sum(tg::grad(rosenbrock(at), at)[0] * (x - before)).item<double>();
      };
      EXPECT_LE((rosenbrock(x) - rosenbrock(before)).item<double>(), 1e-4 * slope_at(before));
      EXPECT_LT(std::abs(slope_at(x)), -0.9 * slope_at(before)) << lr << ' ' << k;
      EXPECT_TRUE(is_identical(x.grad(), tg::grad(rosenbrock(x), x)[0]));
    }
  }
}

TEST_F(Lbfgs, KeepsToItsLimits) {
  const auto calls_with = [&](const LBFGSOptions& options) {
    const Tensor x = start_at({-1.2, 1});
    minimize(
        x, [&] { return rosenbrock(x); }, options);
    return calls;
  };
  for (int most = 5; most < 30; ++most) EXPECT_EQ(calls_with({1, 100, most}), most);
  EXPECT_LE(calls_with({}), 25);
  EXPECT_EQ(calls_with({.lr = 1e-3, .max_iter = 3, .line_search_fn = LineSearch::None}), 4);
  EXPECT_EQ(calls_with({.lr = 0}), 1);
  EXPECT_EQ(calls_with({.tolerance_grad = 216}), 1);
  EXPECT_EQ(calls_with({.tolerance_change = 100}), calls_with({.max_iter = 1}));
  EXPECT_LT(calls_with({.max_iter = INT64_MAX, .history_size = INT64_MAX}), 60);
}

TEST_F(Lbfgs, TakesItsRateFromSetLrAndTheFactor) {
  const Tensor x = start_at({0.25});
  LBFGS optimizer(x, {.max_iter = 1, .line_search_fn = LineSearch::None});
  optimizer.set_lr(0.5);
  optimizer.set_lr_factor(0.25);
  step(optimizer, [&] { return tg::sum(x * x); });
  EXPECT_TRUE(has_values(x, {0.25 - 0.125 * 0.5}));
}

TEST_F(Lbfgs, ForgivesAClosureThatSkipsZeroGradOrBackward) {
  const Tensor expected = start_at({-1.2, 1});
  minimize(expected, [&] { return rosenbrock(expected); });
  for (const bool calls_backward : {true, false}) {
    const Tensor x = start_at({-1.2, 1});
    x.set_grad(doubles({7, 7}));
    const tg::NoGradGuard no_grad;
    LBFGS(x, kToTheEnd).step([&] {
      Tensor loss = rosenbrock(x);
      if (calls_backward) loss.backward();
      return loss;
    });
    EXPECT_TRUE(is_identical(x, expected));
    EXPECT_FALSE(tg::is_grad_enabled());
  }
}

TEST_F(Lbfgs, LeavesParametersWithoutAGradientAlone) {
  const Tensor x = start_at({-1.2, 1});
  const Tensor later_frozen = start_at({3});
  const Tensor unused = start_at({kInf, std::nan(""), 2});
  LBFGS optimizer({unused, x, later_frozen}, {.max_iter = 5});
  const auto loss = [&] { return rosenbrock(x) + tg::sum(tg::square(later_frozen - x[0])); };
  step(optimizer, loss);
  later_frozen.requires_grad_(false);
  const Tensor frozen_at = later_frozen.clone();
  const auto before = step(optimizer, loss).item<double>();
  EXPECT_LT(loss().item<double>(), before);
  EXPECT_TRUE(is_identical(later_frozen, frozen_at));
  EXPECT_TRUE(has_values(unused, {kInf, std::nan(""), 2}));
  EXPECT_EQ(unused.version(), 0);
  EXPECT_FALSE(unused.has_grad());

  const Tensor other = start_at({1});
  minimize(x, [&] { return tg::sum(other * other); });
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(has_values(other.grad(), {2}));
  EXPECT_EQ(warnings_of([&] { minimize(x, [&] { return rosenbrock(x).detach(); }); }).size(), 1);
}

TEST_F(Lbfgs, TakesRowGradients) {
  const Tensor table = tg::zeros({5000, 2}, DType::Float64);
  table.at(9) = -kInf;
  table.requires_grad_();
  minimize(table, [&] {
    return tg::sum(tg::cosh(tg::embedding(tg::tensor({7, 3, 7}), table) - 2));
  });
  const Tensor expected = tg::zeros_like(table);
  expected.at(tg::tensor({3, 7})) = 2;
  expected.at(9) = -kInf;
  EXPECT_TRUE(is_close(table, expected, 1e-7));
}

TEST_F(Lbfgs, TakesStridedEmptyAndScalarParameters) {
  const Tensor base = tg::zeros({3, 4}, DType::Float64);
  const Tensor strided =
      tg::flip(tg::transpose(base[{tg::Slice(), tg::Slice(0, 4, 2)}])).detach().requires_grad_();
  const Tensor none = tg::zeros({0, 3}).requires_grad_();
  const Tensor scalar = tg::zeros({}, DType::Float64).requires_grad_();
  const Tensor target = tg::reshape(doubles({1, 2, 3, 4, 5, 6}), {2, 3});
  minimize({none, strided, scalar}, [&] {
    return tg::sum(target * tg::square(strided - target)) + tg::sum(none) + tg::square(scalar - 2);
  });
  EXPECT_TRUE(is_close(tg::flatten(base), doubles({6, 0, 3, 0, 5, 0, 2, 0, 4, 0, 1, 0}), 1e-9));
  EXPECT_NEAR(scalar.item<double>(), 2, 1e-9);
  EXPECT_EQ(minimize(none, [&] { return tg::sum(none); }).item<double>(), 0);
}

TEST_F(Lbfgs, TakesEveryDTypeAloneAndMixed) {
  const std::pair<DType, double> kinds[] = {{DType::Float16, 2e-3},   {DType::BFloat16, 2e-2},
                                            {DType::Float32, 1e-5},   {DType::Float64, 1e-8},
                                            {DType::Complex64, 1e-5}, {DType::Complex128, 1e-8}};
  const auto target = [](DType dtype) {
    const Tensor real = doubles({1.5, -2, 300});
    return (tg::is_complex(dtype) ? real * std::complex<double>(1, -0.5) : real).to(dtype);
  };
  const auto distance = [&](const Tensor& x) {
    const Tensor gap = x.to(DType::Complex128) - target(x.dtype());
    return tg::sum(doubles({3, 2, 1}) * tg::real(gap * tg::conj(gap)));
  };
  for (const auto& [first, first_tolerance] : kinds) {
    for (const auto& [second, second_tolerance] : kinds) {
      const Tensor a = tg::full({3}, 100, first).requires_grad_();
      const Tensor b = tg::full({3}, 100, second).requires_grad_();
      minimize({a, b}, [&] { return distance(a) + 2 * distance(b); });
      const double tolerance = std::max(first_tolerance, second_tolerance);
      EXPECT_TRUE(is_close(a, target(first), tolerance)) << first << " with " << second;
      EXPECT_TRUE(is_close(b, target(second), tolerance)) << second << " after " << first;
    }
  }
}

TEST_F(Lbfgs, LengthensAStepThatRoundingSwallows) {
  const Tensor x = tg::full({2}, 1e10).requires_grad_();
  minimize(x, [&] { return tg::sum(tg::square(x - 3e10)); });
  EXPECT_TRUE(is_close(x, tg::full({2}, 3e10), 1e-6));
}

TEST_F(Lbfgs, BacksOffFromWhatIsNotFinite) {
  for (const LineSearch search : {LineSearch::StrongWolfe, LineSearch::None}) {
    const Tensor x = start_at({0.5});
    // Beyond 0: a NaN loss, infinite ones without a gradient, and a low one whose gradient is NaN.
    const auto barrier = [&] { return tg::sum(100 * x - tg::log(x)); };
    const auto inside = [&] { return x.item<double>() > 0; };
    for (const Loss& loss : std::initializer_list<Loss>{
             barrier, [&] { return inside() ? barrier() : tg::tensor(kInf); },
             [&] { return inside() ? barrier() : tg::tensor(-kInf); },
             [&] { return inside() ? barrier() : tg::sum(tg::sqrt(0 * x)); }}) {
      x.detach().at(0) = 0.5;
      minimize(x, loss, {.max_iter = 200, .tolerance_change = 0, .line_search_fn = search});
      EXPECT_NEAR(x.item<double>(), 0.01, 1e-8);
    }
  }
}

TEST_F(Lbfgs, StaysPutIfNoOtherPointIsFinite) {
  const Tensor x = start_at({1, 2});
  minimize(x, [&] { return tg::sum(x * x) * (calls == 1 ? 1 : std::nan("")); });
  EXPECT_TRUE(has_values(x, {1, 2}));
  EXPECT_TRUE(has_values(x.grad(), {2, 4}));
}

TEST_F(Lbfgs, NeverOverflowsAParameter) {
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
    const Tensor x = tg::ones({2}, dtype).requires_grad_();
    minimize(x, [&] {
      EXPECT_TRUE(tg::all(tg::isfinite(x)).item<bool>());
      return tg::mean(x.to(DType::Float64));
    });
    EXPECT_LT(x[0].item<double>(), -1e4);
    EXPECT_GT(x[0].item<double>(), -kInf);
  }
}

TEST_F(Lbfgs, GoesBackToTheLastAcceptedPointIfTheClosureThrows) {
  const Tensor unbroken = start_at({-1.2, 1});
  LBFGS one_by_one(unbroken, {.max_iter = 1});
  std::vector<Tensor> accepted = {unbroken.detach().clone()};
  for (int k = 0; k < 20; ++k) {
    calls = 0;
    const Tensor before = unbroken.detach().clone();
    step(one_by_one, [&] { return rosenbrock(unbroken); });
    accepted.insert(accepted.end(), calls - 1, before);
  }
  for (int fatal = 1; fatal <= std::ssize(accepted); ++fatal) {
    const Tensor x = start_at({-1.2, 1});
    LBFGS optimizer(x, kToTheEnd);
    const auto loss = [&] { return calls == fatal ? throw std::range_error("") : rosenbrock(x); };
    calls = 0;
    EXPECT_THROW(step(optimizer, loss), std::range_error);
    EXPECT_TRUE(is_identical(x, accepted[fatal - 1])) << fatal;
    step(optimizer, loss);
    EXPECT_TRUE(is_close(x, doubles({1, 1}), 1e-9));
  }
}

TEST_F(Lbfgs, GivesTheSameBitsAtAnyThreadCount) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Tensor weights = tg::linspace(1, 50, 200'003, dtype);
    Tensor expected;
    for (const int threads : {1, 2, 5}) {
      const ThreadCount count(threads);
      const Tensor x = tg::ones_like(weights).requires_grad_();
      minimize(x, [&] { return tg::sum(weights * x * x); }, {.max_iter = 12});
      if (threads == 1) expected = x;
      EXPECT_TRUE(is_identical(x, expected));
      EXPECT_LT(tg::mean(x * x).item<double>(), 1e-2);
    }
  }
}

TEST_F(Lbfgs, ResumesFromACheckpointWithTheSameBits) {
  namespace nn = tg::nn;
  const TemporaryFolder folder;
  const Tensor x = tg::unsqueeze(tg::linspace(-2, 2, 20), 1);
  const auto make = [] { return nn::Sequential(nn::Linear(1, 6), nn::Tanh(), nn::Linear(6, 1)); };
  const auto train = [&](nn::Sequential& model, LBFGS& optimizer) {
    const DType dtype = model.parameters()[0].dtype();
    const auto loss = [&] { return nn::mse_loss(model(x.to(dtype)), tg::sin(x)); };
    const auto before = step(optimizer, loss).item<double>();
    EXPECT_LT(loss().item<double>(), before);
  };
  const LBFGSOptions options = {.max_iter = 7, .history_size = 5};
  for (const DType later : {DType::Float32, DType::Float64}) {
    tg::manual_seed(0);
    nn::Sequential model = make();
    LBFGS optimizer(model.parameters(), options);
    train(model, optimizer);
    model.to(later);
    nn::save_checkpoint(folder / "run", model, optimizer);
    train(model, optimizer);

    nn::Sequential twin = make();
    twin.to(later);
    LBFGS resumed(twin.parameters(), options);
    nn::load_checkpoint(folder / "run", twin, resumed);
    train(twin, resumed);
    for (const auto& [name, value] : model.state_dict()) {
      EXPECT_TRUE(is_identical(twin.state_dict().at(name), value)) << name;
    }
    EXPECT_EQ(resumed.state_dict().at("history.size").item<int>(), 5);
    EXPECT_EQ(resumed.state_dict().at("state.0.step").item<int>(), 2);
  }
}

TEST_F(Lbfgs, RefusesAStateThatDoesNotFit) {
  const Tensor x = start_at({-1.2, 1});
  LBFGS optimizer(x, {.max_iter = 3, .max_eval = 100});
  step(optimizer, [&] { return rosenbrock(x); });
  const tg::TensorMap good = optimizer.state_dict();
  tg::TensorMap bad = good;
  bad["lr"] = doubles({0.5});
  bad["history.0.move"] = doubles({1, 2, 3});
  bad.erase("history.1.gradient_change");
  const auto load = [&] { optimizer.load_state_dict(bad); };
  EXPECT_TRUE(throws<tg::ValueError>(load, {"history.0.move", "history.1.gradient_change"}));
  bad["history.size"] = tg::tensor(INT64_MAX);
  EXPECT_TRUE(throws<tg::ValueError>(load, {"'history.size' is 9223372036854775807"}));
  bad = tg::optim::SGD(x).state_dict();
  EXPECT_TRUE(throws<tg::ValueError>(load, {"'history.size' is missing"}));
  for (const auto& [name, value] : good) {
    EXPECT_TRUE(is_identical(optimizer.state_dict().at(name), value));
  }

  LBFGS shorter(x, {.history_size = 1});
  shorter.load_state_dict(good);
  EXPECT_TRUE(is_identical(shorter.state_dict().at("history.0.move"), good.at("history.2.move")));
}

TEST_F(Lbfgs, RefusesBadOptions) {
  const Tensor x = start_at({1});
  for (const auto& [options, name] : std::initializer_list<std::pair<LBFGSOptions, const char*>>{
           {{.lr = -1}, "lr"},
           {{.max_iter = 0}, "max_iter"},
           {{.max_eval = 0}, "max_eval"},
           {{.tolerance_grad = -1}, "tolerance_grad"},
           {{.tolerance_change = std::nan("")}, "tolerance_change"},
           {{.history_size = 0}, "history_size"},
           {{.line_search_fn = LineSearch{7}}, "line_search_fn"}}) {
    EXPECT_TRUE(throws<tg::ValueError>([&x, bad = options] { LBFGS(x, bad); }, {"LBFGS", name}));
  }
}

TEST_F(Lbfgs, RefusesBadClosures) {
  const Tensor x = start_at({1, 2});
  LBFGS optimizer(x);
  const auto step_with = [&](const Loss& closure) {
    return [&optimizer, closure] { optimizer.step(closure); };
  };
  tg::optim::Optimizer& base = optimizer;
  EXPECT_TRUE(throws<tg::ValueError>([&] { base.step(); }, {"LBFGS::step", "step(closure)"}));
  EXPECT_TRUE(throws<tg::ValueError>(step_with(nullptr), {"empty"}));
  EXPECT_TRUE(throws<tg::ValueError>(step_with([] { return Tensor(); }), {"return the loss"}));
  EXPECT_TRUE(throws<tg::ShapeError>(step_with([&] { return x * x; }), {"LBFGS::step", "[2]"}));
  EXPECT_TRUE(throws<tg::DTypeError>(step_with([&] { return tg::sum(x).to(DType::Complex128); })));
  EXPECT_TRUE(throws<tg::ValueError>(step_with([&] { return tg::sum(tg::log(-x)); }), {"finite"}));
  EXPECT_TRUE(throws<tg::ValueError>(step_with([&] { return tg::sum(tg::sqrt(x - 1)); }), {"inf"}));
  EXPECT_TRUE(throws<tg::ShapeError>(step_with([&] { return tg::reshape(x, {3}); }), {"reshape:"}));
  EXPECT_TRUE(throws<tg::ValueError>(
      step_with([&] { return optimizer.step([&] { return tg::sum(x); }); }), {"in a step"}));
  EXPECT_EQ(x.version(), 0);

  tg::nn::Linear layer(1, 1);
  const Tensor weight = layer.weight.detach().clone();
  const auto converts = [&] {
    if (calls == 2) layer.to(DType::Float64);
    return tg::sum(tg::square(layer.weight));
  };
  EXPECT_TRUE(throws<tg::ValueError>([&] { minimize(layer.weight, converts); }, {"converted"}));
  EXPECT_TRUE(is_identical(layer.weight, weight.to(DType::Float64)));
}

TEST_F(Lbfgs, ItsWritesAreSeenByTheTape) {
  const Tensor x = start_at({1, 2});
  const Tensor earlier = tg::sum(x * x);
  minimize(x, [&] { return tg::sum(x * x); });
  EXPECT_TRUE(
      throws<tg::AutogradError>([&] { earlier.backward(); }, {"LBFGS::step", "lbfgs_test"}));
}

}  // namespace
}  // namespace test
