#include <tapegrad/creation.h>
#include <tapegrad/random.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <set>
#include <thread>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::DType;
using tg::Generator;
using tg::Tensor;
using Block = std::array<uint32_t, 4>;

Block plain_philox(Block x, uint32_t key0, uint32_t key1) {
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const uint64_t p = uint64_t{0xD2511F53} * x[0];
    const uint64_t q = uint64_t{0xCD9E8D57} * x[2];
    x = {static_cast<uint32_t>(q >> 32) ^ x[1] ^ key0, static_cast<uint32_t>(q),
         static_cast<uint32_t>(p >> 32) ^ x[3] ^ key1, static_cast<uint32_t>(p)};
  }
  return x;
}

constexpr tg::GeneratorState kState{.seed = 0xF0E1D2C3'B4A59687, .offset = 0x01234567'89ABCDEF};

uint32_t word(uint32_t i) {
  return plain_philox({i / 4, 0, 0x89ABCDEF, 0x01234567}, 0xB4A59687, 0xF0E1D2C3)[i % 4];
}

Generator& restarted() {
  static Generator generator;
  generator.set_state(kState);
  return generator;
}

/// The mean of `f` over x is within five standard errors of `expected`.
void expect_mean(const Tensor& x, const std::function<double(double)>& f, double expected) {
  double sum = 0;
  double squares = 0;
  for (const double value : x.to_vector<double>()) {
    sum += f(value);
    squares += (f(value) - expected) * (f(value) - expected);
  }
  const auto count = static_cast<double>(x.numel());
  EXPECT_NEAR(sum / count, expected, 5 * std::sqrt(squares) / count) << x.dtype();
}

void expect_share(const Tensor& x, double value, double expected) {
  expect_mean(
      x, [=](double v) { return v == value ? 1 : 0; }, expected);
}

// The answers that Philox's authors publish with their Random123 library.
TEST(Random, ThePlainPhiloxGivesThePublishedAnswers) {
  EXPECT_EQ(plain_philox({}, 0, 0), (Block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(plain_philox({~0U, ~0U, ~0U, ~0U}, ~0U, ~0U),
            (Block{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(plain_philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0xa4093822, 0x299f31d0),
            (Block{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
  Generator zero;
  EXPECT_TRUE(has_values(tg::rand({2}, zero), {0x6627e8p-24, 0xe169c5p-24}));
}

TEST(Random, UniformNumbersAreTheWordsOfPhilox) {
  constexpr uint32_t kCount = 2501;
  const auto floats = tg::rand({kCount}, restarted()).to_vector<double>();
  const auto doubles = tg::rand({kCount}, DType::Float64, restarted()).to_vector<double>();
  const auto flags = tg::bernoulli({kCount}, 0.25, DType::Bool, restarted()).to_vector<bool>();
  for (uint32_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(floats[i], (word(i) >> 8) * 0x1p-24) << i;
    ASSERT_EQ(doubles[i], word(2 * i + 1) * 0x1p-32 + (word(2 * i) >> 11) * 0x1p-53) << i;
    ASSERT_EQ(flags[i], word(i) < 1U << 30) << i;
  }
}

TEST(Random, NormalPairsHaveBoxAndMullersRadiusAndAngle) {
  const auto normal = tg::randn({3001}, DType::Float64, restarted()).to_vector<double>();
  for (uint32_t i = 0; i < 1500; ++i) {
    const double u = word(4 * i + 1) * 0x1p-32 + word(4 * i) * 0x1p-64;
    const double turn = static_cast<int32_t>(word(4 * i + 3)) * 0x1p-31 + word(4 * i + 2) * 0x1p-63;
    const auto [smaller, larger] =
        std::minmax({std::abs(normal[2 * i]), std::abs(normal[2 * i + 1])});
    ASSERT_NEAR(smaller * smaller + larger * larger, -2 * std::log(u), 1e-13);
    ASSERT_NEAR(std::atan2(smaller, larger), std::abs(turn) * std::numbers::pi / 4, 1e-14);
  }
}

TEST(Random, HasTheMomentsOfItsDistribution) {
  Generator generator(1);
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
    const Tensor normal = tg::randn({100'001}, dtype, generator);
    expect_mean(
        normal, [](double x) { return x; }, 0);
    expect_mean(
        normal, [](double x) { return x * x; }, 1);
    expect_mean(
        normal, [](double x) { return x * x * x * x; }, 3);
    expect_mean(
        normal, [](double x) { return x > 2 ? 1 : 0; }, std::erfc(std::sqrt(2)) / 2);
    expect_mean(
        normal, [](double x) { return std::cos(3 * x); }, std::exp(-4.5));
    expect_mean(
        tg::rand({50'000}, dtype, generator), [](double x) { return x * x; }, 1.0 / 3);
  }
  expect_mean(
      tg::randn({50'000}, DType::Complex64, generator), [](double x) { return x * x; }, 0.5);
  expect_share(tg::rand({20'000}, DType::BFloat16, generator), 1, 0);
  expect_share(tg::randint(-2, 3, {20'000}, generator), -2, 0.2);
  expect_share(tg::randint(-2, 3, {20'000}, DType::Int8, generator), 2, 0.2);
  expect_mean(
      tg::randint(INT64_MIN, INT64_MAX, {20'000}, generator),
      [](double x) { return x > 0x1p62 ? 1 : 0; }, 0.25);
  for (const double p : {0.0, 0.3, 1.0}) {
    expect_share(tg::bernoulli({20'000}, p, generator), 1, p);
    expect_share(tg::bernoulli(tg::full({20'000}, p), generator), 1, p);
  }
}

TEST(Random, ShufflesEvenly) {
  Generator generator(2);
  std::map<std::vector<int>, int> counts;
  for (int i = 0; i < 6000; ++i) ++counts[tg::randperm(3, generator).to_vector<int>()];
  EXPECT_EQ(counts.size(), 6U);
  for (const auto& entry : counts) EXPECT_NEAR(entry.second, 1000, 145);
  auto shuffled = tg::randperm(5000, DType::Int16, generator).to_vector<int>();
  std::sort(shuffled.begin(), shuffled.end());
  EXPECT_EQ(shuffled, tg::arange(5000).to_vector<int>());
}

TEST(Random, MultinomialFollowsTheWeights) {
  Generator generator(3);
  const Tensor weights = tg::tensor({0, 4e307, 0, 4e307, 16e307, 0}, DType::Float64);
  const Tensor draws = tg::multinomial(weights, 20'000, {.replacement = true}, generator);
  expect_share(draws, 1, 1.0 / 6);
  expect_share(draws, 4, 2.0 / 3);
  for (const int never : {0, 2, 5}) expect_share(draws, never, 0);

  const Tensor rows = tg::empty({10'000, 6}, DType::Float64);
  rows.at(tg::Ellipsis) = weights;
  const Tensor orders = tg::multinomial(rows, 3, generator);
  expect_share(orders, 1, 1.0 / 3);
  expect_share(orders, 2, 0);
  expect_share(orders[{tg::Slice(), 0}], 4, 2.0 / 3);
  expect_share(orders[{tg::Slice(), 1}], 4, 2 * (1.0 / 6) * (4.0 / 5));
  expect_share(tg::multinomial(rows, 1, generator), 3, 1.0 / 6);
}

std::vector<Tensor> one_of_each(Generator& generator) {
  return {tg::rand({50'001}, generator),
          tg::randn({50'001}, generator),
          tg::randn({50'001}, DType::Float64, generator),
          tg::randint(0, 1000, {50'001}, generator),
          tg::randperm(50'001, generator),
          tg::bernoulli({50'001}, 0.5, generator),
          tg::multinomial(tg::ones({500, 20}), 5, generator)};
}

TEST(Random, GivesTheSameBitsAtAnyThreadCount) {
  const std::vector<Tensor> expected = one_of_each(restarted());
  for (const int threads : {1, 2, 5}) {
    const ThreadCount count(threads);
    const std::vector<Tensor> found = one_of_each(restarted());
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_identical(found[i], expected[i])) << i;
  }
}

// The tests above show that the numbers are right. This one, which runs on each instruction set,
// shows that a seed or a checkpoint still gives the same ones.
TEST(Random, GivesTheBitsThatItAlwaysHas) {
  uint64_t hash = 0;
  for (const Tensor& x : one_of_each(restarted())) {
    const auto* bytes = static_cast<const uint8_t*>(x.data<const void>());
    const int64_t size = x.numel() * tg::element_size(x.dtype());
    for (int64_t i = 0; i < size; ++i) hash = hash * 1'000'003 + bytes[i];
  }
  EXPECT_EQ(hash, 10045131257524913623U);
}

TEST(Random, ResumesFromAStateAndKeepsGeneratorsApart) {
  tg::manual_seed(7);
  const Tensor first = tg::randn({5});
  const tg::GeneratorState state = tg::default_generator().state();
  Generator copy = tg::default_generator();
  const Tensor second = tg::randn_like(first);
  EXPECT_FALSE(is_identical(second, first));
  EXPECT_TRUE(is_identical(tg::randn_like(first, copy), second));
  tg::default_generator().set_state(state);
  EXPECT_TRUE(is_identical(tg::randn({5}), second));
  copy.manual_seed(7);
  EXPECT_TRUE(is_identical(tg::randn({5}, copy), first));
}

TEST(Random, ThreadsThatShareAGeneratorNeverDrawTheSame) {
  Generator shared;
  std::vector<std::vector<double>> drawn(4);
  std::vector<std::thread> threads;
  threads.reserve(drawn.size());
  for (std::vector<double>& own : drawn) {
    threads.emplace_back([&shared, &own] {
      while (own.size() < 2000) own.push_back(tg::rand({}, DType::Float64, shared).item<double>());
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::set<double> distinct;
  for (const std::vector<double>& own : drawn) distinct.insert(own.begin(), own.end());
  EXPECT_EQ(distinct.size(), 8000U);
}

TEST(Random, RefusesBadArgumentsWithoutDrawing) {
  const tg::GeneratorState before = tg::default_generator().state();
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::rand({2}, DType::Int32); }, {"rand:", "Int32"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::randn_like(tg::arange(2)); }, {"randn_like:"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::randn({-1}); }));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::randperm(-1); }));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::randint(2, 2, {1}); }, {"empty"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::randint(0, 257, {1}, DType::UInt8); }));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::randperm(3000, DType::Float16); }, {"2048"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::bernoulli({1}, NAN); }, {"[0, 1]"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::bernoulli(tg::tensor({0.5, 1.5})); }, {"1.5"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::multinomial(tg::tensor({1, -1})); }, {"-1"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::multinomial(tg::zeros({2})); }, {"0 positive"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::multinomial(tg::eye(2), 2); }, {"replacement"}));
  EXPECT_EQ(tg::default_generator().state(), before);
}

}  // namespace
}  // namespace test
