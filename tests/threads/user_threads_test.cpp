#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/graphs.h>
#include <tapegrad/indexing.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/sanitizers.h"

namespace test {
namespace {

constexpr int kThreads = 8;

/// Runs `body(0)` to `body(kThreads - 1)` at once.
void on_threads(const std::function<void(int)>& body) {
  std::latch start(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int id = 0; id < kThreads; ++id) {
    threads.emplace_back([&, id] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(body(id));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

/// The weights after a few steps of training, with ops large enough to be split among threads.
Tensor train(int seed) {
  tg::Generator generator(seed);
  Tensor w = tg::randn({300, 64}, generator).requires_grad_();
  for (int step = 0; step < 4; ++step) {
    const Tensor ids = tg::randint(0, 300, {256}, generator);
    const Tensor h = tg::tanh(tg::embedding(ids, w));
    const Tensor logits = tg::matmul(h, tg::transpose(w));
    logits.at({tg::Slice(), 0}) = h[{tg::Slice(), 1}];
    tg::cross_entropy(logits, ids).backward();
    const tg::NoGradGuard no_grad;
    w -= w.grad();
    w.zero_grad();
  }
  return w;
}

class UserThreads : public LeakChecked {
  const ThreadCount count_{3};
};

TEST_F(UserThreads, RunIndependentTapes) {
  std::vector<Tensor> results(kThreads);
  on_threads([&](int id) { results[id] = train(id); });
  for (int id = 0; id < kThreads; ++id) EXPECT_TRUE(is_identical(results[id], train(id)));
}

TEST_F(UserThreads, ShareAGraphFromItsFirstUse) {
  const Tensor source = tg::randint(0, 100, {20'000});
  const Tensor destination = tg::randint(0, 300, {20'000});
  const Tensor x = tg::randn({500, 16}).requires_grad_();
  const auto gradient_on = [&](const tg::Graph& graph) {
    const Tensor means = tg::send_u_recv(x, graph, {tg::Reduce::Mean});
    return tg::grad(tg::sum(tg::edge_dot(x, means, graph)), x)[0];
  };
  const tg::Graph shared(source, destination, 500);
  std::vector<Tensor> results(kThreads);
  on_threads([&](int id) { results[id] = gradient_on(shared); });
  const Tensor expected = gradient_on({source, destination, 500});
  for (const Tensor& result : results) EXPECT_TRUE(is_identical(result, expected));
}

TEST_F(UserThreads, LoseNoUpdateToSharedLeaves) {
  constexpr int kSteps = 200;
  const Tensor dense = tg::ones({16}).requires_grad_();
  const Tensor table = tg::ones({20'000, 2}).requires_grad_();
  const Tensor shared_view = dense[tg::Slice(0, 4)];
  std::atomic<int> hook_calls = 0;
  dense.register_hook([&](const Tensor&) { ++hook_calls; });
  on_threads([&](int id) {
    for (int step = 0; step < kSteps; ++step) {
      const Tensor rows = tg::index_select(table, tg::tensor({id, kThreads}));
      (tg::sum(dense * dense) + tg::sum(rows) + shared_view[0]).backward();
    }
  });
  EXPECT_EQ(hook_calls, kThreads * kSteps);
  EXPECT_TRUE(
      has_values(dense.grad()[tg::Slice(0, 2)], {3 * kThreads * kSteps, 2 * kThreads * kSteps}));
  EXPECT_TRUE(has_values(table.grad()[{tg::Slice(kThreads - 1, kThreads + 2), 0}],
                         {kSteps, kThreads * kSteps, 0}));
}

TEST_F(UserThreads, ObserveTheirOwnViewsOfASharedTensor) {
  constexpr int kSteps = 50;
  const Tensor leaf = tg::ones({kThreads + 1, 2}).requires_grad_();
  const Tensor written = leaf * 1;
  const Tensor older_view = written[kThreads];
  written.at(0) = leaf[0];
  on_threads([&](int id) {
    for (int step = 0; step < kSteps; ++step) {
      const Tensor row = (step % 2 == 0 ? leaf : written)[id];
      if (id % 2 == 0) row.register_hook([](const Tensor& g) { return g * 2; });
      row[0].backward({.retain_graph = true});
      EXPECT_TRUE(has_values(tg::grad(tg::sum(older_view), older_view)[0], {1, 1}));
    }
  });
  EXPECT_TRUE(has_values(leaf.grad()[tg::Slice(0, 2)], {2 * kSteps, 0, kSteps, 0}));
}

TEST_F(UserThreads, ReadAViewWhoseBaseHasChanged) {
  for (int round = 0; round < 50; ++round) {
    const Tensor w = tg::ones({}).requires_grad_();
    const Tensor base = tg::ones({2}) * w;
    const Tensor view = base[0];
    base.at(0) = 3 * w;
    on_threads([&](int) { (view * 2).backward({.retain_graph = true}); });
    EXPECT_TRUE(has_values(w.grad(), {6 * kThreads}));
  }
}

TEST_F(UserThreads, ShareARetainedTape) {
  const Tensor x = tg::full({8}, 3.0).requires_grad_();
  const Tensor y = x * x;
  y.at(0) = 0;
  const Tensor loss = tg::sum(y);
  on_threads([&](int) {
    for (int step = 0; step < 50; ++step) {
      loss.backward({.retain_graph = true});
      EXPECT_TRUE(has_values(tg::grad(tg::sum(y * 2), x, {.retain_graph = true})[0][1], {12}));
    }
  });
  EXPECT_TRUE(has_values(x.grad()[tg::Slice(0, 2)], {0, 6 * 50 * kThreads}));
}

TEST_F(UserThreads, HaveTheirOwnGuards) {
  const Tensor x = tg::ones({2}).requires_grad_();
  const tg::NoGradGuard no_grad;
  on_threads([&](int) { EXPECT_TRUE((x * 2).requires_grad()); });
}

TEST_F(UserThreads, FinishAndFreeWhatOthersMade) {
  const Tensor x = tg::ones({2}).requires_grad_();
  std::vector<Tensor> losses(kThreads);
  on_threads([&](int id) { losses[id] = tg::sum(x * x * id); });
  on_threads([&](int id) { std::exchange(losses[(id + 1) % kThreads], Tensor()).backward(); });
  EXPECT_TRUE(has_values(x.grad(), {56, 56}));
}

TEST_F(UserThreads, DrawDifferentNumbersFromOneGenerator) {
  tg::Generator generator(5);
  std::mutex mutex;
  std::set<double> drawn;
  on_threads([&](int) {
    for (int step = 0; step < 100; ++step) {
      const auto value = tg::rand({}, DType::Float64, generator).item<double>();
      const std::lock_guard lock(mutex);
      drawn.insert(value);
    }
  });
  EXPECT_EQ(drawn.size(), 100U * kThreads);
}

TEST_F(UserThreads, MayChangeTheRuntimeWhileOthersWork) {
  const Tensor expected = train(0);
  on_threads([&](int id) {
    if (id % 2 == 0) {
      EXPECT_TRUE(is_identical(train(0), expected));
      return;
    }
    for (int step = 0; step < 40; ++step) {
      tg::set_num_threads(1 + (id + step) % 4);
      tg::empty_cache();
      tg::reset_peak_memory();
      EXPECT_GT(tg::memory_stats().total_bytes, 0);
      std::this_thread::yield();
    }
  });
}

TEST_F(UserThreads, GetAWorkersExceptionAndGoOn) {
  on_threads([](int id) {
    const auto fail_in_one_run = [&] {
      tg::parallel_for(64, 1, [&](int64_t begin, int64_t) {
        const Tensor held = tg::ones({10'000});
        if (begin == 8 * id + 7) throw std::logic_error("from run " + std::to_string(begin));
      });
    };
    EXPECT_TRUE(throws<std::logic_error>(fail_in_one_run, {std::to_string(8 * id + 7)}));
    EXPECT_TRUE(has_values(tg::sum(tg::ones({1'000'000})), {1'000'000}));
  });
}

class HostTbb : public UserThreads {
  void SetUp() override {
    if (kThreadSanitizer) GTEST_SKIP() << "the system's TBB is not instrumented";
  }
};

TEST_F(HostTbb, TasksMayCallTheLibrary) {
  std::vector<Tensor> results(kThreads);
  tbb::task_arena(4).execute([&] {
    tbb::parallel_for(0, kThreads, [&](int id) {
      // A thread that took up another task while it waited would carry this guard into it.
      if (id % 2 == 1) {
        const tg::NoGradGuard no_grad;
        for (int step = 0; step < 20; ++step) tg::exp(tg::ones({200'000}));
      }
      results[id] = train(id);
    });
  });
  for (int id = 0; id < kThreads; ++id) EXPECT_TRUE(is_identical(results[id], train(id)));
}

TEST_F(HostTbb, IsNotThrottledBySetNumThreads) {
  const auto limit = [] {
    return tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  };
  const size_t before = limit();
  const ThreadCount one(1);
  train(0);
  ASSERT_EQ(limit(), before);
  // Each task waits for the others, so this ends only if all four run at once.
  std::latch together(4);
  tbb::task_arena(4).execute([&] {
    tbb::parallel_for(
        0, 4, [&](int) { together.arrive_and_wait(); }, tbb::simple_partitioner());
  });
}

}  // namespace
}  // namespace test
