#include <tapegrad/tapegrad.h>

#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {
namespace {

using tg::DType;
using tg::Tensor;

/// Just above, at and just below the tie between each pair of neighbouring 16-bit floats.
template <class Half>
void expect_rounded_once(uint16_t infinity) {
  std::vector<double> inputs;
  std::vector<double> nearest;
  std::vector<int64_t> integers;
  std::vector<double> nearest_to_integers;
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    for (const double sign : {1, -1}) {
      const double inner = sign * std::bit_cast<Half>(bits);
      const double outer = sign * std::bit_cast<Half>(static_cast<uint16_t>(bits + 1));
      const double tie = (inner + outer) / 2;
      inputs.insert(inputs.end(), {std::nextafter(tie, inner), tie, std::nextafter(tie, outer)});
      const std::array expected = {inner, bits % 2 == 0 ? inner : outer, outer};
      nearest.insert(nearest.end(), expected.begin(), expected.end());
      if (std::abs(outer - inner) < 2 || std::abs(tie) >= 0x1p63) continue;
      for (const int step : {-1, 0, 1}) integers.push_back(int64_t(tie) + step * int64_t(sign));
      nearest_to_integers.insert(nearest_to_integers.end(), expected.begin(), expected.end());
    }
  }
  const DType dtype = tg::dtype_of<Half>;
  EXPECT_TRUE(has_values(tg::from_vector(inputs).to(dtype), nearest));
  EXPECT_TRUE(has_values(tg::from_vector(inputs).to(DType::Complex128).to(dtype), nearest));
  EXPECT_TRUE(has_values(tg::from_vector(integers).to(dtype), nearest_to_integers));
  EXPECT_TRUE(has_values(tg::tensor({NAN, -INFINITY, 1e300}, DType::Float64).to(dtype),
                         {NAN, -INFINITY, INFINITY}));
}

TEST(Narrowing, CastsTo16BitsRoundOnce) {
  expect_rounded_once<tg::Float16>(0x7C00);
  expect_rounded_once<tg::BFloat16>(0x7F80);
}

TEST(Narrowing, EveryPathTo16BitsRoundsOnce) {
  const double number = 1 + 0x1p-11 + 0x1p-30;
  const double nearest = 1 + 0x1p-10;
  const auto half = [](double value) { return tg::full({1}, value, DType::Float16); };
  const Tensor wide = tg::tensor(number, DType::Float64);
  const Tensor yes = tg::tensor({true});
  const Tensor assigned = half(0);
  assigned.at(0) = wide;
  int path = 0;
  for (const Tensor& x :
       {half(number), assigned, tg::tensor({number}, DType::Float16), tg::fill_(half(0), number),
        tg::copy_(half(0), wide), tg::masked_fill(half(0), yes, number),
        tg::where(yes, number, half(0)), tg::where(yes, wide, half(0)),
        tg::maximum(half(0), number), tg::minimum(wide, half(2)), tg::clip(half(0), number, 2),
        tg::clip_(half(2), 0, number), tg::index_fill(half(0), tg::tensor({0}), 0, number),
        tg::pad(half(0), {{1, 0}}, {.value = number})[0],
        tg::linspace(number, 2, 2, DType::Float16)[0], tg::arange(number, 2, DType::Float16)}) {
    EXPECT_TRUE(has_values(x, {nearest})) << path;
    EXPECT_TRUE((x == number).item<bool>() && (tg::flatten(x) == wide).item<bool>()) << path;
    ++path;
  }
  EXPECT_EQ(wide.item<tg::Float16>(), nearest);
  EXPECT_EQ(tg::Float16(number), nearest);
}

TEST(Narrowing, IntegerRangesAreExact) {
  using Integers = std::vector<int64_t>;
  const auto spaced = [](const tg::Scalar& start, const tg::Scalar& stop, int64_t count) {
    return tg::linspace(start, stop, count, DType::Int64).to_vector<int64_t>();
  };
  constexpr int64_t s = 1700000000000000001;
  EXPECT_EQ(spaced(s, s + 400, 5), (Integers{s, s + 100, s + 200, s + 300, s + 400}));
  EXPECT_EQ(spaced(s, s - 10, 4), (Integers{s, s - 4, s - 7, s - 10}));
  EXPECT_EQ(spaced(INT64_MIN, INT64_MAX, 3), (Integers{INT64_MIN, -1, INT64_MAX}));
  EXPECT_EQ(spaced(0.0, s, 2), (Integers{0, s}));
  EXPECT_EQ(spaced(s, 0, 1), Integers{s});
  EXPECT_EQ(tg::arange(s, s + 4, 2.0, DType::Int64).to_vector<int64_t>(), (Integers{s, s + 2}));
  EXPECT_EQ(tg::arange(s, s + 4, 0.5, DType::Float64).numel(), 8);
}

TEST(Narrowing, AllcloseTellsLargeIntegersApart) {
  const Tensor x = tg::tensor({int64_t{1} << 60});
  EXPECT_FALSE(tg::allclose(x, x + 1, {.rtol = 0, .atol = 0}));
  EXPECT_TRUE(tg::allclose(x, x + 1, {.rtol = 0, .atol = 1}));
}

TEST(Narrowing, UniformStaysInsideItsBounds) {
  const auto expect_inside = [](DType dtype, double low, double high) {
    const Tensor x = tg::nn::init::uniform_(tg::empty({100'000}, dtype), low, high);
    const Tensor wide = x.to(DType::Complex128);
    const Tensor parts = tg::is_complex(dtype) ? tg::imag(wide) : tg::real(wide);
    EXPECT_TRUE(tg::all((parts >= low) & (parts < high)).item<bool>()) << dtype << ' ' << low;
    return tg::mean(parts > low / 2 + high / 2).item<double>();
  };
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Complex64}) {
    for (const auto& [low, high] : {std::pair{0.0, 2.0}, {-1, 0}, {0.7, 0.9}, {-6e4, 6e4}}) {
      EXPECT_NEAR(expect_inside(dtype, low, high), 0.5, 0.02);
    }
    expect_inside(dtype, 1, 1 + 1e-6);
  }
  expect_inside(DType::Float64, 1, 1 + 1e-15);
  EXPECT_NEAR(expect_inside(DType::BFloat16, -3e38, 3e38), 0.5, 0.02);
  EXPECT_NEAR(expect_inside(DType::Float64, -1.7e308, 1.7e308), 0.5, 0.02);
  EXPECT_EQ(warnings_of([&] { expect_inside(DType::Float16, -1e6, 1e6); }).size(), 1);

  const Tensor x = tg::empty({2}, DType::BFloat16);
  EXPECT_EQ(warnings_of([&] { tg::nn::init::uniform_(x, 1.001, 1.002); }).size(), 1);
  EXPECT_TRUE(has_values(x, {1, 1}));
  EXPECT_TRUE(warnings_of([&] { tg::nn::init::uniform_(x, 3, 3); }).empty());
  EXPECT_TRUE(has_values(x, {3, 3}));
}

TEST(Narrowing, AnyByteButZeroIsTrue) {
  const Tensor bytes = tg::zeros({2, 40}, DType::UInt8);
  const Tensor borrowed = tg::from_blob(bytes.data<void>(), bytes.shape(), DType::Bool);
  tg::copy_(bytes, tg::tile(tg::tensor({255, 2, 0, 16, 16, 128, 1, 0, 64, 254}), {4}));
  const Tensor plain = bytes != 0;
  const Tensor x = tg::reshape(tg::arange(80.0), {2, 40});
  const Tensor index = tg::reshape(tg::arange(80) % 40 / 2, {2, 40}).to(DType::Int64);
  const TemporaryFolder folder;
  using In = const Tensor&;
  const std::function<Tensor(In)> ops[] = {
      [](In m) { return tg::sum(m); },
      [](In m) { return tg::prod(m, 0); },
      [](In m) { return tg::mean(m, 1); },
      [](In m) { return tg::max(m, 0); },
      [](In m) { return tg::argmin(m, 1) + tg::argmax(tg::flip(m), 1); },
      [](In m) { return tg::cumsum(m); },
      [](In m) { return tg::argsort(m); },
      [](In m) { return tg::nonzero(m); },
      [](In m) { return tg::one_hot(m, 2); },
      [](In m) { return tg::transpose(m).to(DType::Float16); },
      [](In m) {
        return tg::tensor(m[{0, 1}].item<int>());
      },
      [](In m) { return (m == true) & ~(m > tg::flip(m)) & (m ^ tg::flip(m)); },
      [&](In m) { return m == plain; },
      [&](In m) { return x * m + tg::where(m, x, 1) + tg::masked_fill(x, m, 0); },
      [&](In m) { return x[m]; },
      [&](In m) { return tg::put_along_axis(m, index, m, 1, {tg::Reduce::Add}); },
      [&](In m) { return tg::put_along_axis(m, index, m, 1, {tg::Reduce::Mul}); },
      [&](In m) { return tg::put_along_axis(m, index, m, 1, {tg::Reduce::Mean}); },
      [&](In m) {
        tg::save_npy(folder / "x", m);
        return tg::tensor(std::hash<std::string>()(read_file(folder / "x")) % 1'000'000);
      }};
  for (const auto& op : ops) {
    EXPECT_TRUE(is_identical(op(borrowed).to(DType::Float64), op(plain).to(DType::Float64)))
        << &op - ops;
  }
}

}  // namespace
}  // namespace test
