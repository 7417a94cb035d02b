#include <tapegrad/tapegrad.h>

#include <atomic>
#include <future>

#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/sanitizers.h"
#include "tests/threads/child_process.h"

namespace test {
namespace {

using tg::DType;
using tg::Tensor;
using Tensors = std::vector<Tensor>;

class Fuse : public LeakChecked {
 protected:
  void TearDown() override {
    x = Tensor();
    LeakChecked::TearDown();
  }

  Tensor x = tg::tensor({1.0, 2.0, 3.0}).requires_grad_();
};

TEST_F(Fuse, TracesOnceForEachSignatureAndFixesCapturedNumbers) {
  int calls = 0;
  double factor = 2;
  const auto scaled = tg::fuse([&](const Tensors& in) {
    ++calls;
    return factor * tg::square(in[0]) / in[0].numel();
  });
  EXPECT_TRUE(has_values(scaled({tg::tensor({3.0, 3.0, 3.0})}), {6, 6, 6}));
  factor = 100;
  const Tensor slope = tg::grad(tg::sum(scaled({3 * x})), x, {.create_graph = true})[0];
  EXPECT_TRUE(is_close(slope, tg::tensor({12.0, 24.0, 36.0}), 1e-6));
  EXPECT_TRUE(is_close(tg::grad(tg::sum(slope), x)[0], tg::full({3}, 12.0), 1e-6));
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(has_values(scaled({tg::tensor({1.0, 2.0})}), {50, 200}));
  EXPECT_EQ(scaled({x.to(DType::Float64)}).dtype(), DType::Float64);
  EXPECT_EQ(calls, 3);
}

TEST_F(Fuse, RecordsOneNodeAndMakesOnlyItsResult) {
  const auto chain =
      tg::fuse([](const Tensors& in) { return tg::tanh(tg::exp(in[0]) * in[0] + 1); });
  const Tensor large = tg::ones({1 << 16}).requires_grad_();
  const tg::MemoryStats before = tg::memory_stats();
  const tg::ProfilerGuard profiler;
  const Tensor y = chain({large});
  EXPECT_EQ(tg::memory_stats().live_nodes, before.live_nodes + 1);
  ASSERT_EQ(profiler.ops().size(), 1U);
  EXPECT_LT(tg::memory_stats().live_bytes - before.live_bytes, 5 << 16);
}

TEST_F(Fuse, SavesOnlyWhatTheGradientsDependOn) {
  const auto f = tg::fuse([](const Tensors& in) { return 2 * in[0] + tg::square(in[1]); });
  for (const bool create_graph : {false, true}) {
    const Tensor a = x * 1, b = x * 1;
    const Tensor total = tg::sum(f({a, b}));
    tg::fill_(a, 7);
    EXPECT_TRUE(has_values(
        tg::grad(total, x, {.retain_graph = true, .create_graph = create_graph})[0], {4, 6, 8}));
    tg::fill_(b, 7);
    EXPECT_TRUE(throws<tg::AutogradError>([&] { total.backward(); }, {"fuse saved"}));
  }
}

TEST_F(Fuse, GivesANewTensorAndIgnoresUnusedInputs) {
  const Tensor same = tg::fuse([](const Tensors& in) { return in[0]; })({x, tg::ones({5, 7})});
  tg::fill_(same, 0);
  EXPECT_TRUE(has_values(x, {1, 2, 3}));
  const Tensor sevens = tg::fuse([](const Tensors& in) { return tg::full_like(in[0], 7); })({x});
  EXPECT_TRUE(has_values(sevens, {7, 7, 7}));
  EXPECT_FALSE(sevens.requires_grad());
}

TEST_F(Fuse, TellsTheGradientOfAScalarFromItsConstants) {
  const Tensor scalar = tg::tensor(2.0).requires_grad_();
  tg::fuse([](const Tensors& in) { return 3 * tg::square(in[0] + 5); })({scalar}).backward(
      tg::tensor(10.0));
  EXPECT_TRUE(has_values(scalar.grad(), {420}));
}

TEST_F(Fuse, ChainsArithmeticAtEveryLengthOfATile) {
  const auto f = [](const Tensors& in) {
    const Tensor shared = 3 / (in[0] - in[2] * in[1]);
    const Tensor gap = 1 - tg::abs(shared + shared) / in[1];
    return (in[0] - gap * gap) / shared - in[2];
  };
  const auto fused = tg::fuse(f);
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (int64_t size = 1; size < 280; ++size) {
      const Tensors in = {tg::randn({size}, dtype), tg::randn({size}, dtype), tg::randn({}, dtype)};
      ASSERT_TRUE(tg::array_equal(fused(in), f(in))) << size << " of " << dtype;
    }
  }
}

TEST_F(Fuse, NestsAndHeedsNoGradInside) {
  const auto inner = tg::fuse([](const Tensors& in) {
    const tg::NoGradGuard no_grad;
    return in[0] + 1;
  });
  const auto outer = tg::fuse([&](const Tensors& in) { return inner({in[0]}) * in[0]; });
  const int64_t nodes = tg::memory_stats().live_nodes;
  const Tensor y = outer({x});
  EXPECT_EQ(tg::memory_stats().live_nodes, nodes + 1);
  EXPECT_TRUE(has_values(y, {2, 6, 12}));
  EXPECT_TRUE(has_values(tg::grad(tg::sum(y), x)[0], {2, 3, 4}));
}

TEST_F(Fuse, LooksAtTheValuesThatTheOpsLookAt) {
  const auto quotient =
      tg::fuse([](const Tensors& in) { return tg::floor_divide(in[0], in[1] - 1); });
  EXPECT_TRUE(has_values(quotient({tg::tensor({7, -7}), tg::tensor({3, 3})}), {3, -4}));
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] {
        quotient({tg::tensor({7, -7}), tg::tensor({3, 1})});
      },
      {"divisor is zero"}));
  const auto larger = tg::fuse([](const Tensors& in) { return tg::maximum(in[0], in[1]); });
  const Tensor bytes = tg::tensor({1, 9}, DType::Int8);
  EXPECT_TRUE(has_values(larger({bytes, tg::tensor(5)}), {5, 9}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { larger({bytes, tg::tensor(300)}); }, {"300"}));
  const auto product = tg::fuse([](const Tensors& in) { return in[0] * in[1]; });
  for (const double factor : {3.0, 1e40}) {
    const Tensor tiny = tg::tensor({1e-10}), wide = tg::tensor(factor, DType::Float64);
    EXPECT_TRUE(is_identical(product({tiny, wide}), tiny * wide));
  }
}

TEST_F(Fuse, TakesAnyNumberOfInputsAndConstants) {
  const auto f = [](const Tensors& in) {
    Tensor total = in[0];
    for (size_t i = 0; i < 6 * in.size(); ++i) total = total + in[i % in.size()] * in[0] * (i + 2);
    return total;
  };
  for (const size_t count : {30, 40, 60, 70}) {
    const Tensors inputs(count, x);
    const Tensor expected = f(inputs), actual = tg::fuse(f)(inputs);
    EXPECT_TRUE(is_identical(actual, expected));
    EXPECT_TRUE(is_close(tg::grad(tg::sum(actual), x)[0], tg::grad(tg::sum(expected), x)[0], 1e-6));
  }
}

TEST_F(Fuse, RefusesWhatIsNotAnElementwiseFunctionOfItsInputs) {
  const auto refuses = [&](const tg::ElementwiseFunction& f,
                           std::initializer_list<std::string> words) {
    return throws<tg::ValueError>([&] { tg::fuse(f)({x}); }, words);
  };
  EXPECT_TRUE(refuses([](auto& in) { return in[0] / tg::sum(in[0]); },
                      {"fuse: ", "sum", "before or after"}));
  EXPECT_TRUE(refuses([](auto& in) { return in[0][0]; }, {"not an element-wise"}));
  EXPECT_TRUE(refuses([](auto& in) { return tg::reshape(in[0], {3}); }, {"reshape"}));
  EXPECT_TRUE(
      refuses([](const Tensors& in) { return in[0] * in[0].to_vector<float>()[0]; }, {"where()"}));
  EXPECT_TRUE(
      refuses([](auto& in) { return in[0] * tg::to_string(in[0]).size(); }, {"reads values"}));
  EXPECT_TRUE(refuses([](auto& in) { return in[0] += 1; }, {"add_", "in place"}));
  EXPECT_TRUE(refuses([](auto& in) { return in[0] * tg::rand({3}); }, {"random numbers"}));
  EXPECT_TRUE(refuses([](auto& in) { return in[0] * tg::ones({3}); }, {"full_like"}));
  EXPECT_TRUE(refuses([&](auto& in) { return in[0] * x; }, {"[3]", "pass it as an input"}));
  EXPECT_TRUE(refuses([&](auto&) { return x; }, {"pass it as an input"}));
  EXPECT_TRUE(refuses([](auto&) { return Tensor(); }, {"undefined"}));
  EXPECT_TRUE(refuses([](auto& in) { return Tensors{in[0], in[0]}; }, {"2 tensors"}));
  EXPECT_TRUE(refuses(nullptr, {"empty"}));
  Tensor kept;
  EXPECT_TRUE(refuses([&](auto& in) { return kept = in[0] * 2; }, {"escape"}));
  EXPECT_TRUE(refuses([&](auto& in) { return (kept = in[0].detach()) * 2; }, {"escape"}));
  EXPECT_TRUE(has_values(tg::sum(x), {6}));
}

TEST_F(Fuse, ThrowsTheOpsOwnErrors) {
  const auto difference = tg::fuse([](const Tensors& in) { return in[0] - in[1]; });
  EXPECT_TRUE(throws<tg::ShapeError>([&] { difference({x, tg::ones({2})}); }, {"fuse: ", "[2]"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { difference({x > 0, x > 1}); }, {"subtract: ", "Bool"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { difference({x, Tensor()}); }, {"undefined"}));
  const tg::DetectAnomalyGuard anomalies;
  EXPECT_TRUE(throws<tg::AutogradError>(
      [&] { tg::fuse([](auto& in) { return tg::log(-in[0]); })({x}); }, {"NaN"}));
}

TEST(FuseThreads, ShareOneFunctionWhileAnotherForks) {
  const auto f = tg::fuse([](const Tensors& in) { return in[0] * in[0] + 1; });
  const auto works = [&](int64_t size) {
    const Tensor x = tg::full({size}, 3.0).requires_grad_();
    const Tensor total = tg::sum(f({x}));
    total.backward();
    return total.item<int64_t>() == 10 * size && tg::sum(x.grad()).item<int64_t>() == 6 * size;
  };
  std::atomic<int> failures = 0;
  std::vector<std::future<void>> threads(3);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (int64_t size = 1; size < 300; ++size) failures += works(size) ? 0 : 1;
    });
  }
  for (int child = 0; child < 3 && !kSanitized; ++child)
    EXPECT_EQ(status_of_child([&] { return works(1000); }), 0);
  threads.clear();
  EXPECT_EQ(failures, 0);
}

}  // namespace
}  // namespace test
