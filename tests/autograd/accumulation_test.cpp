#include <functional>

#include "tests/autograd/common.h"

namespace test {
namespace {

using Accumulating = LeakChecked;

// A sum of ones stops at 256 in BFloat16, and at 2,048 in Float16.
TEST_F(Accumulating, SixteenBitTermsAreRoundedOnce) {
  constexpr int kUses = 2560;
  using Use = std::function<Tensor(const Tensor& w, const Tensor& buffer)>;
  const std::vector<Use> uses = {
      [](auto& w, auto&) { return w * 1; },
      [](auto& w, auto&) { return w.to(DType::Float32); },
      [](auto& w, auto&) { return tg::transpose(w); },
      [](auto& w, auto&) { return w[0]; },
      [](auto& w, auto&) {
        return w[{0, 0}];
      },
      [](auto& w, auto&) { return tg::embedding(tg::tensor({0}), w); },
      [](auto&, auto& h) { return h.at(1) = 0, h[0]; },
      [](auto&, auto& h) { return h.at(1) += h[2], h[0]; },
  };
  for (const DType dtype : {DType::BFloat16, DType::Float16}) {
    for (const int64_t rows : {3, 50'000}) {
      for (size_t use = 0; use < uses.size(); ++use) {
        if (rows > 3 && use < 3) continue;
        SCOPED_TRACE(testing::Message() << dtype << ", " << rows << " rows, use " << use);
        const Tensor w = tg::zeros({rows, 4}, dtype).requires_grad_();
        const Tensor buffer = w.clone();
        Tensor total = tg::zeros({});
        for (int i = 0; i < kUses; ++i) total = total + tg::sum(uses[use](w, buffer));
        const Tensor recorded = tg::grad(total, w, {.create_graph = true})[0];
        EXPECT_EQ(recorded[0][0].item<double>(), kUses);
        total.backward();
        if (const auto touched = tg::row_grad(w)) {
          EXPECT_EQ(touched->values[0][0].item<double>(), kUses);
        }
        EXPECT_EQ(w.grad().dtype(), dtype);
        EXPECT_EQ(w.grad()[0][0].item<double>(), kUses);
      }
    }
  }
}

TEST_F(Accumulating, ThreeSixteenBitTermsAreRoundedOnceInAnyOrder) {
  for (const std::vector<int>& scales : {std::vector{256, 1, 1}, {1, 256, 1}, {1, 1, 256}}) {
    const Tensor w = tg::ones({2}, DType::BFloat16).requires_grad_();
    tg::sum(w * scales[0] + w * scales[1] + w * scales[2]).backward();
    EXPECT_TRUE(has_values(w.grad(), {258, 258}));
  }
}

TEST_F(Accumulating, AFewElementsGoIntoTheStoredTensorWhateverItsStrides) {
  const Tensor x = tg::ones({100, 100}).requires_grad_();
  const Tensor stored = tg::transpose(tg::ones({100, 100}));
  x.set_grad(stored);
  (tg::sum(x[{5, Slice(0, 2)}]) + tg::sum(x[{Slice(4, 6), 1}]) * 2).backward();
  EXPECT_TRUE(has_values(stored[{Slice(4, 6), Slice(0, 3)}], {1, 3, 1, 2, 4, 1}));
  EXPECT_EQ(tg::sum(x.grad()).item<double>(), 10'006);
}

TEST_F(Accumulating, RowsFromRecordedPassesStayOnTheTape) {
  for (const bool starts_dense : {false, true}) {
    const Tensor x = tg::full({1000, 1}, 2.0).requires_grad_();
    if (starts_dense) tg::sum(x * 0).backward();
    const Tensor held = x.grad();
    for (const int row : {3, 4, 3}) tg::sum(tg::pow(x[row], 3)).backward({.create_graph = true});
    EXPECT_FALSE(tg::row_grad(x));
    {
      const tg::NoGradGuard no_grad;
      EXPECT_TRUE(has_values(x.grad()[Slice(2, 5)], {0, 24, 12}));
    }
    EXPECT_TRUE(has_values(tg::grad(tg::sum(x.grad()), x)[0][Slice(2, 5)], {0, 24, 12}));
    if (starts_dense) {
      EXPECT_EQ(tg::sum(held).item<double>(), 0);
    }
  }
}

TEST_F(Accumulating, ALongChainOfStoredGradientsOrOwnersIsFreedWithoutRecursion) {
  float element = 0;
  Tensor last = tg::zeros({1});
  for (int i = 0; i < 200'000; ++i) {
    const Tensor next = tg::zeros({1});
    next.set_grad(last);
    last = next;
  }
  for (int i = 0; i < 200'000; ++i)
    last = tg::from_blob(&element, {1}, {.deleter = [last](void*) {}});
  const int64_t held = tg::memory_stats().live_bytes;
  last = Tensor();
  EXPECT_LT(tg::memory_stats().live_bytes, held / 100);
}

}  // namespace
}  // namespace test
