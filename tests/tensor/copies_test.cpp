// The copy and cast loops, at the sizes where they change their method.

#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Slice;

constexpr DType kOneOfEachSize[] = {DType::UInt8, DType::Int16, DType::Float32, DType::Int64,
                                    DType::Complex128};

/// The addresses of x's elements in row-major order.
std::vector<const std::byte*> addresses_of(const Tensor& x) {
  std::vector<const std::byte*> list(static_cast<size_t>(x.numel()));
  const std::byte** address = list.data();
  address[0] = tg::bytes_of(x);
  for (int64_t axis = x.ndim() - 1, done = 1; axis >= 0; done *= x.size(axis--)) {
    const int64_t step = x.strides()[axis] * tg::element_size(x.dtype());
    for (int64_t i = done, end = done * x.size(axis); i < end; ++i) {
      address[i] = address[i - done] + step;
    }
  }
  return list;
}

testing::AssertionResult has_bytes_of(const Tensor& copy, const Tensor& x) {
  const std::vector<const std::byte*> found = addresses_of(copy);
  const std::vector<const std::byte*> wanted = addresses_of(x);
  const auto bytes = static_cast<size_t>(tg::element_size(x.dtype()));
  for (size_t i = 0, end = wanted.size(); i < end; ++i) {
    if (std::memcmp(found[i], wanted[i], bytes) == 0) continue;
    return testing::AssertionFailure() << x.dtype() << x.shape() << x.strides() << " at " << i;
  }
  return testing::AssertionSuccess();
}

Tensor small_numbers(const Shape& shape, DType dtype) {
  return tg::randint(0, 120, shape, DType::Int32).to(dtype);
}

TEST(Copies, TransposeAtEverySizeOfBlockAndEdge) {
  for (const DType dtype : kOneOfEachSize) {
    for (const int64_t rows : {2, 3, 4, 5, 9, 16, 35}) {
      for (const int64_t columns : {2, 3, 4, 7, 17, 32, 70}) {
        const Tensor x = tg::transpose(small_numbers({rows, columns}, dtype));
        EXPECT_TRUE(has_bytes_of(x.contiguous(), x));
      }
    }
  }
}

TEST(Copies, PermuteInBlocksOnAnyThreads) {
  const ThreadCount threads(3);
  const std::pair<Shape, Shape> cases[] = {
      {{1024, 21}, {1, 0}},          {{70, 300}, {1, 0}},      {{3, 6001}, {1, 0}},
      {{6001, 3}, {1, 0}},           {{601, 3, 2}, {0, 2, 1}}, {{5, 6, 7, 9}, {3, 2, 1, 0}},
      {{2, 2, 9, 17}, {2, 0, 3, 1}}, {{13, 5, 3}, {1, 0, 2}}};
  for (const auto& [shape, order] : cases) {
    const Tensor numbers = small_numbers(shape, DType::Int32);
    for (const DType dtype : kOneOfEachSize) {
      const Tensor x = tg::transpose(numbers.to(dtype), order);
      EXPECT_TRUE(has_bytes_of(x.contiguous(), x));
      EXPECT_TRUE(has_bytes_of(tg::transpose(numbers, order).to(dtype), x));
    }
  }
  const Tensor shared_out =
      tg::transpose(small_numbers({2, 40, 800}, DType::Complex128), {0, 2, 1});
  EXPECT_TRUE(has_bytes_of(shared_out.contiguous(), shared_out));
}

TEST(Copies, WriteRowsOfAnyLengthAndStepAndNothingElse) {
  for (const DType dtype : kOneOfEachSize) {
    for (const int64_t length : {1, 2, 3, 5, 9, 16, 17, 33, 64, 65, 200, 1100}) {
      const Tensor source = small_numbers({3, 2 * length - 1}, dtype);
      const Tensor rows = source[{Slice(), Slice(0, length)}];
      for (const Tensor& x : {rows, tg::flip(rows, 1), source[{Slice(), Slice({}, {}, 2)}],
                              tg::broadcast_to(source[{Slice(), Slice(0, 1)}], rows.shape()),
                              tg::broadcast_to(tg::zeros({}, dtype), rows.shape())}) {
        const Tensor whole = tg::full({3, length + 2}, 121, dtype);
        const Tensor margins = whole[{Slice(), Slice({}, {}, length + 1)}];
        whole.at({Slice(), Slice(1, -1)}) = x;
        EXPECT_TRUE(has_bytes_of(whole[{Slice(), Slice(1, -1)}], x));
        EXPECT_TRUE(has_bytes_of(margins, tg::full({3, 2}, 121, dtype)));
      }
    }
  }
}

/// Small numbers first, which take the quick way, and then among them the edges of each range.
TEST(Copies, CastEveryPairOfDTypesAsSingleElementsAreConverted) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> numbers(530);
  for (int i = 0; i < 530; ++i) numbers[i] = (i - 265) * 0.75 * (1 + i % 3 * 200);
  for (const double edge : {0x1p24 + 1, 0x1.01p24 + 1, 0x1p31 - 1, 0x1p31, 0x1p31 + 300,
                            0x1p40 + 77, 0x1p63, 1e300, 1 + 0x1p-11 + 0x1p-40, kInfinity}) {
    numbers.insert(numbers.end(), {edge, 3.5, -edge});
  }
  numbers.push_back(std::nan(""));
  const auto count = static_cast<int64_t>(numbers.size());
  const auto for_each_dtype = [](const auto& visit) {
    for (size_t i = 0; i < tg::kDTypeCount; ++i) tg::visit_dtype(static_cast<DType>(i), visit);
  };
  for_each_dtype([&]<class From>() {
    const Tensor x = tg::empty({count}, tg::dtype_of<From>);
    From* from = x.data<From>();
    for (int64_t i = 0; i < count; ++i) from[i] = tg::convert<From>(Value(numbers[i], i % 2));
    for_each_dtype([&]<class To>() {
      const Tensor expected = tg::empty({count}, tg::dtype_of<To>);
      To* to = tg::elements<To>(expected);
      for (int64_t i = 0; i < count; ++i) to[i] = tg::convert<To>(from[i]);
      EXPECT_TRUE(has_bytes_of(x.to(expected.dtype()), expected)) << " from " << x.dtype();
    });
  });
}

}  // namespace
}  // namespace test
