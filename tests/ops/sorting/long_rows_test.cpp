#include <gtest/gtest.h>
#include <tapegrad/creation.h>
#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/sorting.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

/// Compares `argsort`, `sort` and `topk` of a 1-D x with the standard library's stable sort.
template <class T>
void expect_stable_order(const Tensor& x) {
  const std::vector<T> values = x.to_vector<T>();
  const int64_t length = x.numel();
  for (const bool down : {false, true}) {
    SCOPED_TRACE(testing::Message() << x.dtype() << ", " << length << (down ? ", down" : ", up"));
    std::vector<int64_t> expected(length);
    std::iota(expected.begin(), expected.end(), 0);
    std::stable_sort(expected.begin(), expected.end(), [&](int64_t a, int64_t b) {
      const T low = values[down ? b : a];
      const T high = values[down ? a : b];
      return !std::isnan(low) && (low < high || std::isnan(high));
    });
    const Tensor order = tg::argsort(x, 0, {.descending = down});
    ASSERT_TRUE(order.to_vector<int64_t>() == expected);
    EXPECT_TRUE(is_identical(tg::sort(x, 0, {.descending = down}), x[order]));
    for (const int64_t k : {length / 5, std::min<int64_t>(length, 2)}) {
      const auto first = tg::topk(x, k, 0, {.largest = down}).indices.to_vector<int64_t>();
      EXPECT_TRUE(first == std::vector<int64_t>(expected.begin(), expected.begin() + k)) << k;
    }
  }
}

TEST(Sorting, IsStableOnRowsOfAnyLength) {
  tg::manual_seed(2);
  for (const int64_t length : {3, 7, 37, 128, 256, 257, 2100}) {
    const Tensor odd = tg::tensor({0.0, -0.0, NAN, -NAN, HUGE_VAL, -HUGE_VAL}, DType::Float64);
    const Tensor spread = tg::randn({length}, DType::Float64) * 30;
    const Tensor mixed = tg::where(spread > 30, odd[tg::randint(0, 6, {length})], spread);
    for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
      expect_stable_order<double>(mixed.to(dtype));
    }
    for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int8, DType::Int16, DType::Int32}) {
      expect_stable_order<int64_t>(spread.to(DType::Int64).to(dtype));
    }
    expect_stable_order<double>(tg::ones({length}));
    // Keys that differ only in their last bits, beside some that are far away.
    const Tensor far = tg::tensor({INT64_MIN, int64_t{0}, INT64_MAX - 99});
    expect_stable_order<int64_t>(far[tg::randint(0, 3, {length})] + tg::randint(0, 100, {length}));
  }
}

TEST(Sorting, DividesALongRowAmongThreads) {
  const ThreadCount threads(3);
  expect_stable_order<int64_t>(tg::randint(-5000, 5000, {50'001}) * 8);
}

TEST(Sorting, PutsComplexNumbersWithANaNLast) {
  using Complex = std::complex<double>;
  const Tensor x = tg::tensor({Complex(NAN, 0), Complex(-1, NAN), Complex(2, 1), Complex(2, -1)});
  EXPECT_TRUE(has_values(tg::argsort(x), {3, 2, 1, 0}));
  EXPECT_TRUE(has_values(tg::topk(x, 3).indices, {0, 1, 2}));
}

}  // namespace
}  // namespace test
