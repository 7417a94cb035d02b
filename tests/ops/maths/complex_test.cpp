// The complex vector kernels against the C library in a wider type.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>
#include <limits>

#include "ops/src/common/complex_functions.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

namespace libm = tg::kernels::libm;

using Exact = std::complex<long double>;

struct ComplexFunction {
  const char* name;
  Tensor (*op)(const Tensor&);
  Exact (*reference)(Exact);
};

#define AS_IN_C(name)                                               \
  {                                                                 \
#name, tg::name, [](Exact z) -> Exact { return libm::name(z); } \
  }

const ComplexFunction kComplexFunctions[] = {
    {"abs", tg::abs, [](Exact z) -> Exact { return std::abs(z); }},
    AS_IN_C(sqrt),
    AS_IN_C(exp),
    AS_IN_C(log),
    {"log10", tg::log10, [](Exact z) { return libm::log(z) / std::log(10.0L); }},
    AS_IN_C(sin),
    AS_IN_C(cos),
    AS_IN_C(tan),
    AS_IN_C(sinh),
    AS_IN_C(cosh),
    AS_IN_C(tanh),
    AS_IN_C(asin),
    AS_IN_C(acos),
    AS_IN_C(atan),
    AS_IN_C(asinh),
    AS_IN_C(acosh),
    AS_IN_C(atanh),
    {"angle", tg::angle, [](Exact z) -> Exact { return std::arg(z); }},
    {"rsqrt", tg::rsqrt, [](Exact z) { return 1.0L / libm::sqrt(z); }},
    {"sign", tg::sign, [](Exact z) { return z == 0.0L ? z : z / std::abs(z); }},
    {"expm1", tg::expm1, [](Exact z) { return 2.0L * libm::exp(z / 2.0L) * libm::sinh(z / 2.0L); }},
    {"log1p", tg::log1p,
     [](Exact z) {
       return std::abs(z) < 0.5 ? 2.0L * libm::atanh(z / (2.0L + z)) : libm::log(1.0L + z);
     }},
    {"cube", [](const Tensor& z) { return tg::pow(z, 3); }, [](Exact z) { return z * z * z; }},
    {"inverse_square", [](const Tensor& z) { return tg::pow(z, -2); },
     [](Exact z) { return 1.0L / (z * z); }},
    {"square", tg::square, [](Exact z) { return z * z; }},
    {"reciprocal", tg::reciprocal, [](Exact z) { return 1.0L / z; }}};

#undef AS_IN_C

/// Both sides of each branch cut, the unit circle, and parts of every size, so that vectors mix
/// everyday numbers with those that the portable loops compute.
std::vector<std::complex<double>> complex_arguments() {
  std::vector<std::complex<double>> values;
  const double parts[] = {0, 1e-310, 1e-170, 1e-25, 1e-9, 0.3, 1, 1.0001, 2, 40, 400, 1e25, 1e170};
  for (const double re : parts) {
    for (const double im : parts) {
      values.insert(values.end(), {{re, im}, {re, -im}, {-re, im}, {-re, -im}});
    }
  }
  Random random(1);
  for (int i = 0; i < 333; ++i) {
    for (const double modulus : {1.0, 3 * random.unit(), std::exp2(40 * random.unit() - 30)}) {
      values.push_back(std::polar(modulus, 7 * random.unit()));
    }
  }
  return values;
}

class ComplexAccuracy : public testing::TestWithParam<ComplexFunction> {
 protected:
  template <class T>
  void expect_accurate(DType dtype) {
    using Limits = std::numeric_limits<T>;
    const Tensor x = tg::from_vector(complex_arguments()).to(dtype);
    const auto arguments = x.to_vector<std::complex<double>>();
    const auto found = GetParam().op(x).template to_vector<std::complex<double>>();
    for (size_t i = 0; i < found.size(); ++i) {
      const Exact exact = GetParam().reference(arguments[i]);
      if (!(std::abs(exact) < Limits::max()) || std::isinf(std::abs(arguments[i]))) continue;
      const long double unit = Limits::epsilon() * std::abs(exact) + Limits::denorm_min();
      ASSERT_LE(std::abs(Exact(found[i]) - exact), 4 * unit)
          << dtype << " at " << arguments[i] << ": " << found[i] << ", not " << exact;
    }
  }
};

TEST_P(ComplexAccuracy, IsWithinFourRoundingsOfTheModulus) {
  expect_accurate<float>(DType::Complex64);
  expect_accurate<double>(DType::Complex128);
}

TEST_P(ComplexAccuracy, DoesNotDependOnTheLane) {
  for (const DType dtype : {DType::Complex64, DType::Complex128}) {
    const Tensor x = tg::linspace(-3, 4, 37, DType::Float64).to(dtype) * std::complex(0.7, 0.4);
    x.at(5) = 1e-300;
    x.at(20) = HUGE_VAL;
    const Tensor together = GetParam().op(x);
    for (int64_t i = 0; i < x.numel(); ++i) {
      EXPECT_TRUE(is_identical(GetParam().op(x[i]), together[i]));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, ComplexAccuracy, testing::ValuesIn(kComplexFunctions),
                         [](const auto& tested) { return std::string(tested.param.name); });

}  // namespace
}  // namespace test
