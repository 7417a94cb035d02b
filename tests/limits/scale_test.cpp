#include <pthread.h>
#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cstdlib>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/process_memory.h"
#include "tests/support/sanitizers.h"

namespace test {
namespace {

using tg::Slice;

// Sanitizers make each frame larger, so a tenth of the steps would overflow the stack as surely.
constexpr int kDeep = kSanitized ? 100'000 : 1'000'000;

void on_a_1mb_stack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, size_t{1} << 20U), 0);
  const auto run = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(function))());
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

class DeepTape : public LeakChecked {
 protected:
  /// `build` makes a tape whose derivative at w = 1 is `slope`.
  static void expect_runs_and_is_freed(Tensor (*build)(const Tensor& w), double slope) {
    on_a_1mb_stack([&] {
      const Tensor w = tg::ones({}, DType::Float64).requires_grad_();
      build(w);
      build(w).backward();
      EXPECT_TRUE(has_values(w.grad(), {slope}));
    });
  }
};

TEST_F(DeepTape, OfOps) {
  const auto build = [](const Tensor& w) {
    Tensor y = w;
    for (int step = 1; step < kDeep; ++step) y = y * w;
    return y;
  };
  expect_runs_and_is_freed(build, kDeep);
}

TEST_F(DeepTape, OfWrites) {
  const auto build = [](const Tensor& w) {
    const Tensor b = tg::zeros({2}, DType::Float64);
    for (int step = 0; step < kDeep; ++step) b.at(step % 2) = b[(step + 1) % 2] + w;
    return b[1];
  };
  expect_runs_and_is_freed(build, kDeep);
}

TEST_F(DeepTape, OfPreservedWrites) {
  const auto build = [](const Tensor& w) {
    const tg::PreserveSavedGuard preserve;
    const Tensor b = tg::ones({2}, DType::Float64);
    for (int step = 0; step < kDeep / 10; ++step) b.at(0) = b[0] * w;
    return b[0];
  };
  expect_runs_and_is_freed(build, kDeep / 10.0);
}

TEST_F(DeepTape, OfViewsOfViews) {
  const auto build = [](const Tensor& w) {
    Tensor y = w;
    for (int step = 0; step < kDeep / 10; ++step) y = y[tg::NewAxis][0];
    return y;
  };
  expect_runs_and_is_freed(build, 1);
}

TEST_F(DeepTape, OfCustomOpsAndHooksThatHoldTensors) {
  const auto build = [](const Tensor& w) {
    const auto same = [](tg::CustomContext& context, const std::vector<Tensor>& tensors) {
      context.state() = tensors;
      return tensors;
    };
    const tg::CustomOp op("same", same, same);
    Tensor y = w;
    for (int step = 0; step < kDeep / 20; ++step) {
      const Tensor next = op({y})[0];
      next.register_hook([y](const Tensor&) {});
      y = next;
    }
    return y;
  };
  expect_runs_and_is_freed(build, 1);
}

TEST_F(DeepTape, IsWalkedByGradAndGraphviz) {
  on_a_1mb_stack([] {
    constexpr int kSteps = kDeep / 20;
    const Tensor w = tg::ones({}, DType::Float64).requires_grad_();
    Tensor y = w;
    for (int step = 1; step < kSteps; ++step) y = y * w;
    EXPECT_GT(tg::to_graphviz(y).size(), size_t{kSteps});
    const Tensor slope = tg::grad(y, w, {.create_graph = true})[0];
    EXPECT_TRUE(has_values(tg::grad(slope, w)[0], {kSteps * (kSteps - 1.0)}));
  });
}

TEST(LongRun, KeepsMemoryFlatWhileShapesChange) {
  constexpr int kSteps = kSanitized ? 5'000 : 100'000;
  const ThreadCount one(1);
  Random random(1);
  const Tensor table = tg::randn({5000, 8}).requires_grad_();
  const Tensor w = tg::randn({8, 4}).requires_grad_();
  const Tensor history = tg::zeros({64});
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      const int64_t batch = random.between(1, random.chance(0.01) ? 3000 : 40);
      const Tensor h = tg::tanh(tg::embedding(tg::randint(0, 5000, {batch}), table));
      const Tensor logits = tg::matmul(h, w);
      logits.at(0) = 0;
      const Tensor loss = tg::cross_entropy(logits, tg::randint(0, 4, {batch}));
      loss.backward();
      const tg::NoGradGuard no_grad;
      history.at(step % 64) = loss;
      w -= 0.01 * w.grad();
      w.zero_grad();
      table.zero_grad();
    }
    return tg::memory_stats();
  };
  const tg::MemoryStats early = train(kSteps / 5);
  const int64_t resident = process_memory().resident;
  const tg::MemoryStats late = train(kSteps - kSteps / 5);
  EXPECT_EQ(late.live_bytes, early.live_bytes);
  EXPECT_EQ(late.live_nodes, early.live_nodes);
  EXPECT_LT(late.cached_bytes - early.cached_bytes, 4 << 20);
  if (kSanitized) GTEST_SKIP() << "resident memory is not checked: sanitizers hold freed blocks";
  if (resident == 0) GTEST_SKIP() << "resident memory is not checked: that needs /proc";
  EXPECT_LT(process_memory().resident - resident, 8 << 20);
}

/// Needs 5 GB of memory, so it runs only with TAPEGRAD_TEST_HUGE=1.
class HugeTensor : public LeakChecked {
 protected:
  static constexpr int64_t kRows = 65'600;
  static constexpr int64_t kColumns = 32'768;
  static constexpr int64_t kCount = kRows * kColumns;
  static_assert(kCount > INT32_MAX);

  void SetUp() override {
    if (std::getenv("TAPEGRAD_TEST_HUGE") == nullptr) GTEST_SKIP() << "set TAPEGRAD_TEST_HUGE=1";
  }
};

TEST_F(HugeTensor, IndexesAndScatters) {
  const Tensor x = tg::zeros({kRows, kColumns}, DType::Int8);
  const Tensor flat = tg::flatten(x);
  const Tensor last = tg::tensor({kRows - 1, kRows - 1}, DType::Int32);
  tg::index_add_(x, last, 0, tg::ones({2, kColumns}, DType::Int8));
  tg::put_along_axis_(flat, tg::tensor({kCount - 2}), 5, 0, {tg::Reduce::Mul});
  x.at({Slice(), -1}) += 1;
  EXPECT_TRUE(has_values(
      tg::take(x, tg::tensor({kCount - 1, kCount - 2, kCount - 3, kColumns - 1})), {3, 10, 2, 1}));
  EXPECT_TRUE(has_values(tg::index_select(x, tg::tensor({-2}), 1)[-1], {10}));
  EXPECT_TRUE(has_values(tg::flip(flat)[Slice(0, 3)], {3, 10, 2}));
  const Tensor large = x > 2;
  EXPECT_TRUE(has_values(tg::masked_select(x, large), {10, 3}));
  EXPECT_TRUE(has_values(tg::nonzero(tg::flatten(large)), {kCount - 2, kCount - 1}));
  tg::masked_fill_(x, large, 7);
  EXPECT_TRUE(has_values(flat[Slice(-3, {})], {2, 7, 7}));
}

TEST_F(HugeTensor, Reduces) {
  const Tensor x = tg::ones({kRows, kColumns}, DType::Int8);
  x.at({-1, -2}) = 9;
  EXPECT_TRUE(has_values(tg::sum(x), {kCount + 8}));
  EXPECT_TRUE(has_values(tg::argmax(x), {kCount - 2}));
  EXPECT_TRUE(has_values(tg::sum(x, 0)[Slice(-2, {})], {kRows + 8, kRows}));
  EXPECT_TRUE(has_values(tg::max(tg::transpose(x), 0)[Slice(-2, {})], {1, 9}));
  const Tensor w = tg::ones({}).requires_grad_();
  const Tensor total = tg::sum(tg::broadcast_to(w, {kCount}));
  total.backward();
  EXPECT_TRUE(has_values(total, {kCount}));
  EXPECT_TRUE(has_values(w.grad(), {kCount}));
}

}  // namespace
}  // namespace test
