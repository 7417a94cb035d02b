// The loops that convert 16-bit floats in registers or look them up, on every bit pattern.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <bit>
#include <cmath>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Tensor;

struct CheapFunction {
  const char* name;
  Tensor (*op)(const Tensor& a, const Tensor& b);
  float (*reference)(float a, float b);
};

#define CHEAP(call, ...)                                                                          \
  {                                                                                               \
#call,                                                                                        \
        [](const Tensor& a,                                                                       \
           [[maybe_unused]] const Tensor& b) { return call; },                                    \
                                                            [](float a, [[maybe_unused]] float b) \
                                                                 -> float { return __VA_ARGS__; } \
  }

constexpr float kFullNan = std::bit_cast<float>(0x7FFFFFFF);

const CheapFunction kCheapFunctions[] = {CHEAP(a + b, a + b),
                                         CHEAP(a - b, a - b),
                                         CHEAP(a* b, a* b),
                                         CHEAP(a / b, a / b),
                                         CHEAP(a + 0.1, a + 0.1F),
                                         CHEAP(0.1 * a, 0.1F * a),
                                         CHEAP(a / 0.1, a / 0.1F),
                                         CHEAP(0.1 / a, 0.1F / a),
                                         CHEAP(a* kFullNan, a* NAN),
                                         CHEAP(-a, -a),
                                         CHEAP(tg::sqrt(a), std::sqrt(a)),
                                         CHEAP(tg::floor(a), std::floor(a)),
                                         CHEAP(tg::relu(a), a <= 0 ? 0 : a),
                                         CHEAP(tg::maximum(a, b), std::isnan(a) || a > b ? a : b),
                                         CHEAP(tg::multiply_(a.clone(), b), a* b)};

#undef CHEAP

template <class Half>
void expect_rounded_once() {
  std::vector<Half> a, b;
  // Three more than all, for a ragged end.
  for (uint32_t i = 0; i < 0x10003; ++i) {
    a.push_back(std::bit_cast<Half>(static_cast<uint16_t>(i)));
    b.push_back(std::bit_cast<Half>(static_cast<uint16_t>(i % 2 == 0 ? i * 40'503 : i + i % 700)));
  }
  for (const CheapFunction& function : kCheapFunctions) {
    const auto found =
        function.op(tg::from_vector(a), tg::from_vector(b)).template to_vector<Half>();
    for (size_t i = 0; i < a.size(); ++i) {
      const Half expected(function.reference(a[i], b[i]));
      if (found[i].bits == expected.bits) continue;
      ASSERT_TRUE(std::isnan(float{found[i]}) && std::isnan(float{expected}))
          << function.name << " at " << float{a[i]} << " and " << float{b[i]};
    }
  }
}

TEST(HalfAccuracy, OfFloat16IsOneRoundingOfFloat32) { expect_rounded_once<tg::Float16>(); }
TEST(HalfAccuracy, OfBFloat16IsOneRoundingOfFloat32) { expect_rounded_once<tg::BFloat16>(); }

template <class Half>
void expect_looked_up_in_any_layout() {
  using Function = Tensor (*)(const Tensor&);
  std::vector<Half> values(0x10000);
  for (size_t i = 0; i < values.size(); ++i) values[i].bits = static_cast<uint16_t>(i);
  const Tensor all = tg::from_vector(values, {256, 256});
  for (const Function op : std::initializer_list<Function>{tg::exp, tg::silu, tg::lgamma}) {
    for (const Tensor& x : {all, tg::transpose(all), all[{tg::Slice(), tg::Slice(1, 256, 3)}]}) {
      const Tensor expected = op(x.to(tg::DType::Float32)).to(x.dtype());
      EXPECT_TRUE(has_values(op(x), expected.to_vector<double>())) << x.dtype();
    }
  }
}

TEST(HalfAccuracy, OfCostlyFunctionsIsOneRoundingOfFloat32) {
  expect_looked_up_in_any_layout<tg::Float16>();
  expect_looked_up_in_any_layout<tg::BFloat16>();
}

}  // namespace
}  // namespace test
