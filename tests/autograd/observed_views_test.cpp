#include <cmath>
#include <random>

#include "tests/autograd/common.h"

namespace test {
namespace {

/// v is row 0 of h, which holds w.
class ObservedView : public LeakChecked {
 protected:
  struct Rows {
    Tensor w = leaf({1, 2});
    Tensor h = tg::zeros({3, 2}, DType::Float64);
    Tensor v;

    Rows() {
      h.at(0) = w;
      v = h[0];
    }
  };
};

TEST_F(ObservedView, KeepsItsGradientAcrossAWriteThatMissesIt) {
  const auto [w, h, v] = Rows();
  v.retain_grad();
  const Tensor y = tg::sum(v * 2);
  h.at(1) = w;
  EXPECT_TRUE(has_values(tg::grad(y, v, {.retain_graph = true})[0], {2, 2}));
  tg::sum(v);
  y.backward();
  EXPECT_TRUE(has_values(v.grad(), {2, 2}));
}

TEST_F(ObservedView, SumsItsUsesOnBothSidesOfTheWriteAndSoDoesItsBase) {
  const auto [w, h, v] = Rows();
  const Tensor nested = v[Slice(1, 2)];
  Tensor y = tg::sum(v * 2);
  h.at(1) = w;
  y = y + tg::sum(v * 3) + tg::sum(nested * 10);
  const Tensors grads = tg::grad(y, {v, h, w}, {.retain_graph = true});
  EXPECT_TRUE(has_values(grads[0], {5, 15}));
  EXPECT_TRUE(has_values(grads[1], {3, 13, 0, 0, 0, 0}));
  EXPECT_TRUE(has_values(grads[2], {5, 15}));
  v.retain_grad();
  y.backward();
  EXPECT_TRUE(has_values(v.grad(), {5, 15}));
}

TEST_F(ObservedView, HasItsHookRunOnBothSidesOfTheWriteWheneverItWasAdded) {
  for (const bool added_first : {false, true}) {
    const auto [w, h, v] = Rows();
    const auto clip = [](const Tensor& g) { return tg::clip(g, 0, 4); };
    if (added_first) v.register_hook(clip);
    const Tensor y = tg::sum(v * doubles({1, 1e30}));
    h.at(2) = w;
    if (!added_first) v.register_hook(clip);
    v.retain_grad();
    h.retain_grad();
    (y + tg::sum(v * doubles({INFINITY, 2}))).backward();
    EXPECT_TRUE(has_values(h.grad()[0], {4, 2}));
    EXPECT_TRUE(has_values(v.grad(), {5, 6}));
    EXPECT_TRUE(has_values(w.grad(), {5, 6}));
  }
}

TEST_F(ObservedView, HasItsHookCalledOnceIfItIsUsedOnOneSide) {
  const auto [w, h, v] = Rows();
  int calls = 0;
  v.register_hook([&](const Tensor&) { ++calls; });
  h.at(2) = w;
  tg::sum(v).backward();
  EXPECT_EQ(calls, 1);
}

TEST_F(ObservedView, StandsForItsNewValuesAfterAWriteThatHitsIt) {
  const auto [w, h, v] = Rows();
  v.retain_grad();
  const Tensor before = tg::sum(v * 2);
  h.at({Slice(), 1}) = w[0];
  EXPECT_TRUE(throws<AutogradError>([&, &v = v] { tg::grad(before, v); }, {"do not depend"}));
  (before + tg::sum(v * 3)).backward();
  EXPECT_TRUE(has_values(v.grad(), {3, 3}));
  EXPECT_TRUE(has_values(w.grad(), {8, 2}));
}

// A column's gradient is the sum of the weights that it was used with since it was last written.
TEST_F(ObservedView, AgreesWithATallyOverRandomUsesAndWrites) {
  constexpr int64_t kColumns = 6;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Tensor w = leaf({1});
    const Tensor h = tg::ones({2, kColumns}, DType::Float64) * w;
    const Tensors columns = tg::unbind(h, 1);
    std::vector<double> tally(kColumns);
    Tensor y = tg::sum(w);
    const unsigned retains_at = random() % 31;
    for (unsigned step = 0; step <= 30; ++step) {
      for (const Tensor& column : columns) {
        if (step == retains_at) column.retain_grad();
      }
      const int64_t at = random() % kColumns;
      switch (step == 30 ? 0 : random() % 6) {
        case 1: h.at({1, at}) = w[0], tally[at] = 0; break;
        case 2: tg::index_fill_(h, tg::tensor({at}), 1, 7), tally[at] = 0; break;
        default: y = y + tg::sum(columns[at] * (step + 1)), tally[at] += step + 1;
      }
    }
    const Tensors grads = tg::grad(y, columns, {.retain_graph = true, .allow_unused = true});
    y.backward();
    for (int64_t at = 0; at < kColumns; ++at) {
      for (const Tensor& found : {grads[at], columns[at].grad()}) {
        EXPECT_TRUE(tally[at] == 0 ? testing::AssertionResult(!found.defined())
                                   : has_values(found, {tally[at], tally[at]}));
      }
    }
  }
}

}  // namespace
}  // namespace test
