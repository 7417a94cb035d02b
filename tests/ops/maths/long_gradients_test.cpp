// A long gradient is computed a block at a time, and a short one an op at a time.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Tensor;
using Pair = Tensor (*)(const Tensor&, const Tensor&);

const Pair kChainedRules[] = {
    [](const Tensor& a, const Tensor&) { return tg::cos(a); },
    [](const Tensor& a, const Tensor&) { return tg::abs(a); },
    [](const Tensor& a, const Tensor&) { return tg::pow(a, 1.75); },
    [](const Tensor& a, const Tensor&) { return tg::pow(a, 3); },
    [](const Tensor& a, const Tensor&) { return 3 / a; },
    [](const Tensor& a, const Tensor&) { return 5 / a; },
    [](const Tensor& a, const Tensor& b) { return a / b; },
    [](const Tensor& a, const Tensor& b) { return a / b.detach(); },
    [](const Tensor& a, const Tensor& b) { return a.detach() / b; },
    [](const Tensor& a, const Tensor& b) { return tg::pow(a, b); },
    [](const Tensor& a, const Tensor& b) { return tg::maximum(tg::real(a), tg::real(b)); }};

std::vector<Tensor> gradients_of_pair(Pair op, const Tensor& values) {
  const Tensor a = values[0].clone().requires_grad_();
  const Tensor b = values[1].clone().requires_grad_();
  const Tensor y = op(a, b);
  const Tensor g = values[2];
  return tg::grad({y, a, b}, {a, b}, {.grad_outputs = {g.to(y.dtype()), 0 * g, 0 * g}});
}

TEST(LongGradients, HaveTheBitsOfShortOnes) {
  using enum tg::DType;
  for (const tg::DType dtype : {BFloat16, Float16, Float32, Float64, Complex64}) {
    const Tensor angles = tg::reshape(tg::arange(3 * 5 * 501), {3, 5, 501});
    const Tensor values = (2 + tg::exp(angles * std::complex(0.0, 1.0))).to(dtype);
    for (const Pair& op : kChainedRules) {
      const auto whole = gradients_of_pair(op, values);
      for (const int64_t row : {0, 4}) {
        const auto part = gradients_of_pair(op, values[{tg::Slice(), row}]);
        for (const size_t i : {0, 1}) {
          EXPECT_TRUE(is_identical(whole[i][row], part[i])) << &op - kChainedRules << ' ' << dtype;
        }
      }
    }
  }
}

}  // namespace
}  // namespace test
