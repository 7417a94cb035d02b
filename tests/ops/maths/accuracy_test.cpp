// The vector kernels against the C library in a wider type.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <bit>
#include <cmath>
#include <iomanip>
#include <limits>
#include <numbers>

#include "tests/ops/maths/plain_special.h"
#include "tests/ops/maths/ulps.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

struct Function {
  const char* name;
  Tensor (*op)(const Tensor&);
  double (*in_double)(double);
  long double (*in_long_double)(long double);
  /// The error is counted in units of this number's last place, where that is larger than the
  /// result's.
  double (*scale)(double x);
};

double no_scale(double /*x*/) { return 0; }
double scale_of_x(double x) { return x; }

template <class Formula>
Function function(const char* name, Tensor (*op)(const Tensor&), Formula formula,
                  double (*scale)(double) = no_scale) {
  return {name, op, formula, formula, scale};
}

template <class W>
W logistic(W x) {
  return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
}

template <class W>
W softplus(W x) {
  return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x));
}

/// `x * gate`, with its limit where the gate has closed.
template <class W>
W gated(W x, W gate) {
  return gate == 0 ? -W{0} : x * gate;
}

std::vector<Function> functions() {
  return {
      function("sqrt", tg::sqrt, [](auto x) { return std::sqrt(x); }),
      function("rsqrt", tg::rsqrt, [](auto x) { return 1 / std::sqrt(x); }),
      function("exp", tg::exp, [](auto x) { return std::exp(x); }),
      function("log", tg::log, [](auto x) { return std::log(x); }),
      function("sin", tg::sin, [](auto x) { return std::sin(x); }),
      function("cos", tg::cos, [](auto x) { return std::cos(x); }),
      function("expm1", tg::expm1, [](auto x) { return std::expm1(x); }),
      function("log1p", tg::log1p, [](auto x) { return std::log1p(x); }),
      function("log2", tg::log2, [](auto x) { return std::log2(x); }),
      function("log10", tg::log10, [](auto x) { return std::log10(x); }),
      function("tan", tg::tan, [](auto x) { return std::tan(x); }),
      function("sinh", tg::sinh, [](auto x) { return std::sinh(x); }),
      function("cosh", tg::cosh, [](auto x) { return std::cosh(x); }),
      function("asin", tg::asin, [](auto x) { return std::asin(x); }),
      function("acos", tg::acos, [](auto x) { return std::acos(x); }),
      function("atan", tg::atan, [](auto x) { return std::atan(x); }),
      function(
          "inverse_square", [](const Tensor& x) { return tg::pow(x, -2); },
          [](auto x) { return 1 / (x * x); }),
      function(
          "inverse_root", [](const Tensor& x) { return tg::pow(x, -0.5); },
          [](auto x) { return std::pow(x, -0.5F); }),
      function(
          "power_of_ten", [](const Tensor& x) { return tg::pow(10, x); },
          []<class W>(W x) { return std::pow(W{10}, x); }),
      function("tanh", tg::tanh, [](auto x) { return std::tanh(x); }),
      function("erf", tg::erf, [](auto x) { return std::erf(x); }),
      function("asinh", tg::asinh, [](auto x) { return std::asinh(x); }),
      function("acosh", tg::acosh, [](auto x) { return std::acosh(x); }),
      function("atanh", tg::atanh, [](auto x) { return std::atanh(x); }),
      function("erfc", tg::erfc, [](auto x) { return std::erfc(x); }),
      function("erfinv", tg::erfinv, []<class W>(W x) { return static_cast<W>(plain_erfinv(x)); }),
      function(
          "lgamma", tg::lgamma, [](auto x) { return std::lgamma(x); },
          [](double x) { return x < 0 ? 1.0 : 0; }),
      function(
          "digamma", tg::digamma, []<class W>(W x) { return static_cast<W>(plain_digamma(x)); },
          [](double x) { return x < 0 ? 2 + std::log1p(-x) : 0; }),
      function("sigmoid", tg::sigmoid, [](auto x) { return logistic(x); }),
      function("softplus", tg::softplus, [](auto x) { return softplus(x); }),
      function("log_sigmoid", tg::log_sigmoid, [](auto x) { return -softplus(-x); }),
      function(
          "elu", [](const Tensor& x) { return tg::elu(x); },
          [](auto x) { return x > 0 ? x : std::expm1(x); }),
      function("silu", tg::silu, [](auto x) { return gated(x, logistic(x)); }),
      function(
          "gelu", [](const Tensor& x) { return tg::gelu(x); },
          []<class W>(W x) { return gated(x, std::erfc(-x / std::numbers::sqrt2_v<W>) / 2); },
          scale_of_x),
      function(
          "gelu_tanh", [](const Tensor& x) { return tg::gelu(x, {.approximate = true}); },
          []<class W>(W x) {
            const W slope = std::sqrt(8 / std::numbers::pi_v<W>);
            return gated(x, logistic(slope * (x + x * x * x * 44715 / 1000000)));
          },
          scale_of_x)};
}

/// Bit patterns spread over every exponent, the ranges in which the functions bend, overflow and
/// underflow, and the neighbours of special values, of quarter turns and of the places where
/// kernels switch.
template <class T>
std::vector<T> arguments(int64_t count) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Limits = std::numeric_limits<T>;
  const T edge = std::log(Limits::max());
  const T floor = std::log(Limits::denorm_min());
  std::vector<T> values;
  Random random(1);
  const Bits step = std::numeric_limits<Bits>::max() / static_cast<Bits>(count) | 1U;
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(std::bit_cast<T>(static_cast<Bits>(step * static_cast<Bits>(i))));
    for (const double reach : {2.0, 20.0, -1.05 * floor}) {
      values.push_back(static_cast<T>((2 * random.unit() - 1) * reach));
    }
  }
  for (int64_t i = 0; i < count / 10; ++i) {
    const double quarter_turns = std::floor(std::exp2(28 * random.unit()));
    const double miss = std::exp2(-Limits::digits * random.unit());
    values.push_back(static_cast<T>(quarter_turns * std::numbers::pi / 2 + miss));
    values.push_back(static_cast<T>(1 + (i % 2 == 0 ? miss : -miss)));
  }
  for (const T centre :
       {T{0}, Limits::min(), T{0.5}, T{1}, T{1.4616321449683622}, T{2}, T{2.5}, T{0x1p28}, T{80},
        T{700}, std::numbers::sqrt2_v<T>, edge, edge + std::numbers::ln2_v<T>, floor,
        std::log(Limits::min()), Limits::infinity(), Limits::quiet_NaN()}) {
    for (const T towards : {-Limits::infinity(), Limits::infinity()}) {
      T x = centre;
      for (int i = 0; i < 200; ++i, x = std::nextafter(x, towards))
        values.insert(values.end(), {x, -x});
    }
  }
  return values;
}

class Accuracy : public testing::TestWithParam<Function> {
 protected:
  template <class T, class W>
  void expect_accurate(W (*reference)(W), int64_t count) {
    const std::vector<T> x = arguments<T>(count);
    const std::vector<T> found = GetParam().op(tg::from_vector(x)).template to_vector<T>();
    double worst = 0;
    size_t place = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double error = ulps(found[i], reference(x[i]), static_cast<T>(GetParam().scale(x[i])));
      if (error <= worst) continue;
      worst = std::isnan(error) ? HUGE_VAL : error;
      place = i;
    }
    RecordProperty("ulps", std::to_string(worst));
    EXPECT_LE(worst, kMostUlps) << std::setprecision(17) << "at " << x[place] << ": "
                                << found[place] << ", not " << reference(x[place]);
  }
};

TEST_P(Accuracy, OfFloat32) { expect_accurate<float>(GetParam().in_double, 250'000); }

TEST_P(Accuracy, OfFloat64) {
  if (std::numeric_limits<long double>::digits < 64) GTEST_SKIP() << "there is no wider type";
  expect_accurate<double>(GetParam().in_long_double, 50'000);
}

TEST_P(Accuracy, DoesNotDependOnTheLane) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Tensor x = tg::linspace(0.01, 9, 37, dtype);
    x.at(5) = 1e20;
    const Tensor together = GetParam().op(x);
    for (int64_t i = 0; i < x.numel(); ++i)
      EXPECT_TRUE(is_identical(GetParam().op(x[i]), together[i]));
  }
}

INSTANTIATE_TEST_SUITE_P(, Accuracy, testing::ValuesIn(functions()),
                         [](const auto& tested) { return std::string(tested.param.name); });

// One chain of Float32 additions would be off by over a part in a hundred at this length.
TEST(AccuracyOfSums, HardlyFallsWithTheLength) {
  constexpr int64_t kCount = 3'000'000;
  constexpr double kTenth = 0.1F;
  const Tensor x = tg::full({kCount}, kTenth);
  const auto expect_near = [](const Tensor& sums, double exact, const char* what) {
    for (const double sum : sums.to_vector<double>()) EXPECT_NEAR(sum / exact, 1, 5e-6) << what;
  };
  const Tensor columns = tg::reshape(x, {-1, 3});
  expect_near(tg::sum(x), kTenth * kCount, "all");
  expect_near(tg::sum(tg::flip(x)[tg::Slice({}, {}, 2)]), kTenth * kCount / 2, "strided");
  expect_near(tg::sum(columns, 0), kTenth * kCount / 3, "columns");
  expect_near(tg::mean(tg::reshape(x, {-1, 3, 4}), {0, 2}), kTenth, "two axes");
  expect_near(tg::cumsum(x)[-1], kTenth * kCount, "running");
  expect_near(tg::matmul(x, x), kTenth * kTenth * kCount, "dot");
  expect_near(tg::softmax(x, 0)[0], 1.0 / kCount, "softmax");
  expect_near(tg::softmax(tg::reshape(x, {-1, 20}), 0)[0], 20.0 / kCount, "softmax of columns");

  const Tensor bias = tg::zeros({3}).requires_grad_();
  (columns + bias).backward(columns);
  expect_near(bias.grad(), kTenth * kCount / 3, "the gradient of a broadcast");
}

TEST(AccuracyOfSums, SurvivesALargeMeanInTheNormalisations) {
  const Tensor steps = tg::reshape(tg::arange(4096) % 4, {-1, 1}).to(DType::Float32);
  const Tensor expected = (steps - 1.5) / std::sqrt(1.25);
  const Tensor x = steps + 4000;
  EXPECT_TRUE(is_close(tg::layer_norm(x, x.shape(), {}, {}, {.eps = 0}), expected, 1e-5));
  EXPECT_TRUE(
      is_close(tg::batch_norm(x, {}, {}, {}, {}, {.training = true, .eps = 0}), expected, 1e-5));
  EXPECT_NEAR(tg::var(x).item<double>(), 1.25, 1e-5);
}

// The roots of 1's neighbours lie very near the middle between two numbers.
TEST(SqrtAccuracy, IsCorrectlyRounded) {
  std::vector<double> numbers = arguments<double>(100'000);
  for (int i = 0; i < 20'000; ++i) {
    const double root = std::ldexp(1 + (i - 10'000) * 0x1p-27, i % 800 - 400);
    for (const double towards : {0.0, HUGE_VAL}) {
      numbers.push_back(std::nextafter(root * root, towards));
      numbers.push_back(std::ldexp(1 + (i - 10'000) * 0x1p-53, towards == 0 ? 0 : 1));
    }
  }
  const std::vector<double> roots = tg::sqrt(tg::from_vector(numbers)).to_vector<double>();
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double expected = std::sqrt(numbers[i]);
    ASSERT_TRUE(std::isnan(expected)
                    ? std::isnan(roots[i])
                    : roots[i] == expected && std::signbit(roots[i]) == std::signbit(expected))
        << std::hexfloat << numbers[i];
  }
}

}  // namespace
}  // namespace test
