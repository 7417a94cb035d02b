// The search for steps. python/tests/gradcheck_corpus has many more functions.

#include "tests/gradcheck/common.h"

namespace test {
namespace {

class GradcheckSteps : public LeakChecked {
 protected:
  /// f passes in both modes, and fails with its gradient doubled, negated or missing.
  static void expect_sound_pass(const tg::TensorFunction& f, const Tensor& at,
                                tg::GradcheckOptions options = {}) {
    for (const bool fast : {false, true}) {
      options.fast = fast;
      EXPECT_TRUE(says(tg::gradcheck(OF_X(f(x)), at, options), Passed));
      for (const double factor : {2, -1, 0}) {
        const auto twin = tg::gradcheck(OF_X(scaling(factor)({f(x)})), at, options);
        EXPECT_TRUE(says(twin, WrongGradient)) << "times " << factor;
        // By the differences of the whole function, and not only by those of the op.
        EXPECT_NEAR(twin.analytic, factor * twin.numerical, std::abs(twin.numerical) / 4) << twin;
        EXPECT_GT(std::abs(twin.numerical), twin.tolerance) << twin;
      }
    }
  }

  static int calls_of(const tg::TensorFunction& f, const Tensor& at, bool fast) {
    int calls = 0;
    EXPECT_TRUE(says(tg::gradcheck(OF_X(++calls, f(x)), at, {.fast = fast}), Passed));
    return calls;
  }
};

#define F(...) [&](const Tensor& x) { return __VA_ARGS__; }

TEST_F(GradcheckSteps, FollowTheScalesOfInputsAndOutputs) {
  for (const double in : {1e-10, 1e-3, 1.0, 1e10}) {
    for (const double out : {1e-10, 1.0, 1e10}) {
      SCOPED_TRACE(testing::Message() << in << " to " << out);
      expect_sound_pass(F(out * tg::sin(x / in)), in * drawn(Shape{3}));
    }
  }
  expect_sound_pass(F(tg::log(x)), doubles({1e-10, 1, 1e10}));
  expect_sound_pass(F(tg::sin(x)), doubles({1e10}));
  const auto report = tg::gradcheck(OF_X(1e-7 * x * x.detach()), doubles({3}));
  EXPECT_TRUE(says(report, WrongGradient));
  EXPECT_NEAR(report.numerical, 6e-7, 1e-15);
}

TEST_F(GradcheckSteps, GrowUnderAnOffsetAndShrinkForAWave) {
  for (const double offset : {1e7, 1e9, 1e12}) {
    expect_sound_pass(F(offset + tg::sin(x)), doubles({0.5}));
  }
  expect_sound_pass(F(tg::sin(1e5 * x)), doubles({0.5}));
  // From afar these look flat.
  expect_sound_pass(F(1e7 + tg::sin(1e6 * x)), doubles({0.5}));
  expect_sound_pass(F(1e7 + tg::tanh(1e7 * (x - 1))), doubles({1}));
  expect_sound_pass(F(1e5 + tg::sqrt(x)), doubles({1e-10, 1}));
  expect_sound_pass(F(x + tg::sin(1e6 * x) / 1e6), doubles({0.5}));
  expect_sound_pass(F(tg::exp(x)), doubles({1e-30}));
}

TEST_F(GradcheckSteps, StayInsideTheDomain) {
  expect_sound_pass(F(tg::log(x)), doubles({1e-5, 1}));
  expect_sound_pass(F(tg::sqrt(x)), doubles({1e-8, 1}));
  expect_sound_pass(F(tg::asin(x)), doubles({1 - 1e-9}));
  expect_sound_pass(F(1 / (x - 1)), doubles({1 + 1e-9}));
  expect_sound_pass(F(x + tg::pow(x, 2.5)), doubles({0}));
  // A step of 1e-6 makes this throw.
  const Tensor nearly_singular = tensor({{1.0, 1.0}, {1.0, 1 + 1e-8}}, DType::Float64);
  expect_sound_pass(F(tg::cholesky((x + tg::transpose(x)) / 2)), nearly_singular);
}

TEST_F(GradcheckSteps, SeeThroughRoundingInsideTheFunction) {
  const auto single = [](const Tensor& x) { return x.to(DType::Float32); };
  expect_sound_pass(F(tg::sin(single(x)).to(DType::Float64)), drawn(Shape{4}));
  expect_sound_pass(F(x + (single(x) + 1000).to(DType::Float64)), drawn(Shape{4}));
  expect_sound_pass(F((x + 1e9) - 1e9), drawn(Shape{4}));
  // The treads of these staircases are meant.
  EXPECT_TRUE(says(tg::gradcheck(OF_X(tg::floor(x)), doubles({0.5, 1000.25, 1e7 + 0.5})), Passed));
  EXPECT_TRUE(
      says(tg::gradcheck(OF_X(x + (tg::round(x) - x).detach()), doubles({0.3})), WrongGradient));
}

TEST_F(GradcheckSteps, AreInconclusiveWhereNoneCanTell) {
  for (const bool fast : {false, true}) {
    const auto drowned = tg::gradcheck(OF_X(1e18 + tg::sin(x)), doubles({0.5}), {.fast = fast});
    EXPECT_FALSE(drowned);
    EXPECT_TRUE(
        says(tg::gradcheck(OF_X(1e18 + tg::sin(x).detach()), doubles({0.5}), {.fast = fast}),
             Inconclusive, {"only zeros"}));
    EXPECT_TRUE(says(drowned, Inconclusive, {"is inconclusive", "take away a constant offset"}));
    EXPECT_TRUE(says(tg::gradcheck(OF_X(tg::sin(1e18 * x)), doubles({0.5}), {.fast = fast}),
                     Inconclusive, {"noisy"}));
    // The ripple is smaller than the output's rounding, and as steep as the rest.
    EXPECT_TRUE(
        says(tg::gradcheck(OF_X(1e12 + x + tg::sin(1e6 * x) / 1e6), doubles({0.5}), {.fast = fast}),
             Inconclusive, {"swings"}));
  }
}

TEST_F(GradcheckSteps, PassSlopesThatAreZeroBothWays) {
  for (const bool fast : {false, true}) {
    const auto passes = [&](const tg::TensorFunction& f, const Tensor& at) {
      return says(tg::gradcheck(OF_X(f(x)), at, {.fast = fast}), Passed, {"EVERY SLOPE IS ZERO"});
    };
    EXPECT_TRUE(passes(F(x * x * x), doubles({0})));
    EXPECT_TRUE(passes(F(tg::cos(x)), doubles({0})));
    EXPECT_TRUE(passes(F(x * tg::abs(x)), doubles({0})));
    EXPECT_TRUE(passes(F(x / x - 1), drawn(Shape{5})));
    EXPECT_TRUE(passes(F(1e12 * tg::sum(tg::softmax(x, 0))), drawn(Shape{5})));
    EXPECT_TRUE(passes(F(tg::tanh(x)), doubles({30, -40})));
    EXPECT_TRUE(says(tg::gradcheck(OF_X(tg::argmax(x)), drawn(Shape{3}), {.fast = fast}), Passed,
                     {"NOTHING WAS CHECKED"}));
  }
  expect_sound_pass(F(tg::tanh(x)), tg::linspace(-25, 25, 51));
}

TEST_F(GradcheckSteps, PassWhereRoundingHasFlattenedTheFunction) {
  expect_sound_pass(F(1 - tg::cos(x)), doubles({1e-9}));
  expect_sound_pass(F(tg::exp(x) - 1), doubles({1e-20}));
  for (const bool fast : {false, true}) {
    const auto saturated = OF_X(tg::tanh(5 * scaling(1)({x})[0]));
    EXPECT_TRUE(says(tg::gradgradcheck(saturated, tg::linspace(1, 4, 31), {.fast = fast}), Passed));
  }
}

TEST_F(GradcheckSteps, FindAMissingTermThatOnlySmallStepsShow) {
  for (const bool fast : {false, true}) {
    const auto misses = [&](const tg::TensorFunction& term, double at) {
      return says(tg::gradcheck(OF_X(x + term(x).detach()), doubles({at}), {.fast = fast}),
                  WrongGradient);
    };
    EXPECT_TRUE(misses(F(tg::sin(x)), 1.7e9));
    EXPECT_TRUE(misses(F(tg::sin(1e6 * x) / 1e6), 0.3));
    EXPECT_TRUE(misses(F(tg::tanh(1e5 * (x - 1)) / 1e5), 1 + 3e-6));
    EXPECT_TRUE(misses(F(tg::exp(-1e4 * (x - 1e6) * (x - 1e6))), 1e6 + 0.007));
    EXPECT_TRUE(misses(F(x * x.to(DType::Float32).to(DType::Float64)), 0.7));
  }
}

TEST_F(GradcheckSteps, FindABackwardThatIsWrongWhereItsBranchesMeet) {
  const auto huber = [](const Tensor& x) { return tg::where(x <= 1, x * x / 2, x - 0.5); };
  for (const double at_one : {0, 2}) {
    const auto slope = [&](const Tensor& x, const Tensor& g) {
      return g * tg::where(x == 1, at_one, tg::minimum(x, 1));
    };
    for (const bool fast : {false, true}) {
      const auto report =
          tg::gradcheck(op_with("huber", huber, slope), doubles({0.5, 1, 2}), {.fast = fast});
      EXPECT_TRUE(says(report, WrongGradient, {"huber", "input 0 at [1]"}));
    }
  }
}

TEST_F(GradcheckSteps, StayNearAPointWhereTheAnswerIsPlain) {
  double farthest = 0;
  const auto watched = [&](const Tensors& in) {
    farthest = std::max(farthest, std::abs(in[0].detach().item<double>() - 0.5));
    return in[0] * in[0].detach();
  };
  EXPECT_TRUE(says(tg::gradcheck(watched, doubles({0.5})), WrongGradient));
  EXPECT_LT(farthest, 0.03);
}

TEST_F(GradcheckSteps, FindAFaintSlopeThatIsMissing) {
  for (const bool fast : {false, true}) {
    const auto report =
        tg::gradcheck(OF_X(tg::sin(x[0]) + 1e-11 * x[2].detach()), drawn(Shape{4}), {.fast = fast});
    EXPECT_TRUE(says(report, WrongGradient, {"input 0 at [2]"}));
  }
}

TEST_F(GradcheckSteps, StillCallAKinkAKink) {
  for (const bool fast : {false, true}) {
    for (const double scale : {1e-10, 1.0, 1e10}) {
      const auto is_kink = [&](const tg::TensorFunction& f, const Tensor& at) {
        return says(tg::gradcheck(OF_X(scale * f(x)), at, {.fast = fast}), Kink);
      };
      EXPECT_TRUE(is_kink(F(tg::relu(x)), doubles({0}))) << scale;
      EXPECT_TRUE(is_kink(F(1e8 + tg::relu(x - 3)), doubles({3}))) << scale;
      EXPECT_TRUE(is_kink(F(tg::exp(x) + tg::relu(x) / 100), doubles({0}))) << scale;
      EXPECT_TRUE(is_kink(F(x + tg::floor(x)), doubles({0.5, 2}))) << scale;
      EXPECT_TRUE(is_kink(F(tg::floor(x)), doubles({1e4}))) << scale;
      EXPECT_TRUE(is_kink(F(tg::sort(x)), doubles({2, 2, 2}))) << scale;
      EXPECT_TRUE(is_kink(F(tg::sort(x)), doubles({0, 0, 0}))) << scale;
    }
    // The mean of the two slopes is a fair answer.
    EXPECT_TRUE(says(tg::gradcheck(OF_X(tg::abs(x)), doubles({0, 1}), {.fast = fast}), Passed));
  }
}

TEST_F(GradcheckSteps, CostNoMoreOnOrdinaryFunctions) {
  const Tensor at = drawn({6, 5});
  const Tensor weights = drawn({5, 4});
  for (const tg::TensorFunction& f : std::vector<tg::TensorFunction>{
           F(tg::tanh(tg::matmul(x, weights))), F(tg::log_softmax(x, 1)), F(x * x * x)}) {
    EXPECT_EQ(calls_of(f, at, false), 2 + 2 * 30);
    EXPECT_EQ(calls_of(f, at, true), 4);
  }
  // One more call looks at all the inputs that seem to have no effect.
  EXPECT_EQ(calls_of(F(tg::sum(tg::relu(x))), at, false), 3 + 2 * 30);
  EXPECT_EQ(calls_of(F(x[0] + 0), at, true), 5);
}

TEST_F(GradcheckSteps, KeepTheMeaningOfOptionsThatAreSet) {
  const Tensor at = doubles({3});
  const auto faint = OF_X(1e-7 * x * x.detach());
  EXPECT_TRUE(tg::gradcheck(faint, at, {.adaptive = false}));
  EXPECT_TRUE(tg::gradcheck(faint, at, {.atol = 1e-5}));
  EXPECT_FALSE(tg::gradcheck(faint, at, {.atol = 1e-8}));
  EXPECT_FALSE(tg::gradcheck(faint, at, {.eps = 1e-4}));
  EXPECT_TRUE(tg::gradcheck(scaling(1.01), at, {.rtol = 0.02}));
  EXPECT_TRUE(tg::gradcheck(scaling(1 + 1e-5), at));
  EXPECT_FALSE(tg::gradcheck(scaling(1 + 1e-5), at, {.rtol = 1e-8}));
  EXPECT_TRUE(tg::gradcheck(scaling(1 + 1e-7), at, {.rtol = 1e-8}));
  EXPECT_FALSE(tg::gradcheck(scaling(1 + 1e-7), at, {.atol = 0, .rtol = 1e-8}));
  EXPECT_TRUE(tg::gradcheck(OF_X(scaling(1.001)({x / 1000})), at, {.atol = 1e-2}));

  std::vector<double> seen;
  const auto cube = OF_X(seen.push_back(x.item<double>()), x * x * x);
  const auto report = tg::gradcheck(cube, at, {.eps = 0.5, .rtol = 0.1});
  EXPECT_TRUE(report);
  EXPECT_EQ(report.numerical, 27.25);
  EXPECT_EQ(seen, (std::vector{3.0, 3.0, 3.5, 2.5}));
  EXPECT_EQ(tg::gradcheck(OF_X(tg::relu(x)), doubles({0.05}), {.eps = 0.1}).verdict, Kink);
  EXPECT_EQ(tg::gradcheck(OF_X(1e9 + tg::sin(x)), at, {.eps = 1e-7}).verdict, Inconclusive);
}

TEST_F(GradcheckSteps, CheckAKernelThatHasOnlyFloat32) {
  const auto cube = [](double slope) {
    const auto each = [](const Tensor& x, const auto& function) {
      Tensor out = x.clone();
      for (float& value : std::span(out.data<float>(), out.numel())) value = function(value);
      return out;
    };
    return op_with(
        "cube", [=](const Tensor& x) { return each(x, [](float v) { return v * v * v; }); },
        [=](const Tensor& x, const Tensor& g) {
          return g * slope * each(x, [](float v) { return v * v; });
        });
  };
  const Tensor at = drawn({4, 5});
  EXPECT_TRUE(throws<tg::DTypeError>([&] { (void)tg::gradcheck(cube(3), at); }));
  for (const bool fast : {false, true}) {
    const tg::GradcheckOptions options{.fast = fast, .dtype = DType::Float32};
    EXPECT_TRUE(says(tg::gradcheck(cube(3), at, options), Passed));
    EXPECT_TRUE(says(tg::gradcheck(cube(3.03), at, options), WrongGradient, {"cube", "1.01"}));
    tg::nn::LayerNorm layer(5);
    EXPECT_TRUE(says(tg::gradcheck(layer, at, options), Passed));
    EXPECT_TRUE(says(tg::gradgradcheck(OF_X(tg::softmax(x, 1)), at, options), Passed));
  }
  expect_sound_pass(F(tg::exp(x)), drawn(Shape{3}, DType::Complex128), {.dtype = DType::Float32});
  expect_sound_pass(F(100 + tg::log(x)), doubles({1e-5, 2}), {.dtype = DType::Float32});
}

TEST_F(GradcheckSteps, InFastModeSeeTheErrorThatTheyClaimTo) {
  const Tensor at = 1e-3 * drawn({40, 50});
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const auto check_with = [&](double error) {
      const auto backward = [&](const Tensor& x, const Tensor& g) {
        Tensor slopes = 2 * x * g;
        slopes.at({seed, 7}) += error * (seed % 2 == 0 ? g[{3, seed}] : g[{seed, 7}]);
        return slopes;
      };
      return tg::gradcheck(square_with(backward), at, {.fast = true, .seed = seed});
    };
    const auto right = check_with(0);
    EXPECT_TRUE(says(right, Passed, {"would have seen an error of"}));
    EXPECT_LT(right.sensitivity, 1e-5);
    EXPECT_TRUE(says(check_with(right.sensitivity), WrongGradient)) << seed;
  }
}

#undef F

}  // namespace
}  // namespace test
