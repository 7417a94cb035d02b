#include <cmath>

#include "tests/autograd/common.h"

namespace test {
namespace {

using Backward = LeakChecked;

TEST_F(Backward, AccumulatesIntoTheStoredGradientItself) {
  const Tensor x = leaf({1, 2});
  EXPECT_FALSE(x.grad().defined());
  tg::sum(x * x + x).backward();
  const Tensor stored = x.grad();
  stored *= 10;
  x[0].backward();
  EXPECT_TRUE(has_values(stored, {31, 50}));
  x.zero_grad();
  EXPECT_FALSE(x.grad().defined());
  x.set_grad(stored);
  x[1].backward();
  EXPECT_TRUE(has_values(stored, {31, 51}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { x.set_grad(doubles({1})); }));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { x.set_grad(tg::zeros({2})); }));
}

TEST_F(Backward, SharesNoMemoryBetweenGradientsOrWithTheSeed) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor seed = doubles({5, 6});
  (a + b).backward(seed);
  Tensors all = tg::grad(a + b, {a, b, a}, {.grad_outputs = {seed}});
  all.insert(all.end(), {a.grad(), b.grad(), seed});
  for (const Tensor& gradient : all) gradient += 1;
  for (const Tensor& gradient : all) EXPECT_TRUE(has_values(gradient, {6, 7}));
}

TEST_F(Backward, RefusesWhatHasNoGradient) {
  const Tensor x = leaf({1, 2});
  EXPECT_TRUE(throws<AutogradError>([&] { doubles({1}).backward(); }, {"requires_grad_"}));
  EXPECT_TRUE(throws<AutogradError>([&] { (x * 2).backward(); }, {"[2]", "sum()"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { x.backward(doubles({1})); }, {"[1]", "[2]"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::tensor({1}).requires_grad_(); }, {"Int64"}));
  EXPECT_TRUE(throws<AutogradError>([&] { (x * 2).requires_grad_(false); }, {"detach"}));
  EXPECT_TRUE(throws<AutogradError>([&] { tg::grad(x[0], leaf({1})); }, {"allow_unused"}));
  EXPECT_FALSE(tg::grad(x[0], leaf({1}), {.allow_unused = true})[0].defined());
}

TEST_F(Backward, NeedsRetainGraphToUseSavedTensorsTwice) {
  const Tensor x = leaf({3});
  const Tensor y = x * x;
  y.backward({.retain_graph = true});
  y.backward();
  EXPECT_TRUE(throws<AutogradError>([&] { y.backward(); }, {"retain_graph", "multiply"}));
  EXPECT_TRUE(has_values(x.grad(), {12}));
}

TEST_F(Backward, ReleasesSavedTensorsWhileTheOutputLives) {
  const Tensor x = tg::ones({100'000}).requires_grad_();
  const int64_t before = tg::memory_stats().live_bytes;
  const Tensor loss = tg::sum(tg::tanh(tg::exp(x)));
  tg::grad(loss, x);
  EXPECT_LT(tg::memory_stats().live_bytes - before, 4096);
}

TEST_F(Backward, GivesDerivativesOfAnyOrderThroughViewsAndWrites) {
  const Tensor x = leaf({2}, {});
  const Tensor powers = doubles({1, 0, 0, 0, 0, 0});
  for (int k = 1; k <= 5; ++k) powers.at(tg::tensor(k)) = tg::flip(powers)[-k] * x;
  Tensor y = powers[5];
  for (const double derivative : {80, 160, 240, 240, 120}) {
    y = tg::grad(y, x, {.create_graph = true})[0];
    EXPECT_TRUE(has_values(y, {derivative}));
  }
}

TEST_F(Backward, WithCreateGraphStoresATrackedGradientAndLeaksNothing) {
  const Tensor x = leaf({3});
  (x * x * x).backward({.create_graph = true});
  (x * x).backward({.create_graph = true});
  EXPECT_TRUE(has_values(x.grad(), {33}));
  EXPECT_TRUE(has_values(tg::grad(x.grad(), x)[0], {20}));
}

TEST_F(Backward, GradReachesViewsAndIntermediatesAndStoresNothing) {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor y = x * 2;
  const Tensor row = y[1];
  const Tensor element = row[0];
  const Tensors found = tg::grad({element * 3, tg::sum(row), y[{0, 0}]}, {x, y, row, element});
  EXPECT_TRUE(has_values(found[0], {2, 0, 8, 2}));
  EXPECT_TRUE(has_values(found[1], {1, 0, 4, 1}));
  EXPECT_TRUE(has_values(found[2], {4, 1}));
  EXPECT_TRUE(has_values(found[3], {3}));
  EXPECT_FALSE(x.has_grad());
}

TEST_F(Backward, GradRunsOnlyWhatLeadsToItsInputs) {
  const Tensor x = leaf({1});
  const Tensor spoiled = tg::exp(leaf({1}));
  const Tensor loss = x + spoiled;
  spoiled += 1;
  EXPECT_TRUE(has_values(tg::grad(loss, x)[0], {1}));
}

TEST_F(Backward, GuardsNestAndEnd) {
  const Tensor x = leaf({1});
  {
    const tg::NoGradGuard no_grad;
    EXPECT_FALSE((x * 2).requires_grad() || x[0].requires_grad() || tg::is_grad_enabled());
    const tg::EnableGradGuard enable;
    EXPECT_TRUE((x * 2).requires_grad());
  }
  EXPECT_TRUE((x * 2).requires_grad());
  EXPECT_FALSE(x.detach().requires_grad());
}

TEST_F(Backward, SkipsAFrozenLeafAndOutlivesADroppedOne) {
  const Tensor x = leaf({2});
  const Tensor frozen = leaf({3});
  const Tensor loss = x * frozen * leaf({5});
  frozen.requires_grad_(false);
  loss.backward();
  EXPECT_TRUE(has_values(x.grad(), {15}));
  EXPECT_FALSE(frozen.has_grad());
}

using Hooks = LeakChecked;

TEST_F(Hooks, RunInOrderOnTheWholeSumUntilRemoved) {
  const Tensor x = leaf({1, 2});
  const Tensor y = x * 2;
  Tensor seen;
  tg::HookHandle scale = y.register_hook([](const Tensor& g) { return g * 10; });
  y.register_hook([&](const Tensor& g) { seen = g; });
  const Tensor loss = tg::sum(y) + y[0];
  loss.backward({.retain_graph = true});
  EXPECT_TRUE(has_values(seen, {20, 10}));
  EXPECT_TRUE(has_values(x.grad(), {40, 20}));
  scale.remove();
  scale.remove();
  loss.backward();
  EXPECT_TRUE(has_values(seen, {2, 1}));
}

TEST_F(Hooks, MayKeepOrChangeTheirGradientWithoutReachingAnother) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor y = a.clone();
  y.at(0) = 0;
  Tensor kept;
  y.register_hook([&](const Tensor& g) { kept = g; });
  b.register_hook([](const Tensor& g) { g *= 5; });
  tg::sum(y + b).backward();
  EXPECT_TRUE(has_values(kept, {1, 1}));
  EXPECT_TRUE(has_values(a.grad(), {0, 1}));
  EXPECT_TRUE(has_values(b.grad(), {5, 5}));
}

TEST_F(Hooks, OnAViewSeeWhatItsOwnViewsReceive) {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor row = x[1];
  const Tensor element = row[0];
  row.register_hook([](const Tensor& g) { return g * 10; });
  row.retain_grad();
  (element + x[{1, 1}]).backward();
  EXPECT_TRUE(has_values(row.grad(), {10, 0}));
  EXPECT_TRUE(has_values(x.grad(), {0, 0, 10, 1}));
}

TEST_F(Hooks, MustKeepTheShapeAndMayRunABackwardOfTheirOwn) {
  const Tensor x = leaf({1, 2});
  const Tensor other = leaf({3});
  const Tensor inner = other * other;
  x.register_hook([&](const Tensor&) { inner.backward({.retain_graph = true}); });
  tg::sum(x).backward();
  EXPECT_TRUE(has_values(other.grad(), {6}));
  x.register_hook([](const Tensor& g) { return g[0]; });
  EXPECT_TRUE(throws<AutogradError>([&] { tg::sum(x).backward(); }, {"hook", "[2]"}));
  EXPECT_TRUE(has_values(x.grad(), {1, 1}));
}

TEST_F(Hooks, RetainGradFollowsTheTensorThroughAWrite) {
  const Tensor x = leaf({1, 2});
  const Tensor y = x * 2;
  y.retain_grad();
  y *= 3;
  tg::sum(y * y).backward();
  EXPECT_TRUE(has_values(y.grad(), {12, 24}));
  EXPECT_TRUE(has_values(x.grad(), {72, 144}));
}

using Anomaly = LeakChecked;

TEST_F(Anomaly, NamesTheFirstOpToMakeANaN) {
  const Tensor x = leaf({0, 1});
  EXPECT_NO_THROW(tg::log(x - 1));
  const tg::DetectAnomalyGuard detect;
  EXPECT_TRUE(throws<AutogradError>([&] { tg::exp(tg::log(x - 1)); }, {"log:", "NaN"}));
  EXPECT_TRUE(
      throws<AutogradError>([&] { tg::sum(tg::sqrt(x) * 0).backward(); }, {"sqrt:", "backward"}));
  EXPECT_NO_THROW(tg::exp(doubles({NAN})));
  const Tensor y = doubles({0, 1});
  EXPECT_TRUE(throws<AutogradError>([&] { y /= y; }, {"divide_"}));
  EXPECT_TRUE(has_values(y, {0, 1}));
  EXPECT_EQ(y.version(), 0);
}

TEST(Graphviz, DrawsOpsWithTheirShapes) {
  const Tensor x = leaf({1, 2, 3});
  EXPECT_EQ(tg::to_graphviz(tg::sum(x * tg::exp(x))), R"(digraph tape {
  node [shape=box];
  n0 [label="leaf\nFloat64[3]", style=filled];
  n1 [label="exp\nFloat64[3]"];
  n0 -> n1;
  n2 [label="multiply\nFloat64[3]"];
  n0 -> n2;
  n1 -> n2;
  n3 [label="sum\nFloat64[]"];
  n2 -> n3;
}
)");
}

using RowGradients = LeakChecked;

TEST_F(RowGradients, StayRowsAndOwnTheirIndicesAndValues) {
  const Tensor table = tg::zeros({1000, 2}, DType::Float64).requires_grad_();
  const Tensor ids = tg::tensor({7, 3, 7});
  const Tensor seed = doubles({1, 2, 3, 4, 5, 6}, {3, 2});
  tg::embedding(ids, table).backward(seed);
  tg::sum(table[-1]).backward();
  ids.at(Slice()) = 0;
  seed.at(Slice()) = 0;
  const tg::RowGrad rows = tg::row_grad(table).value_or(tg::RowGrad());
  ASSERT_EQ(rows.rows.numel(), 3);
  EXPECT_TRUE(
      is_identical(tg::index_copy(tg::zeros_like(table), rows.rows, 0, rows.values), table.grad()));
  EXPECT_TRUE(has_values(table.grad()[tg::tensor({0, 3, 7, 999})], {0, 0, 3, 4, 6, 8, 1, 1}));
  EXPECT_FALSE(tg::row_grad(table).has_value());

  tg::set_row_grad(table, {tg::tensor({5, 5}), doubles({1, 2, 3, 4}, {2, 2})});
  table[{5, 1}].backward();
  EXPECT_TRUE(has_values(table.grad()[Slice(4, 6)], {0, 0, 4, 7}));
  EXPECT_TRUE(throws<tg::IndexError>([&] {
    tg::set_row_grad(table, {tg::tensor({1000}), seed[Slice(0, 1)]});
  }));
}

TEST_F(RowGradients, CostTheSameInATableOfAnySize) {
  const auto bytes_for = [](int64_t rows) {
    const Tensor table = tg::empty({rows, 4});
    // A sum that meets a stray NaN is done again, with more memory.
    table.at(Slice(0, 10'000)) = 1;
    table.requires_grad_();
    const int64_t before = tg::memory_stats().total_bytes;
    tg::sum(tg::index_select(table, tg::tensor({1, 9'000, 1}))).backward();
    EXPECT_TRUE(tg::row_grad(table).has_value());
    return tg::memory_stats().total_bytes - before;
  };
  EXPECT_EQ(bytes_for(10'000), bytes_for(10'000'000));
}

}  // namespace
}  // namespace test
