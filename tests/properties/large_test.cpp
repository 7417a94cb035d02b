// Sizes at which the kernels change their method: streaming stores, and sums made in parts.

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <cstring>

#include "tensor/src/loops/row_kernels.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

using LargeOperands = LeakChecked;
constexpr int64_t kStreamed = tg::kernels::kStreamedBytes;

TEST_F(LargeOperands, AreCopiedAndZeroedAtAnyAlignment) {
  const Tensor source = tg::randint(2, 256, {kStreamed + 200}, DType::UInt8);
  const Tensor zeros = tg::bernoulli({kStreamed + 200}, 0, DType::UInt8);
  for (const auto& [first, length] : {std::pair{64, kStreamed}, std::pair{1, kStreamed + 77}}) {
    const Tensor x = tg::ones_like(source);
    const uint8_t* written = x.data<uint8_t>() + first;
    const tg::Slice part(first, first + length);
    x.at(part) = source[tg::Slice(3, 3 + length)];
    EXPECT_EQ(std::memcmp(written, source.data<uint8_t>() + 3, length), 0);
    x.at(part) = 0;
    EXPECT_EQ(std::memcmp(written, zeros.data<uint8_t>(), length), 0);
    EXPECT_TRUE(written[-1] == 1 && written[length] == 1);
  }
}

TEST_F(LargeOperands, AreGatheredInRowsOfAnyLength) {
  const ThreadCount threads(3);
  for (const int64_t width : {2, 3, 7, 31, 37, 64, 192, 1000, 1024, 1100}) {
    const int64_t rows = width < 37 ? 1000 : kStreamed / width + 5;
    const Tensor table = tg::randint(0, 256, {50, width}, DType::UInt8);
    const Tensor index = tg::randint(0, 50, {rows});
    const Tensor picked = tg::index_select(table, index);
    const auto* from = table.data<uint8_t>();
    const auto* found = picked.data<uint8_t>();
    const auto* ids = index.data<int64_t>();
    int64_t wrong = 0;
    for (int64_t row = 0; row < rows; ++row) {
      wrong += std::memcmp(found + row * width, from + ids[row] * width, width) != 0 ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0) << width;
  }
}

TEST_F(LargeOperands, AreJoinedWithStreamingStores) {
  const Tensor left = tg::randint(0, 256, {3, kStreamed / 6 + 1}, DType::UInt8);
  const Tensor right = tg::randint(0, 256, {3, kStreamed / 6 + 6}, DType::UInt8);
  const Tensor joined = tg::concat({left, right}, 1);
  for (int64_t row = 0; row < 3; ++row) {
    const uint8_t* found = joined[row].data<uint8_t>();
    EXPECT_EQ(std::memcmp(found, left[row].data<uint8_t>(), left.size(1)), 0);
    EXPECT_EQ(std::memcmp(found + left.size(1), right[row].data<uint8_t>(), right.size(1)), 0);
  }
}

TEST_F(LargeOperands, HaveEveryIndexChecked) {
  const Tensor x = tg::zeros({10});
  for (const int64_t bad : {int64_t{10}, int64_t{-11}, int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
    for (const int64_t at : {0, 37, 66}) {
      const Tensor index = tg::randint(-10, 10, {67});
      index.at(at) = bad;
      EXPECT_TRUE(
          throws<tg::IndexError>([&] { tg::index_fill_(x, index, 0, 1); }, {std::to_string(bad)}));
    }
  }
  EXPECT_TRUE(has_values(x, std::vector<double>(10)));

  const Tensor rows = tg::zeros({3, 10});
  const Tensor index = tg::randint(0, 10, {3, 3000}, DType::Int32);
  index.at({2, 2999}) = -1;
  EXPECT_TRUE(throws<tg::IndexError>([&] { tg::index_sample(rows, index); }, {"[2, 2999] is -1"}));
  index.at({1, 5}) = 30;
  EXPECT_TRUE(throws<tg::IndexError>([&] { tg::take_along_axis(rows, index, 1); }, {"is 30"}));
  EXPECT_TRUE(throws<tg::IndexError>([&] { tg::take(rows, index); }, {"is 30"}));
}

TEST_F(LargeOperands, HaveIndicesWrappedAtAndNextToEveryMultiple) {
  for (const int64_t extent : {1, 3, 49, 1000}) {
    std::vector<int64_t> index{INT64_MIN, INT64_MAX};
    for (int64_t multiple = extent; multiple < INT64_MAX / 4; multiple *= 2) {
      index.insert(index.end(), {multiple - 1, multiple, multiple + 1, -multiple, 1 - multiple});
    }
    const Tensor listed = tg::empty({std::ssize(index)}, DType::Int64);
    std::copy(index.begin(), index.end(), listed.data<int64_t>());
    std::vector<double> expected;
    expected.reserve(index.size());
    for (const int64_t i : index)
      expected.push_back(static_cast<double>((i % extent + extent) % extent));
    EXPECT_TRUE(
        has_values(tg::take(tg::arange(extent), listed, {.mode = tg::TakeMode::Wrap}), expected));
  }
}

TEST_F(LargeOperands, InShortRowsKeepTheLastDuplicate) {
  constexpr int64_t kRows = 1100;
  const Tensor index = tg::randint(0, 4, {kRows, 3});
  const Tensor values = tg::randint(1, 100, {kRows, 3}, DType::Float32);
  std::vector<double> written(kRows * 4);
  std::vector<double> taken(kRows * 3);
  const auto place = [&](int64_t i) { return i / 3 * 4 + index.data<int64_t>()[i]; };
  for (int64_t i = 0; i < kRows * 3; ++i) written[place(i)] = values.data<float>()[i];
  for (int64_t i = 0; i < kRows * 3; ++i) taken[i] = written[place(i)];
  const Tensor x = tg::put_along_axis(tg::zeros({kRows, 4}), index, values, 1);
  EXPECT_TRUE(has_values(x, written));
  EXPECT_TRUE(has_values(tg::take_along_axis(x, index, 1), taken));
}

TEST_F(LargeOperands, AreSummedInPartsIntoAView) {
  constexpr int64_t kCount = 200'003;
  const Tensor index = tg::randint(0, 9, {kCount}, DType::Int32);
  const Tensor values = tg::randint(-3, 9, {kCount, 3}, DType::Float32);
  std::vector<double> expected(33, -0.0);
  for (int64_t i = 0; i < kCount; ++i) {
    const int row = 1 + index.data<int32_t>()[i];
    for (int j = 0; j < 3; ++j) expected[row * 3 + j] += values.data<float>()[i * 3 + j];
  }
  for (const int count : {1, 3}) {
    const ThreadCount threads(count);
    const Tensor x = tg::full({11, 3}, -0.0);
    tg::index_add_(x[tg::Slice(1, {})], index, 0, values);
    EXPECT_TRUE(has_values(x, expected));
    EXPECT_TRUE(std::signbit(x[-1][0].item<float>()));
  }
}

}  // namespace
}  // namespace test
