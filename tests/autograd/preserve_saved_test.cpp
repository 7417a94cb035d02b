#include <algorithm>
#include <array>
#include <random>

#include "tests/autograd/common.h"

namespace test {
namespace {

using PreservedValues = LeakChecked;

// Writes of every size and spacing, so that elements, pages and whole storages are kept in turn.
// The gradient of each factor is the part of the buffer that it was multiplied by at the time.
TEST_F(PreservedValues, ComeBackAfterAnyMixOfWrites) {
  constexpr int64_t kSize = 3'000;
  std::mt19937 random(1);
  const auto any_slice = [&] {
    const int64_t first = random() % kSize, length = 1 + random() % (int64_t{2} << random() % 13);
    const int64_t step = std::array{1, 1, 2, 37}[random() % 4];
    return random() % 3 == 0 ? Slice(first, std::max<int64_t>(first - length, 0), -step)
                             : Slice(first / 2, first / 2 + length, step);
  };
  for (int trial = 0; trial < 30; ++trial) {
    const tg::PreserveSavedGuard preserve;
    const Tensor buffer = tg::arange(kSize).to(trial % 2 ? DType::Float32 : DType::Float64);
    Tensors factors, expected;
    Tensor total = tg::zeros({});
    for (int step = 1; step <= 30; ++step) {
      const Tensor part = buffer[any_slice()];
      expected.push_back(part.clone());
      factors.push_back(tg::ones_like(part).requires_grad_());
      total = total + tg::sum(part * factors.back());
      buffer.at(any_slice()) += step * kSize;
    }
    const Tensors grads = tg::grad(total, factors);
    for (size_t i = 0; i < grads.size(); ++i) EXPECT_TRUE(is_identical(grads[i], expected[i]));
  }
}

TEST_F(PreservedValues, NeedNoGuardIn16Bits) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const Tensor x = tg::tensor({{1.0, 2.0}, {3.0, 4.0}}, dtype);
    const Tensor w = tg::ones({2}, dtype).requires_grad_();
    const Tensor loss = tg::sum(x * w) + tg::sum(w * x);
    x.at(0) = 9;
    loss.backward();
    EXPECT_TRUE(is_identical(w.grad(), tg::tensor({8.0, 12.0}, dtype)));
  }
}

}  // namespace
}  // namespace test
