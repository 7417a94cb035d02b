// Threaded writes when the system has little memory or few threads to give.

#include <sys/resource.h>
#include <tapegrad/tapegrad.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#include "tests/support/expect.h"
#include "tests/support/process_memory.h"
#include "tests/support/sanitizers.h"
#include "tests/threads/child_process.h"

namespace test {
namespace {

using Resource = decltype(RLIMIT_AS);

bool set_limit(Resource resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  return setrlimit(resource, &limit) == 0;
}

bool leave_megabytes(int64_t megabytes) {
  return set_limit(RLIMIT_AS, process_memory().mapped + (megabytes << 20));
}

/// A write that adds 1 to every element of its targets, which start as ones.
struct Increment {
  std::vector<tg::Tensor> targets;
  std::function<void()> run;
};

constexpr int64_t kThreadedSize = 250'000;

/// The small target comes first, so that threads are first needed in the middle of the write.
std::vector<tg::Tensor> leaves_with_gradient(double gradient) {
  std::vector<tg::Tensor> leaves;
  for (const int64_t size : {int64_t{4}, kThreadedSize, int64_t{4}}) {
    leaves.push_back(tg::ones({size}).requires_grad_());
    leaves.back().set_grad(tg::full({size}, gradient));
  }
  return leaves;
}

Increment by_step() {
  const auto leaves = leaves_with_gradient(-1);
  return {leaves, [leaves] { tg::optim::SGD(leaves, {.lr = 1}).step(); }};
}

Increment by_adding_in_place() {
  const tg::Tensor x = tg::ones({kThreadedSize});
  return {{x}, [x] { x += 1; }};
}

Increment by_backward() {
  const auto leaves = leaves_with_gradient(1);
  const tg::Tensor loss = tg::sum(leaves[0]) + tg::sum(leaves[1]) + tg::sum(leaves[2]);
  return {{leaves[0].grad(), leaves[1].grad(), leaves[2].grad()},
          [leaves, loss] { loss.backward(); }};
}

/// Runs an increment on 4 threads under a limit, after `earlier` threads were used without it.
bool is_all_or_nothing(Increment (*prepare)(), int earlier, Resource resource,
                       const std::function<bool()>& limit) {
  tg::set_num_threads(earlier);
  const Increment increment = prepare();
  tg::set_num_threads(4);
  if (!limit()) return false;
  const bool threw = throws<tg::OutOfMemoryError>(increment.run);
  set_limit(resource, RLIM_INFINITY);
  for (const tg::Tensor& x : increment.targets) {
    if (!tg::all(x == (threw ? 1 : 2)).item<bool>()) return false;
  }
  return true;
}

class Scarcity : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "sanitizers need memory and threads of their own";
    if (!can_cap_memory()) GTEST_SKIP() << "needs /proc, and limits that the system heeds";
  }
};

TEST_F(Scarcity, OfAddressesLeavesAWriteWholeOrUndone) {
  in_new_process([] {
    for (const auto prepare : {by_step, by_adding_in_place, by_backward}) {
      for (const int earlier : {1, 2}) {
        for (const int spare : {1, 3, 6, 10, 14, 18, 24, 30, 70, 140, 150, 290, 420}) {
          const auto write = [&] {
            return is_all_or_nothing(prepare, earlier, RLIMIT_AS,
                                     [&] { return leave_megabytes(spare); });
          };
          ASSERT_EQ(status_of_child(write), 0) << spare << " MB, after " << earlier;
        }
      }
    }
  });
}

TEST_F(Scarcity, OfThreadsLeavesAWriteWhole) {
  in_new_process([] {
    for (const auto prepare : {by_step, by_adding_in_place, by_backward}) {
      for (const int earlier : {1, 2}) {
        for (const rlim_t threads : {1, 2, 3, 4}) {
          // Root is exempt. A user without other processes can start exactly this many.
          const auto limit = [&] {
            constexpr uid_t kUnusedId = 54'321;
            [[maybe_unused]] const int ignored = setuid(kUnusedId);
            return set_limit(RLIMIT_NPROC, threads);
          };
          const auto write = [&] {
            return is_all_or_nothing(prepare, earlier, RLIMIT_NPROC, limit);
          };
          ASSERT_EQ(status_of_child(write), 0) << threads << " threads, after " << earlier;
        }
      }
    }
  });
}

TEST_F(Scarcity, ThatHasPassedCostsNoThreads) {
  in_new_process([] {
    using std::chrono::milliseconds;
    tg::set_num_threads(2);
    ASSERT_TRUE(leave_megabytes(20));
    EXPECT_FALSE(runs_on_threads(2, milliseconds(10)));
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    while (!runs_on_threads(2, milliseconds(50))) continue;
  });
}

}  // namespace
}  // namespace test
