#include <tapegrad/linalg.h>
#include <tapegrad/random.h>

#include <stdexcept>

#include "tests/autograd/common.h"
#include "tests/support/peak_memory.h"

namespace test {
namespace {

using FreeEarly = LeakChecked;

TEST_F(FreeEarly, GivesTheSameBitsThroughViewsWritesAndHooks) {
  const auto outcome = [](bool free_early, DType dtype) {
    tg::manual_seed(1);
    const Tensor w = tg::randn({4, 4}, dtype).requires_grad_();
    const Tensor table = tg::randn({500, 4}, dtype).requires_grad_();
    const Tensor row = w[1];
    row.retain_grad();
    int calls = 0;
    w.register_hook([&](const Tensor& gradient) { return gradient * ++calls; });
    Tensors found;
    for (int pass = 0; pass < 2; ++pass) {
      const Tensor h = tg::ones({4, 4}, dtype);
      for (int t = 0; t < 3; ++t) {
        h.at(t + 1) = tg::tanh(tg::matmul(h[t], tg::transpose(w)) + row + table[t * 7]);
      }
      h.retain_grad();
      tg::sum(h * w).backward({.free_early = free_early});
      found.push_back(h.grad());
    }
    EXPECT_EQ(calls, 2);
    EXPECT_TRUE(tg::row_grad(table).has_value());
    found.insert(found.end(), {w.grad(), table.grad(), row.grad()});
    return found;
  };
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    const Tensors expected = outcome(false, dtype);
    const Tensors found = outcome(true, dtype);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_identical(found[i], expected[i])) << i;
  }
}

TEST_F(FreeEarly, ThePeakIsThatOfForward) {
  constexpr int64_t kLayers = 30;
  constexpr int64_t kBytes = 128 * 128 * 4;
  Tensors weights;
  for (int i = 0; i < kLayers; ++i) weights.push_back(tg::randn({128, 128}).requires_grad_());
  const auto loss = [&] {
    Tensor x = tg::ones({128, 128});
    for (const Tensor& w : weights) x = tg::tanh(tg::matmul(x, w));
    return tg::sum(x);
  };
  const int64_t limit = (kLayers + 10) * kBytes;
  EXPECT_LT(peak_bytes_of([&] { loss().backward({.free_early = true}); }), limit);
  EXPECT_LT(peak_bytes_of([&] { loss().backward({.free_early = true}); }), limit) << "adding";
  EXPECT_LT(peak_bytes_of([&] { tg::grad(loss(), weights, {.free_early = true}); }), limit);
  EXPECT_GT(peak_bytes_of([&] { loss().backward(); }), 2 * kLayers * kBytes);
}

TEST_F(FreeEarly, AGradientIsStoredOnceItIsWhole) {
  const Tensor shared = leaf({2});
  const Tensor last = leaf({3});
  const Tensor middle = shared * 5;
  middle.register_hook([&](const Tensor&) {
    EXPECT_TRUE(has_values(last.grad(), {20}));
    EXPECT_FALSE(shared.has_grad());
  });
  (middle * shared * last).backward({.free_early = true});
  EXPECT_TRUE(has_values(shared.grad(), {60}));
  last.backward({.free_early = true});
  EXPECT_TRUE(has_values(last.grad(), {21}));
}

TEST_F(FreeEarly, TheSeedMayBeAStoredGradient) {
  const Tensor a = leaf({1});
  const Tensor b = leaf({1});
  b.set_grad(doubles({3}));
  (a * 2 + b).backward(b.grad(), {.free_early = true});
  EXPECT_TRUE(has_values(a.grad(), {6}));
  EXPECT_TRUE(has_values(b.grad(), {6}));
}

TEST_F(FreeEarly, APassThatThrowsCannotRunAgain) {
  const Tensor x = leaf({1});
  const Tensor w = leaf({2});
  const Tensor y = x * 3;
  tg::HookHandle hook = y.register_hook([](const Tensor&) { throw std::runtime_error("stop"); });
  const Tensor loss = y * w;
  EXPECT_THROW(loss.backward({.free_early = true}), std::runtime_error);
  hook.remove();
  EXPECT_TRUE(throws<AutogradError>([&] { loss.backward(); }, {"released", "free_early"}));
  EXPECT_TRUE(has_values(w.grad(), {3}));
  EXPECT_FALSE(x.has_grad());
}

TEST_F(FreeEarly, ConflictsWithKeepingTheGraph) {
  const Tensor x = leaf({3});
  const Tensor y = x * x * x;
  EXPECT_TRUE(
      throws<tg::ValueError>([&] { y.backward({.retain_graph = true, .free_early = true}); },
                             {"backward: free_early", "retain_graph"}));
  EXPECT_TRUE(
      throws<tg::ValueError>([&] { tg::grad(y, x, {.create_graph = true, .free_early = true}); },
                             {"grad: free_early", "create_graph"}));
  EXPECT_FALSE(x.has_grad());
  const Tensor slope =
      tg::grad(x * x, x, {.retain_graph = false, .create_graph = true, .free_early = true})[0];
  EXPECT_TRUE(has_values(tg::grad(slope, x)[0], {2}));
}

}  // namespace
}  // namespace test
