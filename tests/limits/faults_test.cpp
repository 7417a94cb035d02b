#include <sys/resource.h>
#include <tapegrad/tapegrad.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>

#include "tensor/src/memory/allocator.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/process_memory.h"
#include "tests/support/sanitizers.h"

namespace test {
namespace {

using tg::Slice;
using Tensors = std::vector<Tensor>;

/// A tape in mid-flight, with a stored gradient in each form and a saved tensor in the buffer.
struct Scene {
  explicit Scene(int64_t rows)
      : x(tg::reshape(tg::linspace(0.5, 1.5, rows * 4), {rows, 4}).requires_grad_()),
        buffer(x * 2) {
    (tg::sum(w) + tg::sum(x[0])).backward();
    side = tg::sum(buffer[-1] * w);
    buffer.retain_grad();
  }

  Tensor loss() const { return side + tg::sum(tg::tanh(buffer[index]) * w) + tg::sum(buffer[2]); }

  /// Everything that a user could observe, after one more backward.
  Tensors outcome() const {
    loss().backward();
    return {buffer.detach(), x.grad(), w.grad(), buffer.grad(), tg::tensor(buffer.version())};
  }

  Tensor x;
  Tensor buffer;
  Tensor w = tg::linspace(1, 2, 4).requires_grad_();
  Tensor side;
  Tensor index = tg::tensor({1, 0, 1});
  Tensor pair = tg::tensor({{0, 1, 0, 1}, {1, 1, 0, 0}});
};

using Action = void (*)(const Scene&);

void expect_same(const Tensors& found, const Tensors& expected) {
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_identical(found[i], expected[i])) << i;
}

class AllocationFailure : public LeakChecked {
 protected:
  /// Fails each allocation of `action` in turn. It must then look as if it had not been called.
  static void expect_no_trace(Action action) {
    for (const int64_t rows : {4, 600}) {
      const Tensors untouched = Scene(rows).outcome();
      int64_t point = 0;
      while (!HasFailure() && fail_at(point, action, rows, untouched)) ++point;
      EXPECT_GT(point, 0);
    }
  }

 private:
  static bool fail_at(int64_t point, Action action, int64_t rows, const Tensors& untouched) {
    SCOPED_TRACE(testing::Message() << "allocation " << point << " with " << rows << " rows");
    const Scene scene(rows);
    tg::fail_allocation_after(point);
    const bool threw = throws<tg::OutOfMemoryError>([&] { action(scene); });
    const bool failed = tg::fail_allocation_after(-1) < 0;
    EXPECT_EQ(threw, failed);
    if (threw) expect_same(scene.outcome(), untouched);
    return failed;
  }
};

TEST_F(AllocationFailure, InAnAssignment) {
  expect_no_trace([](const Scene& s) { s.buffer.at(0) = s.w * s.w; });
  expect_no_trace([](const Scene& s) { s.buffer.at(Slice(0, 2)) = s.buffer[Slice(1, 3)]; });
  expect_no_trace([](const Scene& s) { s.buffer.at({s.index, Slice(1, {})}) = 3; });
  expect_no_trace([](const Scene& s) { s.buffer.at(s.index) *= s.w; });
}

TEST_F(AllocationFailure, InArithmeticInPlace) {
  expect_no_trace([](const Scene& s) { s.buffer *= s.buffer; });
  expect_no_trace([](const Scene& s) { s.buffer.at(1) /= s.w.to(DType::Float64); });
  expect_no_trace([](const Scene& s) { tg::relu_(tg::clip(s.buffer, 0, s.w)); });
  expect_no_trace([](const Scene& s) { tg::clip_(s.buffer, 0, s.w); });
}

TEST_F(AllocationFailure, InANamedWrite) {
  expect_no_trace(
      [](const Scene& s) { tg::scatter_(s.buffer, s.index, s.x[Slice(0, 3)], {false}); });
  expect_no_trace(
      [](const Scene& s) { tg::index_add_(s.buffer, s.index, 0, s.buffer[Slice(0, 3)]); });
  expect_no_trace([](const Scene& s) { tg::masked_fill_(s.buffer, s.x > 1, s.w[0]); });
  expect_no_trace([](const Scene& s) { tg::masked_scatter_(s.buffer, s.x > 1, s.buffer); });
  expect_no_trace(
      [](const Scene& s) { tg::put_along_axis_(s.buffer, s.pair, s.w, 0, {tg::Reduce::Mul}); });
  expect_no_trace([](const Scene& s) {
    tg::put_along_axis_(s.buffer, s.pair, s.w, 0, {tg::Reduce::Mean, false});
  });
  expect_no_trace(
      [](const Scene& s) { tg::put_along_axis_(s.buffer, s.pair, s.w, 0, {tg::Reduce::Amax}); });
}

TEST_F(AllocationFailure, InAWriteUnderAGuard) {
  expect_no_trace([](const Scene& s) {
    const tg::PreserveSavedGuard preserve;
    s.buffer.at({Slice(), 1}) = s.w[0];
  });
  expect_no_trace([](const Scene& s) {
    const tg::PreserveSavedGuard preserve;
    const tg::DetectAnomalyGuard detect;
    s.buffer += s.w;
  });
}

TEST_F(AllocationFailure, InADerivativeOfAFunction) {
  expect_no_trace([](const Scene& s) {
    const auto f = [&](const Tensor& w) {
      return w.at(0) *= s.buffer[0][0], tg::sum(tg::sin(w) * s.w);
    };
    tg::hessian(f, s.w, {.mode = tg::JacobianMode::Reverse});
    tg::sparse_hessian(f, s.w);
  });
  expect_no_trace(
      [](const Scene& s) { tg::per_sample_grad(tg::matmul(s.buffer[s.index], s.w), s.w); });
}

TEST_F(AllocationFailure, InAGraphsFirstUseLeavesItWhole) {
  const Tensor x = tg::reshape(tg::linspace(1, 2, 40 * 16), {40, 16}).requires_grad_();
  const auto gradient_on = [&](const tg::Graph& graph) {
    const Tensor shares = tg::edge_softmax(tg::edge_dot(x, x, graph), graph);
    return tg::grad(
        tg::sum(tg::send_ue_recv(x, shares, graph, {tg::Message::Mul, tg::Reduce::Amax})), x)[0];
  };
  const auto new_graph = [] { return tg::Graph(tg::arange(600) % 7, tg::arange(600) % 2, 40); };
  const Tensor expected = gradient_on(new_graph());
  bool threw = true;
  for (int64_t point = 0; threw; ++point) {
    const tg::Graph graph = new_graph();
    tg::fail_allocation_after(point);
    threw = throws<tg::OutOfMemoryError>([&] { gradient_on(graph); });
    EXPECT_EQ(threw, tg::fail_allocation_after(-1) < 0) << point;
    EXPECT_TRUE(is_identical(gradient_on(graph), expected)) << point;
  }
}

TEST_F(AllocationFailure, InBatchNormMovesAllStatisticsOrNone) {
  const Tensor x = tg::tensor({{1.0}, {5.0}});
  bool threw = true;
  for (int64_t point = 0; threw; ++point) {
    tg::nn::BatchNorm layer(1, {.momentum = 1});
    tg::fail_allocation_after(point);
    threw = throws<tg::OutOfMemoryError>([&] { layer(x); });
    tg::fail_allocation_after(-1);
    EXPECT_TRUE(has_values(layer.running_mean, {threw ? 0.0 : 3.0}));
    EXPECT_TRUE(has_values(layer.running_var, {threw ? 1.0 : 8.0}));
    EXPECT_TRUE(has_values(layer.num_batches_tracked, {threw ? 0.0 : 1.0}));
  }
}

TEST_F(AllocationFailure, InBackward) {
  expect_no_trace([](const Scene& s) { s.loss().backward(); });
  expect_no_trace([](const Scene& s) { s.loss().backward({.create_graph = true}); });
  expect_no_trace([](const Scene& s) { tg::grad(s.loss(), {s.x, s.buffer}); });
  expect_no_trace([](const Scene& s) { tg::sum(s.x[s.index] * s.w).backward(); });
  expect_no_trace([](const Scene& s) {
    const Tensor stored = s.x.grad();
    const Tensor h = s.x.clone();
    h.at(s.index) = tg::softmax(tg::matmul(s.x[Slice(0, 3)], s.x[Slice(0, 4)]), 1);
    tg::sum(tg::concat({h, s.buffer})).backward();
  });
}

using Exceptions = LeakChecked;

/// `attach` adds something that throws in the middle of a backward pass while its flag is set.
void expect_backward_unharmed(const std::function<Tensor(const Tensor&, const bool&)>& attach) {
  const bool never = false;
  bool armed = true;
  const Scene reference(600);
  const Scene scene(600);
  const auto loss_of = [&](const Scene& s, const bool& flag) {
    const Tensor early = attach(s.x[3], flag);
    return tg::sum(early * s.w) + s.loss();
  };
  const Tensor loss = loss_of(scene, armed);
  EXPECT_TRUE(throws<std::logic_error>([&] { loss.backward(); }, {"mine"}));
  EXPECT_TRUE(tg::is_grad_enabled());
  EXPECT_TRUE(has_values(scene.w.grad(), {1, 1, 1, 1}));
  armed = false;
  loss.backward({.retain_graph = true});
  loss_of(reference, never).backward({.retain_graph = true});
  expect_same(scene.outcome(), reference.outcome());
}

TEST_F(Exceptions, FromAHookLeaveTheNextBackwardRight) {
  expect_backward_unharmed([](const Tensor& x, const bool& armed) {
    x.register_hook([&armed](const Tensor&) {
      if (armed) throw std::logic_error("mine");
    });
    return x;
  });
}

TEST_F(Exceptions, FromAWorkerOfACustomBackwardLeaveTheNextBackwardRight) {
  const ThreadCount count(4);
  expect_backward_unharmed([](const Tensor& x, const bool& armed) {
    const auto backward = [&armed](tg::CustomContext&, const Tensors& gradients) {
      tg::parallel_for(64, 1, [&](int64_t begin, int64_t) {
        if (armed && begin > 40) throw std::logic_error("mine");
      });
      return gradients;
    };
    return tg::CustomOp(
        "op", [](auto&, const Tensors& in) { return in; }, backward)({x})[0];
  });
}

TEST_F(Exceptions, FromACustomForwardLeaveTheModesAsTheyWere) {
  const auto fail = [](tg::CustomContext&, const Tensors&) -> Tensors {
    throw std::logic_error("mine");
  };
  const Tensor x = tg::ones({2}).requires_grad_();
  EXPECT_TRUE(throws<std::logic_error>([&] { tg::CustomOp("op", fail, fail)({x}); }));
  EXPECT_TRUE((x * 2).requires_grad());
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::reshape(x, {3}); }, {"reshape:"}));
}

/// Returns the number of the step that went wrong, or 0.
int run_under_a_memory_cap() {
  constexpr int64_t kMegabyte = 1 << 20;
  const auto block = [](int64_t megabytes) {
    return tg::ones({megabytes * kMegabyte}, DType::UInt8);
  };
  tg::set_num_threads(1);
  const auto cap = static_cast<rlim_t>(process_memory().mapped + 64 * kMegabyte);
  const rlimit limit{cap, cap};
  if (setrlimit(RLIMIT_AS, &limit) != 0) return 1;

  Tensors blocks;
  blocks.reserve(8);
  for (int i = 0; i < 8; ++i) blocks.push_back(block(5));
  blocks.clear();
  if (tg::memory_stats().cached_bytes < 30 * kMegabyte) return 2;
  // This fits only once the cache has been given back.
  if (block(44)[-1].item<int>() != 1) return 3;
  if (!throws<tg::OutOfMemoryError>([&] { block(100); }, {"ones", "bytes"})) return 4;

  const Tensor w = tg::ones({}).requires_grad_();
  const auto endless_tape = [&] {
    for (Tensor y = w;;) y = y * w;
  };
  if (!throws<tg::OutOfMemoryError>(endless_tape)) return 5;
  (w * w).backward();
  if (w.grad().item<float>() != 2) return 6;
  return block(30)[-1].item<int>() == 1 ? 0 : 7;
}

TEST(MemoryCap, GivesBackTheCacheThenThrowsAndGoesOn) {
  if (kSanitized) GTEST_SKIP() << "sanitizers reserve more address space than any cap allows";
  if (!can_cap_memory()) GTEST_SKIP() << "needs /proc, and limits that the system heeds";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::_Exit(run_under_a_memory_cap()), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace test
