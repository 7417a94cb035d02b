// 16-bit scatters that add, by each of their methods. The terms are small integers, so the sums are
// exact in Float32, but soon too large for a 16-bit running sum to be.

#include <tapegrad/tapegrad.h>

#include <functional>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

using HalfSums = LeakChecked;
using Scatter = std::function<void(const Tensor& x, const Tensor& values)>;

void expect_float64_sums_rounded_once(const Shape& shape, const Shape& of_values,
                                      const Scatter& add) {
  const Tensor start = tg::randint(200, 256, shape, DType::Float64) * 16;
  const Tensor values = tg::randint(-3, 9, of_values, DType::Float64);
  const Tensor exact = start.clone();
  add(exact, values);
  for (const DType half : {DType::Float16, DType::BFloat16}) {
    const ThreadCount threads(half == DType::Float16 ? 1 : 3);
    for (const Layout layout : kLayouts) {
      const Tensor x = laid_out(start.to(half), layout);
      add(x, laid_out(values.to(half), layout == Layout::Spaced ? Layout::Contiguous : layout));
      EXPECT_TRUE(tg::all(x == exact.to(half)).item<bool>()) << half << shape << of_values;
    }
  }
}

TEST_F(HalfSums, OfRowsAreRoundedOnce) {
  for (const int64_t width : {1, 3, 32, 109}) {
    for (const int64_t rows : {7, 2000}) {
      const Tensor index = tg::randint(0, 7, {rows == 7 ? 1500 : 30}) * (rows / 7);
      const Scatter add = [&](auto& x, auto& values) { tg::index_add_(x, index, 0, values); };
      expect_float64_sums_rounded_once({rows, width}, {index.numel(), width}, add);
      expect_float64_sums_rounded_once({rows, width}, {1, 1}, [&](auto& x, auto& value) {
        tg::index_put_(x, {index}, value, {.accumulate = true});
      });
    }
  }
}

TEST_F(HalfSums, AlongAnyAxisAreRoundedOnce) {
  const Shape shape{3, 250, 150};
  for (const int64_t axis : {0, 1, 2}) {
    Shape picks = shape;
    picks[axis] = axis == 0 ? 2 : 40;
    const Tensor index = tg::randint(0, shape[axis], picks);
    expect_float64_sums_rounded_once(shape, picks, [&](auto& x, auto& values) {
      tg::put_along_axis_(x, index, values, axis, {.reduce = tg::Reduce::Add});
    });
  }
}

TEST_F(HalfSums, OfAMeanMayPassTheRangeOfFloat32) {
  const Tensor x = tg::full({2}, 0x1p127, DType::BFloat16);
  const Tensor means = tg::put_along_axis(x, tg::tensor({0, 0}), x, 0, {tg::Reduce::Mean});
  EXPECT_TRUE(has_values(means, {0x1p127, 0x1p127}));
}

TEST_F(HalfSums, ReachDistinctElements) {
  const Tensor mask = tg::bernoulli({70, 50}, 0.5, DType::Bool);
  expect_float64_sums_rounded_once(
      mask.shape(), {tg::sum(mask).item<int64_t>()},
      [&](auto& x, auto& values) { tg::index_put_(x, {mask}, values, {.accumulate = true}); });
}

}  // namespace
}  // namespace test
