// Cases whose answers are known: faults of kinds reported against other engines, and the worked
// examples of PaddlePaddle's documentation.

#include <tapegrad/random.h>

#include <cmath>

#include "tests/autograd/common.h"

namespace test {
namespace {

using tg::Reduce;
using KnownCase = LeakChecked;

TEST_F(KnownCase, AnOverwrittenValueGetsNoGradient) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor v = leaf({10, 20, 30});
  const Tensor y = x.clone();
  y.at(tg::tensor({2, 0, 2})) = v;
  y.backward(doubles({1, 2, 4}));
  EXPECT_TRUE(has_values(y, {20, 2, 30}));
  EXPECT_TRUE(has_values(x.grad(), {0, 2, 0}));
  EXPECT_TRUE(has_values(v.grad(), {0, 1, 4}));
}

TEST_F(KnownCase, AReadsBackwardAdds) {
  const Tensor x = leaf({5, 6, 7});
  tg::index_select(x, tg::tensor({2, 0, 2, 2})).backward(doubles({1, 2, 4, 8}));
  EXPECT_TRUE(has_values(x.grad(), {2, 0, 13}));
}

struct Put {
  Tensor x;
  Tensor index;
  Tensor values;
  tg::PutAlongAxisOptions options;
  Tensor out_grad;
};

void expect_put(const Put& put, const std::vector<double>& result, const std::vector<double>& dx,
                const std::vector<double>& dv) {
  for (const Tensor& y :
       {tg::put_along_axis(put.x, put.index, put.values, 0, put.options),
        tg::put_along_axis_(put.x.clone(), put.index, put.values, 0, put.options)}) {
    EXPECT_TRUE(has_values(y, result));
    const Tensors found = tg::grad(y, {put.x, put.values}, {.grad_outputs = {put.out_grad}});
    EXPECT_TRUE(has_values(found[0], dx));
    EXPECT_TRUE(has_values(found[1], dv));
  }
}

TEST_F(KnownCase, AProductWithZeros) {
  expect_put({leaf({2, 3, 4}),
              tg::tensor({0, 0, 1, 1, 2, 2}),
              leaf({5, 7, 0, 6, 0, 0}),
              {Reduce::Mul},
              doubles({1, 1, 1})},
             {70, 0, 0}, {35, 0, 0}, {14, 10, 18, 0, 0, 0});
}

TEST_F(KnownCase, AnExcludedSelfIsNoTie) {
  expect_put({leaf({5, 9, 1}),
              tg::tensor({0, 0, 1}),
              leaf({5, 3, 2}),
              {Reduce::Amax, false},
              doubles({1, 2, 4})},
             {5, 2, 1}, {0, 0, 4}, {1, 0, 2});
}

TEST_F(KnownCase, ValuesLongerThanTheIndex) {
  expect_put({leaf({0, 0}),
              tg::tensor({1}),
              leaf({5, 5, 3}),
              {Reduce::Amax, true, false},
              doubles({1, 2})},
             {0, 5}, {1, 0}, {2, 0, 0});
}

TEST_F(KnownCase, OperandsWithoutAxes) {
  expect_put({leaf({3}, {}), tg::tensor(0), leaf({5}, {}), {Reduce::Mul}, doubles({1}, {})}, {15},
             {5}, {3});
}

TEST_F(KnownCase, A16BitSumDoesNotStall) {
  for (const auto& [dtype, count] : {std::pair{DType::BFloat16, 600}, {DType::Float16, 3000}}) {
    const Tensor index = tg::zeros({count}, DType::Int64);
    const Tensor column = tg::unsqueeze(index, 1);
    const Tensor ones = tg::ones({count}, dtype);
    const std::vector<double> total = {static_cast<double>(count)};
    for (const int64_t size : {1, 100'000}) {
      const Tensor x = tg::zeros({size}, dtype).requires_grad_();
      for (const Tensor& sum :
           {tg::index_add(x, index, 0, ones), tg::scatter_nd_add(x, column, ones),
            tg::scatter(x, index, ones, {false}), tg::index_put(x, {index}, 1, {true}),
            tg::put_along_axis(x, index, ones, 0, {Reduce::Add})}) {
        EXPECT_TRUE(has_values(sum[0], total));
      }
      for (const Tensor& picked :
           {tg::index_select(x, index), tg::gather_nd(x, column), tg::take(x, index), x[index],
            tg::take_along_axis(x, index, 0), tg::broadcast_to(x[0], {count})}) {
        x.zero_grad();
        picked.backward(ones);
        EXPECT_TRUE(has_values(x.grad()[0], total));
      }
    }
  }
}

TEST_F(KnownCase, AMaskThenAnInteger) {
  const Tensor x = tg::reshape(tg::arange(12), {2, 2, 3});
  EXPECT_TRUE(has_values(x[{tg::tensor({{true, false}, {false, true}}), 2}], {2, 11}));
}

TEST_F(KnownCase, IntegersCountAsArraysWhenPlacingAxes) {
  EXPECT_EQ((tg::zeros({2, 3, 4})[{0, Slice(), tg::tensor({1, 2})}].shape()), (Shape{2, 3}));
}

TEST_F(KnownCase, AFailedWriteIsNotHalfDone) {
  const Tensor x = tg::zeros({3});
  EXPECT_TRUE(throws<tg::IndexError>([&] { tg::put_along_axis_(x, tg::tensor({0, 3}), 8, 0); }));
  EXPECT_TRUE(has_values(x, {0, 0, 0}));
  EXPECT_EQ(x.version(), 0);
}

TEST_F(KnownCase, ANegativeIndexIsADuplicate) {
  const Tensor v = leaf({1, 2, 4});
  const Tensor y = tg::index_add(doubles({0, 0, 0, 0}), tg::tensor({-1, 3, -4}), 0, v);
  y.backward(doubles({1, 2, 4, 8}));
  EXPECT_TRUE(has_values(y, {4, 0, 0, 3}));
  EXPECT_TRUE(has_values(v.grad(), {8, 8, 1}));
}

TEST_F(KnownCase, ANegativeIndexWrapsByTheSourcesLength) {
  const Tensor x = leaf({1, 2, 3, 4, 5});
  tg::index_select(x, tg::tensor({-1})).backward();
  EXPECT_TRUE(has_values(x.grad(), {0, 0, 0, 0, 1}));
}

TEST_F(KnownCase, OverlapDoesNotSmear) {
  const Tensor x = tg::tensor({{2, 3, 5, 7}, {11, 13, 17, 19}});
  const Tensor y = x.clone();
  x.at({Slice(), Slice(1, {})}) = x.at({Slice(), Slice({}, -1)});
  EXPECT_TRUE(has_values(x, {2, 2, 3, 5, 11, 11, 13, 17}));
  y -= y[{Slice(), Slice({}, 1)}];
  EXPECT_TRUE(has_values(y, {0, 1, 3, 5, 0, 2, 6, 8}));
}

TEST_F(KnownCase, OverlapIsJudgedByAddress) {
  std::vector<int64_t> memory = {1, 2, 3, 0};
  const auto borrow = [&](int64_t first, int64_t count) {
    return tg::from_blob(&memory[first], {count});
  };
  tg::index_copy_(borrow(0, 4), borrow(0, 4), 0, borrow(0, 4));
  EXPECT_EQ(memory, (std::vector<int64_t>{0, 1, 2, 3}));
  tg::add_(borrow(1, 3), borrow(0, 3));
  EXPECT_EQ(memory, (std::vector<int64_t>{0, 1, 3, 5}));
  const Tensor flags = tg::tensor({true, false, false, false});
  tg::masked_fill_(flags[Slice(1, {})], flags[Slice(0, 3)], true);
  EXPECT_TRUE(has_values(flags, {1, 1, 0, 0}));
}

TEST_F(KnownCase, NoFalseInPlaceAlarm) {
  const Tensor w = leaf({3}, {});
  const Tensor h = doubles({2, 0, 0, 0});
  for (int t = 1; t <= 3; ++t) h.at(t) = h[t - 1] * w;
  h[3].backward();
  EXPECT_TRUE(has_values(h, {2, 6, 18, 54}));
  EXPECT_TRUE(has_values(w.grad(), {54}));
}

// Only the last row's pages are ever touched.
TEST_F(KnownCase, OffsetsHave64Bits) {
  const Tensor x = tg::empty({70'000, 32'768}, DType::UInt8);
  x.at(69'999) = 0;
  x.at({69'999, 5}) = 42;
  const Tensor index = tg::tensor({69'999}, DType::Int32);
  for (const Tensor& row : {tg::index_select(x, index), tg::gather(x, index), x[index],
                            tg::take_along_axis(x, tg::unsqueeze(index, 0), 0)}) {
    EXPECT_TRUE(has_values(row[{0, Slice(4, 7)}], {0, 42, 0}));
  }
  const Tensor place = tg::tensor({69'999, 5}, DType::Int32);
  tg::scatter_nd_add_(x, place, tg::tensor(1, DType::UInt8));
  EXPECT_TRUE(has_values(tg::gather_nd(x, place), {43}));
}

TEST_F(KnownCase, ADeepTapeIsFreed) {
  const Tensor w = leaf({1}, {});
  const Tensor b = doubles({0, 0});
  for (int t = 0; t < 120'000; ++t) b.at(t % 2) = b[(t + 1) % 2] + w;
  EXPECT_TRUE(has_values(b, {119'999, 120'000}));
}

TEST_F(KnownCase, SumsAreTheSameInEveryRun) {
  tg::Generator generator(1);
  const Tensor values = tg::randn({1'000'000}, generator);
  const Tensor slots = tg::randint(0, 100, {1'000'000}, generator);
  const auto sums = [&](int threads) {
    const ThreadCount count(threads);
    return tg::index_put(tg::zeros({100}), {slots}, values, {.accumulate = true});
  };
  const Tensor serial = sums(1);
  for (int run = 0; run < 5; ++run) EXPECT_TRUE(is_identical(sums(2), serial));
}

using PaddleExample = LeakChecked;

TEST_F(PaddleExample, Scatter) {
  const Tensor x = tg::tensor({{1, 1}, {2, 2}, {3, 3}});
  const Tensor index = tg::tensor({2, 1, 0, 1});
  const Tensor updates = tg::tensor({{1, 1}, {2, 2}, {3, 3}, {4, 4}});
  EXPECT_TRUE(has_values(tg::scatter(x, index, updates), {3, 3, 4, 4, 1, 1}));
  EXPECT_TRUE(has_values(tg::scatter(x, index, updates, {.overwrite = false}), {3, 3, 6, 6, 1, 1}));
}

TEST_F(PaddleExample, ScatterNdAdd) {
  EXPECT_TRUE(
      has_values(tg::scatter_nd_add(tg::arange(6), tg::reshape(tg::tensor({1, 2, 3, 1}), {4, 1}),
                                    tg::tensor({9, 10, 11, 12})),
                 {0, 22, 12, 14, 4, 5}));
  EXPECT_TRUE(has_values(
      tg::scatter_nd_add(tg::tensor({{65, 17}, {-14, -25}}), tg::zeros({2, 0}, DType::Int64),
                         tg::tensor({{{-1, -2}, {1, 2}}, {{3, 4}, {-3, -4}}})),
      {67, 19, -16, -27}));
}

TEST_F(PaddleExample, GatherNdAndTakeAlongAxis) {
  const Tensor x = tg::reshape(tg::arange(24), {2, 3, 4});
  EXPECT_TRUE(is_identical(tg::gather_nd(x, tg::tensor({{0, 2}})), tg::tensor({{8, 9, 10, 11}})));
  EXPECT_TRUE(is_identical(tg::gather_nd(x, tg::tensor({{1, 2, 3}})), tg::tensor({23})));
  const Tensor square = tg::reshape(tg::arange(1, 10), {3, 3});
  EXPECT_TRUE(is_identical(tg::take_along_axis(square, tg::zeros({1, 1}, DType::Int64), 0),
                           tg::tensor({{1, 2, 3}})));
}

TEST_F(PaddleExample, PutAlongAxis) {
  const Tensor x = tg::tensor({{10, 30, 20}, {60, 40, 50}});
  EXPECT_TRUE(has_values(tg::put_along_axis(x, tg::zeros({1, 1}, DType::Int64), 99, 0),
                         {99, 99, 99, 60, 40, 50}));
  const auto first_row = [&](Reduce reduce, bool include_self = true) {
    return tg::put_along_axis(x, tg::zeros({2, 2}, DType::Int64), tg::tensor({{1, 2}, {3, 4}}), 0,
                              {reduce, include_self, false})[0];
  };
  EXPECT_TRUE(has_values(first_row(Reduce::Add), {14, 36, 20}));
  EXPECT_TRUE(has_values(first_row(Reduce::Mul), {30, 240, 20}));
  EXPECT_TRUE(has_values(first_row(Reduce::Mean), {4, 12, 20}));
  EXPECT_TRUE(has_values(first_row(Reduce::Amin), {1, 2, 20}));
  EXPECT_TRUE(has_values(first_row(Reduce::Amax), {10, 30, 20}));
  EXPECT_TRUE(has_values(first_row(Reduce::Add, false), {4, 6, 20}));
}

// The examples' refusals are in the op table.

using Assignment = LeakChecked;

TEST_F(Assignment, CastsTheValueAndCastsItsGradientBack) {
  const Tensor v = leaf({0.1, 2});
  const Tensor x = tg::zeros({2});
  x.at(Slice()) = v;
  x.backward(tg::tensor({3.0, 4.0}));
  EXPECT_TRUE(has_values(x, {0.1F, 2}));
  EXPECT_TRUE(is_identical(v.grad(), doubles({3, 4})));
}

TEST_F(Assignment, RefusesWhatDoesNotFit) {
  const Tensor x = tg::zeros({2}, DType::UInt8);
  for (const double number : {256.0, -1.0, static_cast<double>(NAN)}) {
    EXPECT_TRUE(throws<tg::DTypeError>([&] { x.at(0) = number; }, {"UInt8"}));
  }
  EXPECT_TRUE(throws<tg::DTypeError>([&] { x.at(tg::tensor({0})) = 300; }, {"300"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { x.at(Slice()) = tg::ones({3}); }, {"[3]", "[2]"}));
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] {
        tg::broadcast_to(x, {2, 2}).at(Slice()) = 1;
      },
      {"overlaps"}));
  EXPECT_EQ(x.version(), 0);
}

template <class Place>
constexpr int kWaysToWrite = requires(Place place, Tensor v) {
  place() = v;
}
+ requires(Place place, Tensor v) {
  place() += v;
}
+ requires(Place place) {
  place() -= 1;
}
+ requires(Place place) {
  place() *= 2;
}
+ requires(Place place, Tensor v) {
  place() /= v;
};

static_assert(kWaysToWrite<decltype(Tensor()[0]) (*)()> == 0, "x[i] = v could change a copy");
static_assert(kWaysToWrite<decltype(Tensor().at(0)) (*)()> == 5);
static_assert(kWaysToWrite<Tensor& (*)()> == 5);
static_assert(!std::is_convertible_v<bool, tg::Axes>, "sum(x, true) does not mean keepdim");
static_assert(!std::is_convertible_v<double, tg::Index>);
static_assert(!std::is_convertible_v<const char*, tg::Index>);
static_assert(!std::is_convertible_v<Tensor, bool>);
static_assert(!std::is_copy_constructible_v<tg::NoGradGuard>);

}  // namespace
}  // namespace test
