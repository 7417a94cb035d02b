// Many processors are slow at arithmetic on subnormal numbers. Others hide that, so this reads the
// flags that such arithmetic raises: see Note [Vector maths].
#ifdef __x86_64__
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>
#include <xmmintrin.h>

#include <cstdlib>
#include <functional>
#include <string_view>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Tensor;

struct NamedFunction {
  const char* name;
  Tensor (*op)(const Tensor&);
};

const NamedFunction kSmoothFunctions[] = {
    {"exp", tg::exp},
    {"expm1", tg::expm1},
    {"log1p", tg::log1p},
    {"sin", tg::sin},
    {"cos", tg::cos},
    {"tan", tg::tan},
    {"sinh", tg::sinh},
    {"cosh", tg::cosh},
    {"tanh", tg::tanh},
    {"asin", tg::asin},
    {"acos", tg::acos},
    {"atan", tg::atan},
    {"erf", tg::erf},
    {"asinh", tg::asinh},
    {"acosh", tg::acosh},
    {"atanh", tg::atanh},
    {"erfc", tg::erfc},
    {"erfinv", tg::erfinv},
    {"lgamma", tg::lgamma},
    {"digamma", tg::digamma},
    {"hypot", [](const Tensor& x) { return tg::hypot(x, x); }},
    {"hypot beside 1", [](const Tensor& x) { return tg::hypot(x, 1); }},
    {"logaddexp", [](const Tensor& x) { return tg::logaddexp(x, 1); }},
    {"sigmoid", tg::sigmoid},
    {"softplus", tg::softplus},
    {"log_sigmoid", tg::log_sigmoid},
    {"silu", tg::silu},
    {"elu", [](const Tensor& x) { return tg::elu(x); }},
    {"gelu", [](const Tensor& x) { return tg::gelu(x); }},
    {"gelu_tanh", [](const Tensor& x) { return tg::gelu(x, {.approximate = true}); }}};

bool meets_a_subnormal(const std::function<void()>& compute) {
  constexpr unsigned kFlags = _MM_EXCEPT_DENORM | _MM_EXCEPT_UNDERFLOW;
  _mm_setcsr(_mm_getcsr() & ~kFlags);
  compute();
  return (_mm_getcsr() & kFlags) != 0;
}

class Subnormals : public testing::Test {
 protected:
  void SetUp() override {
    const char* cap = std::getenv("TAPEGRAD_ISA");
    const bool is_capped = cap != nullptr && !std::string_view(cap).starts_with("avx");
    if (is_capped || !__builtin_cpu_supports("avx2")) GTEST_SKIP() << "there is no FMA";
  }
};

TEST_F(Subnormals, RaiseTheFlags) {
  const Tensor x = tg::full({16}, 1e-20);
  EXPECT_TRUE(meets_a_subnormal([&] { tg::square(x); }));
}

TEST_F(Subnormals, AreNoStepOfAFunctionOfTinyOrFarOutValues) {
  for (const auto& [dtype, least] :
       {std::pair{tg::DType::Float32, -35}, std::pair{tg::DType::Float64, -300}}) {
    const Tensor sizes = tg::concat({tg::pow(10, tg::linspace(least, 0, 300, dtype)),
                                     tg::arange(1, 120, 0.25, dtype),
                                     tg::arange(690, 760, 1, dtype), tg::tensor({1e4}, dtype)});
    const Tensor x = tg::concat({sizes, -sizes});
    for (const NamedFunction& function : kSmoothFunctions) {
      EXPECT_FALSE(meets_a_subnormal([&] { function.op(x); })) << function.name << ' ' << dtype;
    }
  }
}

}  // namespace
}  // namespace test
#endif
