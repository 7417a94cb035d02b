// The four operators with a column or a number, whose loops treat the ends of a row apart.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <functional>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Slice;
using tg::Tensor;

/// `in_place` is to `op` as `+=` is to `+`.
template <class T, class Op, class InPlace>
void expect_plain_results(int64_t rows, int64_t columns, Op op, InPlace in_place) {
  SCOPED_TRACE(testing::Message() << rows << " rows of " << columns);
  const Tensor wider = tg::randn({rows, columns + 3}, tg::dtype_of<T>);
  const auto inner = [&](const Tensor& whole) { return whole[{Slice(), Slice(1, columns + 1)}]; };
  const Tensor x = inner(wider);
  const Tensor column = tg::randn({rows, 1}, tg::dtype_of<T>);
  const std::vector<T> constants = column.to_vector<T>();
  const auto plainly = [&](const std::function<T(T, T)>& formula) {
    std::vector<T> values = x.to_vector<T>();
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = formula(values[i], constants[i / columns]);
    return tg::from_vector(values, {rows, columns});
  };
  EXPECT_TRUE(is_identical(op(x, column), plainly(op)));
  EXPECT_TRUE(is_identical(op(column, x), plainly([&](T a, T b) { return op(b, a); })));
  EXPECT_TRUE(is_identical(op(x, 0.3), plainly([&](T a, T) { return op(a, T(0.3)); })));
  EXPECT_TRUE(is_identical(op(0.3, x), plainly([&](T a, T) { return op(T(0.3), a); })));

  const Tensor written = wider.clone(), expected = wider.clone();
  in_place(inner(written), column);
  tg::copy_(inner(expected), plainly(op));
  EXPECT_TRUE(is_identical(written, expected));
}

template <class T>
void expect_plain_operators(int64_t rows, int64_t columns) {
  using In = const Tensor&;
  expect_plain_results<T>(rows, columns, std::plus(), [](In a, In b) { a += b; });
  expect_plain_results<T>(rows, columns, std::minus(), [](In a, In b) { a -= b; });
  expect_plain_results<T>(rows, columns, std::multiplies(), [](In a, In b) { a *= b; });
  expect_plain_results<T>(rows, columns, std::divides(), [](In a, In b) { a /= b; });
}

TEST(ConstantRowAccuracy, IsThatOfAPlainLoopAtEveryLengthAndAlignment) {
  tg::manual_seed(1);
  for (int64_t columns = 15; columns < 50; ++columns) {
    expect_plain_operators<float>(17, columns);
    expect_plain_operators<double>(17, columns);
  }
}

TEST(ConstantRowAccuracy, IsThatOfAPlainLoopWhereThreadsCutRows) {
  tg::manual_seed(2);
  const ThreadCount threads(3);
  expect_plain_operators<float>(5003, 19);
}

}  // namespace
}  // namespace test
