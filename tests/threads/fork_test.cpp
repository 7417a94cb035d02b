#include <tapegrad/tapegrad.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "tests/support/expect.h"
#include "tests/support/sanitizers.h"
#include "tests/threads/child_process.h"

namespace test {
namespace {

/// Repeats `work` on another thread until the end of the scope.
class Repeating {
 public:
  explicit Repeating(std::function<void()> work)
      : thread_([this, work = std::move(work)] {
          while (!stopped_) work();
        }) {}
  ~Repeating() {
    stopped_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> stopped_ = false;
  std::thread thread_;
};

/// Takes every kind of lock, with ops small and large, and checks what it can. All the elements of
/// `shared`'s gradient grow alike, unless a sum into it was cut short.
bool computes(const tg::Tensor& shared) {
  const tg::ProfilerGuard profiler;
  const tg::Tensor w = tg::ones({64, 64}).requires_grad_();
  const tg::Tensor h = w * 1;
  const tg::Tensor row = h[0];
  h.at(1) = tg::rand({64});
  const tg::CustomOp same(
      "same", [](auto&, const auto& in) { return in; }, [](auto&, const auto& in) { return in; });
  (tg::sum(tg::exp(same({row})[0] - 1)) + tg::sum(shared * shared)).backward();
  tg::optim::SGD({w}, {.lr = 0.25}).step();
  const tg::NoGradGuard no_grad;
  return tg::sum(tg::matmul(w, tg::ones({64, 64}))).item<int>() == 64 * (64 * 64 - 16) &&
         tg::memory_stats().live_bytes > 0 && !profiler.ops().empty();
}

bool is_uniform(const tg::Tensor& x) { return tg::all(x == x[0]).item<bool>(); }

class Fork : public testing::TestWithParam<int> {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "a fork leaves the sanitizers' own locks held";
  }
};

TEST_P(Fork, ChildrenComputeBesideBusyThreads) {
  const ThreadCount count(GetParam());
  const tg::Tensor shared = tg::ones({100'000}).requires_grad_();
  const Repeating busy([&] {
    EXPECT_TRUE(computes(shared));
    for (int draw = 0; draw < 200; ++draw) tg::rand({1200});
  });
  for (int child = 0; child < 300; ++child) {
    ASSERT_EQ(status_of_child([&] { return computes(shared) && is_uniform(shared.grad()); }), 0);
  }
}

TEST_P(Fork, ChildrenMayStartThreadsForkAgainAndExit) {
  in_new_process([&] {
    tg::set_num_threads(GetParam());
    const tg::Tensor shared = tg::ones({100'000}).requires_grad_();
    computes(shared);
    const Repeating busy([&] { computes(shared); });
    const auto family = [&]() -> bool {
      tg::set_num_threads(3);
      bool passed = true;
      // This one is given the stack, and so the thread-local memory, of one that was left behind.
      std::thread([&] { passed = computes(shared); }).join();
      passed = passed && status_of_child([&] { return computes(shared); }) == 0;
      std::exit(passed && computes(shared) ? 0 : 1);
    };
    for (int child = 0; child < 20; ++child) ASSERT_EQ(status_of_child(family), 0);
  });
}

TEST_P(Fork, MayComeDuringTheFirstCalls) {
  in_new_process([&] {
    const auto first_calls = [] { return computes(tg::ones({100'000}).requires_grad_()); };
    for (int round = 0; round < 40; ++round) {
      const auto fork_meanwhile = [&] {
        tg::set_num_threads(GetParam());
        const auto first = std::async(std::launch::async, first_calls);
        std::this_thread::sleep_for(std::chrono::microseconds(round * 25));
        return status_of_child(first_calls) == 0;
      };
      ASSERT_EQ(status_of_child(fork_meanwhile), 0);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(OpThreads, Fork, testing::Values(1, 2));

TEST(ForkedChild, HasThreadsIfItsParentHadUsedNone) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not follow threads in a forked child";
  in_new_process([] {
    tg::set_num_threads(2);
    EXPECT_TRUE(has_values(tg::sum(tg::ones({3})), {3}));
    EXPECT_EQ(status_of_child([] { return runs_on_threads(2, std::chrono::seconds(10)); }), 0);
  });
}

/// Otherwise one exit in a thousand waits for a lock that one of the parent's workers held.
TEST(ForkedChild, LeavesTbbNothingToDoAtExit) {
  if (kSanitized) GTEST_SKIP() << "a fork leaves the sanitizers' own locks held";
  const auto is_unknown = [] {
    return tbb::this_task_arena::current_thread_index() == tbb::task_arena::not_initialized;
  };
  const ThreadCount count(2);
  tg::exp(tg::ones({1'000'000}));
  EXPECT_EQ(status_of_child(is_unknown), 0);
  EXPECT_FALSE(is_unknown());
}

}  // namespace
}  // namespace test
