#include <tapegrad/distributed.h>
#include <tapegrad/tapegrad.h>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::DType;
using tg::Reduce;
using tg::Tensor;
namespace nn = tg::nn;

constexpr int64_t kWords = 100'000;
constexpr int64_t kWidth = 8;

class World : public testing::Test {
 protected:
  testing::AssertionResult is_the_same_everywhere(const Tensor& x) const {
    for (const Tensor& other : tg::unbind(world.all_gather(x))) {
      if (testing::AssertionResult same = is_identical(x, other); !same) return same;
    }
    return testing::AssertionSuccess();
  }

  const tg::distributed::World world;
  const int64_t rank = world.rank();
  const int64_t size = world.size();
  const bool is_last = rank == size - 1;
};

class SeveralRanks : public World {
  void SetUp() override {
    if (size == 1) GTEST_SKIP() << "needs mpirun with two ranks or more";
  }
};

/// Item 0 alone uses `rare` and `rare_table`, so most steps give them no gradient on some ranks or
/// on all. Nothing uses `unused`.
struct Net : nn::Module {
  nn::Embedding& table = register_module("table", nn::Embedding(kWords, kWidth));
  nn::Embedding& rare_table = register_module("rare_table", nn::Embedding(kWords, 3));
  nn::Linear& head = register_module("head", nn::Linear(kWidth, 3));
  Tensor& rare = register_parameter("rare", tg::randn({3}, DType::Float64));
  Tensor& unused = register_parameter("unused", tg::randn({2}));
  Tensor& count = register_buffer("count", tg::randint(0, 1000, {1}));

  Tensor loss(const Tensor& items) {
    Tensor logits = head(tg::tanh(table(tg::remainder(items, 7) * 1000)));
    const Tensor is_rare = tg::unsqueeze(items == 0, 1);
    if (tg::any(is_rare).item<bool>()) {
      logits = logits + is_rare * (rare.to(DType::Float32) + rare_table(tg::tensor({5})));
    }
    return tg::cross_entropy(logits, tg::remainder(items, 3));
  }
};

TEST_F(World, GathersEveryDTypeAndShape) {
  for (int number = 0; number <= static_cast<int>(DType::Complex128); ++number) {
    const auto dtype = static_cast<DType>(number);
    const Tensor expected = tg::reshape(tg::arange(size * 6), {size, 3, 2}).to(dtype);
    EXPECT_TRUE(
        is_identical(world.all_gather(tg::flip(expected[rank])), tg::flip(expected, {1, 2})));
    EXPECT_TRUE(
        is_identical(world.all_gather(expected[{rank, 0, 0}]), expected[{tg::Slice(), 0, 0}]));
    EXPECT_EQ(world.all_gather(tg::empty({0}, dtype)).shape(), tg::Shape({size, 0}));
    EXPECT_TRUE(
        is_identical(world.all_reduce(tg::ones({2}, dtype)), tg::full({2}, size).to(dtype)));
  }
}

TEST_F(World, ReducesInEachWay) {
  const Tensor x = tg::tensor({rank + 1.0, -2.0 * rank}).requires_grad_();
  const auto reduced = [&](Reduce reduce) { return world.all_reduce(x, {.reduce = reduce}); };
  const auto n = static_cast<double>(size);
  EXPECT_TRUE(has_values(reduced(Reduce::Add), {n * (n + 1) / 2, -n * (n - 1)}));
  EXPECT_TRUE(has_values(reduced(Reduce::Mean), {(n + 1) / 2, 1 - n}));
  EXPECT_TRUE(has_values(reduced(Reduce::Mul), {std::round(std::tgamma(n + 1)), 0}));
  EXPECT_TRUE(has_values(reduced(Reduce::Amin), {1, 2 - 2 * n}));
  EXPECT_TRUE(has_values(reduced(Reduce::Amax), {n, 0}));
  EXPECT_TRUE(has_values(reduced(Reduce::Assign), {n, 2 - 2 * n}));
  EXPECT_FALSE(reduced(Reduce::Add).requires_grad());
  EXPECT_TRUE(has_values(x, {rank + 1.0, -2.0 * rank}));
  EXPECT_TRUE(is_identical(world.all_reduce(tg::tensor(1)), tg::tensor(size)));
  EXPECT_EQ(world.all_reduce(tg::empty({0, 2})).shape(), tg::Shape({0, 2}));
}

TEST_F(World, CutsUpLargeTensors) {
  const Tensor counting = tg::arange(4'200'001);
  const Tensor own = counting * (rank + 1);
  EXPECT_TRUE(is_identical(world.all_reduce(own), counting * (size * (size + 1) / 2)));
  EXPECT_TRUE(is_identical(world.all_gather(own)[-1], counting * size));
}

TEST_F(World, BroadcastsParametersAndBuffers) {
  tg::manual_seed(size - 1);
  const Net expected;
  tg::manual_seed(rank);
  const Net net;
  world.broadcast_(net, {.root = size - 1});
  for (const auto& [name, x] : expected.state_dict()) {
    EXPECT_TRUE(is_identical(net.state_dict().at(name), x)) << name;
  }
  const Tensor grid = tg::full({2, 2}, rank + 1);
  world.broadcast_(grid[{tg::Slice(), 0}]);
  EXPECT_TRUE(has_values(grid, {1, rank + 1.0, 1, rank + 1.0}));
}

TEST_F(World, TrainsAsOneProcessDoesOnTheJoinedBatch) {
  tg::manual_seed(0);
  Net alone;
  tg::manual_seed(rank);
  Net shared;
  world.broadcast_(shared);
  const Tensor rare_at_first = shared.rare.detach().clone();

  // With momentum, a gradient of zeros where there should be none would show.
  tg::optim::SGD alone_sgd(alone.parameters(), {.lr = 0.1, .momentum = 0.9});
  tg::optim::SGD shared_sgd(shared.parameters(), {.lr = 0.1, .momentum = 0.9});
  nn::Batches whole(37, 11);
  nn::Batches shares = world.batches(37, 11);
  for (int64_t step = 0; step < 20; ++step) {
    alone_sgd.zero_grad();
    alone.loss(whole.at(step)).backward();
    alone_sgd.step();

    shared_sgd.zero_grad();
    (shared.loss(shares.at(step)) * shares.weight(step)).backward();
    world.average_gradients(shared);
    shared_sgd.step();
  }
  for (const auto& [name, x] : shared.state_dict()) {
    EXPECT_TRUE(tg::allclose(x, alone.state_dict().at(name), {.rtol = 0, .atol = 1e-5})) << name;
    EXPECT_TRUE(is_the_same_everywhere(x)) << name;
  }
  EXPECT_FALSE(tg::array_equal(shared.rare, rare_at_first));
  EXPECT_FALSE(shared.unused.has_grad());
}

TEST_F(SeveralRanks, SendOnlyTheRowsTouched) {
  const Tensor table = tg::zeros({kWords, kWidth}).requires_grad_();
  tg::sum(tg::index_select(table, tg::tensor({rank, 50, 50}))).backward();
  const int64_t before = world.bytes_sent();
  world.average_gradients(table);
  // A hash and a count, then two rows with their numbers.
  EXPECT_EQ(world.bytes_sent() - before, (8 + 8 + 2 * (8 + 4 * kWidth)) * (size - 1));
  EXPECT_TRUE(tg::row_grad(table).has_value());
  const Tensor expected = tg::zeros_like(table);
  expected.at(tg::Slice(0, size)) = 1.0 / size;
  expected.at(50) = 2;
  EXPECT_TRUE(is_close(table.grad(), expected, 1e-6));
}

TEST_F(World, AveragesRowsWithADenseGradient) {
  const Tensor table = tg::zeros({kWords, kWidth}).requires_grad_();
  tg::sum(is_last ? table : tg::index_select(table, tg::tensor({3}))).backward();
  world.average_gradients(table);
  const Tensor expected = tg::full_like(table, 1.0 / size);
  expected.at(3) = 1;
  EXPECT_TRUE(is_close(table.grad(), expected, 1e-6));
}

TEST_F(SeveralRanks, AllHearOfADisagreement) {
  const std::string last = "rank " + std::to_string(size - 1);
  const nn::Linear layer(2, is_last ? 4 : 3);
  EXPECT_TRUE(throws<tg::ShapeError>([&] { world.average_gradients(layer); },
                                     {"average_gradients: rank 0 has weight of shape [3, 2]",
                                      last + " has weight of shape [4, 2]"}));
  const Tensor x = tg::full({2}, rank, is_last ? DType::Float64 : DType::Float32);
  EXPECT_TRUE(throws<tg::DTypeError>([&] { world.broadcast_(x); }, {"Float32", last, "Float64"}));
  EXPECT_TRUE(has_values(x, {1.0 * rank, 1.0 * rank}));

  const Tensor y = tg::ones({2});
  const std::pair<std::function<void()>, std::string> calls[] = {
      {[&] { is_last ? world.barrier() : void(world.all_gather(y)); }, "calls barrier"},
      {[&] { world.all_gather(is_last ? Tensor() : y); }, "has x undefined"},
      {[&] { world.all_reduce(y, {is_last ? Reduce::Amax : Reduce::Add}); }, "Reduce::Amax"},
      {[&] { world.broadcast_(y, {.root = rank}); }, "root 1"},
      {[&] { world.broadcast_(std::vector(is_last ? 2 : 1, y)); }, "has 2 tensors"},
      {[&] { world.batches(10, 5, {.seed = is_last ? 7U : 0U}); }, "seed 7"},
  };
  for (const auto& [call, part] : calls) EXPECT_TRUE(throws<tg::ValueError>(call, {part})) << part;
  EXPECT_TRUE(has_values(world.all_reduce(y), {1.0 * size, 1.0 * size}));
}

TEST_F(World, RefusesBadArguments) {
  const Tensor x = tg::tensor({1});
  EXPECT_TRUE(throws<tg::ValueError>([&] { world.broadcast_(x, {.root = size}); }, {"outside"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { world.all_gather(Tensor()); }, {"undefined"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { world.all_reduce(x, {Reduce::Mean}); }, {"Int64"}));
  const Tensor complex = x.to(DType::Complex64);
  EXPECT_TRUE(throws<tg::DTypeError>([&] { world.all_reduce(complex, {Reduce::Amax}); }, {"Amax"}));
}

TEST_F(SeveralRanks, DoNotWaitForOneThatHasLeft) {
  if (is_last) return;  // Leaving is this rank's part in the test.
  EXPECT_TRUE(
      throws<tg::Error>([&] { world.barrier(); }, {std::to_string(size - 1) + " has left"}));
  EXPECT_TRUE(throws<tg::Error>([&] { world.barrier(); }, {"has left"}));
}

}  // namespace
}  // namespace test
