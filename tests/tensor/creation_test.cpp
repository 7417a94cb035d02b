#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/runtime.h>
#include <tapegrad/sorting.h>
#include <tapegrad/views.h>

#include <cmath>

#include "tensor/src/memory/allocator.h"
#include "tests/support/expect.h"

namespace test {
namespace {

using tg::DType;
using tg::Shape;
using tg::Tensor;
using tg::tensor;
using Complex = std::complex<double>;

TEST(Creation, BracesGiveTheShapeAndLiteralsTheDType) {
  EXPECT_EQ(tensor(3.0).shape(), Shape());
  EXPECT_EQ(tensor({4}).shape(), Shape{1});
  EXPECT_EQ(tensor({{1}}).shape(), (Shape{1, 1}));
  EXPECT_EQ(tensor({{1}, {2}}).shape(), (Shape{2, 1}));
  EXPECT_EQ(tensor({}).shape(), Shape{0});
  EXPECT_EQ(tensor({{}, {}}).shape(), (Shape{2, 0}));
  EXPECT_TRUE(has_values(tensor({{1, 2}, {3, 4.5}}), {1, 2, 3, 4.5}));
  EXPECT_EQ(tensor({true, false}).dtype(), DType::Bool);
  EXPECT_EQ(tensor({true, 2}).dtype(), DType::Int64);
  EXPECT_EQ(tensor({1, 2.0}).dtype(), DType::Float32);
  EXPECT_EQ(tensor({1, Complex(0, 1)}).dtype(), DType::Complex64);
  EXPECT_EQ(tensor({0.1}, DType::Float64).item<double>(), 0.1);
  EXPECT_EQ(tensor(INT64_MAX).item<int64_t>(), INT64_MAX);
}

TEST(Creation, RefusesRaggedBracesAndNumbersThatDoNotFit) {
  EXPECT_TRUE(throws<tg::ShapeError>([] { tensor({{1, 2}, {3}}); }, {"tensor:", "ragged"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tensor({1, {2}}); }, {"ragged"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tensor({{1}, 2}); }, {"ragged"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tensor({{}, 2}); }, {"ragged"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tensor({1, 300}, DType::UInt8); }, {"300"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::full({1}, NAN, DType::Int32); }, {"full:"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::zeros({2, -1}); }, {"zeros:", "negative"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::eye(1, INT64_MAX); }, {"eye:", "overflows"}));
}

TEST(Creation, FillsEveryDType) {
  for (int code = 0; code <= static_cast<int>(DType::Complex128); ++code) {
    const auto dtype = static_cast<DType>(code);
    const Tensor x = tg::empty({2}, dtype);
    EXPECT_TRUE(is_identical(tg::zeros_like(x), tensor({0, 0}, dtype)));
    EXPECT_TRUE(is_identical(tg::ones({2}, dtype), tensor({1, 1}, dtype)));
    EXPECT_TRUE(is_identical(tg::full_like(x, 7), tensor({7, 7}, dtype)));
    EXPECT_TRUE(is_identical(tg::eye(2, 3, dtype), tensor({{1, 0, 0}, {0, 1, 0}}, dtype)));
    EXPECT_TRUE(is_identical(tg::one_hot(tensor({1}), 2, dtype), tensor({{0, 1}}, dtype)));
  }
  EXPECT_TRUE(is_identical(tg::full({}, 2), tensor(2)));
  EXPECT_EQ(tg::eye(0).shape(), (Shape{0, 0}));
}

TEST(Creation, CopiesVectors) {
  const std::vector<double> values{1, 2, 3, 4};
  EXPECT_TRUE(is_identical(tg::from_vector(values), tensor({1, 2, 3, 4}, DType::Float64)));
  EXPECT_EQ(tg::from_vector(values, {-1, 2}).shape(), (Shape{2, 2}));
  EXPECT_TRUE(is_identical(tg::from_vector<bool>({true, false}), tensor({true, false})));
  EXPECT_EQ(tg::from_vector<float>({5}, {}).shape(), Shape());
  EXPECT_EQ(tg::from_vector<int32_t>({}).shape(), Shape{0});
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::from_vector(values, {3}); }, {"4 values", "[3]"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::from_vector(values, {-1, 0}); }));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::from_vector(values, {-1, -1}); }));
}

TEST(Creation, CountsLikeNumPy) {
  EXPECT_TRUE(is_identical(tg::arange(3), tensor({0, 1, 2})));
  EXPECT_TRUE(is_identical(tg::arange(5, -2, -3), tensor({5, 2, -1})));
  EXPECT_TRUE(is_identical(tg::arange(0, 1, 0.25), tensor({0, 0.25, 0.5, 0.75})));
  EXPECT_EQ(tg::arange(3, 1).shape(), Shape{0});
  EXPECT_TRUE(is_identical(tg::arange(INT64_MIN, INT64_MAX, INT64_MAX),
                           tensor({INT64_MIN, -1, INT64_MAX - 1})));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::arange(0, 1, 0); }, {"arange:", "step is 0"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::arange(NAN); }, {"finite"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::arange(INT64_MIN, INT64_MAX); }, {"overflows"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::arange(1e300); }, {"overflows"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::arange(257, DType::UInt8); }, {"256"}));

  EXPECT_TRUE(is_identical(tg::linspace(1, 2, 3), tensor({1, 1.5, 2})));
  EXPECT_TRUE(has_values(tg::linspace(4, 9, 1), {4}));
  EXPECT_TRUE(has_values(tg::linspace(-1, 1, 4, DType::Int32), {-1, -1, 0, 1}));
  EXPECT_TRUE(has_values(tg::linspace(-1e308, 1e308, 3, DType::Float64), {-1e308, 0, 1e308}));
  EXPECT_EQ(tg::linspace(0.1, 0.7, 50, DType::Float64)[-1].item<double>(), 0.7);
  EXPECT_EQ(tg::linspace(0, Complex(2, 4), 3)[1].item<Complex>(), Complex(1, 2));
}

TEST(FromBlob, SharesMemoryUntilTheLastViewGoes) {
  float data[] = {0, 1, 2, 3, 4, 5};
  void* deleted = nullptr;
  Tensor row;
  {
    const auto deleter = [&](void* pointer) { deleted = pointer; };
    const Tensor x = tg::from_blob(data + 2, {2, 3}, {.strides = {3, -1}, .deleter = deleter});
    EXPECT_TRUE(has_values(x, {2, 1, 0, 5, 4, 3}));
    row = x[0];
  }
  row.at(2) = 9;
  EXPECT_EQ(data[0], 9);
  EXPECT_EQ(deleted, nullptr);
  row = Tensor();
  EXPECT_EQ(deleted, data + 2);
}

TEST(FromBlob, RefusesWhatCannotBeRight) {
  double data[4] = {};
  const double* constant = data;
  EXPECT_TRUE(tg::from_blob(data, {4}, {.read_only = true}).is_read_only());
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::from_blob(constant, {4}).at(0) = 1; }));
  EXPECT_EQ(tg::from_blob(static_cast<float*>(nullptr), {0, 3}).numel(), 0);
  EXPECT_TRUE(
      throws<tg::ValueError>([] { tg::from_blob(static_cast<float*>(nullptr), {1}); }, {"null"}));
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] { tg::from_blob(reinterpret_cast<char*>(data) + 4, {1}, DType::Float64); },
      {"misaligned"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::from_blob(data, {2, 2}, {.strides = {1}}); }));
  for (const int64_t stride : {INT64_MAX, INT64_MIN, -(int64_t{1} << 56)}) {
    EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::from_blob(data, {2}, {.strides = {stride}}); },
                                       {"from_blob:", "overflow"}));
  }
}

TEST(FromBlob, LeavesTheMemoryToTheCallerWhenItThrows) {
  float data = 0;
  for (int64_t allowed = 0; allowed < 3; ++allowed) {
    bool deleted = false;
    const tg::BlobOptions options{.deleter = [&](void*) { deleted = true; }};
    tg::fail_allocation_after(allowed);
    EXPECT_THROW(tg::from_blob(&data, {1}, options), tg::OutOfMemoryError);
    tg::fail_allocation_after(-1);
    EXPECT_FALSE(deleted);
  }
}

TEST(Printing, AlignsLikeNumPy) {
  EXPECT_EQ(to_string(tensor({{1, -20}, {300, 4}})), "tensor([[  1, -20],\n        [300,   4]])");
  EXPECT_EQ(to_string(tensor({0.1, -2, 10.25})), "tensor([ 0.1 , -2.  , 10.25])");
  EXPECT_EQ(to_string(tensor({1.5e-7, 20})), "tensor([1.5e-07, 2.0e+01])");
  EXPECT_EQ(to_string(tensor({NAN, -INFINITY, 1})), "tensor([ nan, -inf,   1.])");
  EXPECT_EQ(to_string(tensor({true, false})), "tensor([ true, false])");
  EXPECT_EQ(to_string(tensor({Complex(1, -2.5), Complex(0, 1)})), "tensor([1.-2.5j, 0.+1.j ])");
  EXPECT_EQ(to_string(tensor({{{1}}, {{2}}})), "tensor([[[1]],\n\n        [[2]]])");
  EXPECT_EQ(to_string(tg::flip(tg::arange(3))), "tensor([2, 1, 0])");
}

TEST(Printing, NamesWhatTheNumbersDoNotShow) {
  EXPECT_EQ(to_string(tensor(1.0 / 3, DType::Float64)), "tensor(0.33333333, dtype=Float64)");
  EXPECT_EQ(to_string(tensor({0.1}, DType::Float16)), "tensor([0.1], dtype=Float16)");
  EXPECT_EQ(to_string(tensor(65, DType::Int8)), "tensor(65, dtype=Int8)");
  EXPECT_EQ(to_string(tensor(2.0).requires_grad_()), "tensor(2., requires_grad=true)");
  EXPECT_EQ(to_string(tg::zeros({0, 3})), "tensor([], shape=[0, 3], dtype=Float32)");
  EXPECT_EQ(to_string(Tensor()), "tensor(undefined)");
}

TEST(Printing, WrapsAndSummarises) {
  EXPECT_EQ(to_string(tg::arange(18)),
            "tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15,\n"
            "        16, 17])");
  EXPECT_EQ(to_string(tg::broadcast_to(tg::arange(7), {int64_t{1} << 40, 7})),
            "tensor([[0, 1, 2, ..., 4, 5, 6],\n        [0, 1, 2, ..., 4, 5, 6],\n"
            "        [0, 1, 2, ..., 4, 5, 6],\n        ...,\n        [0, 1, 2, ..., 4, 5, 6],\n"
            "        [0, 1, 2, ..., 4, 5, 6],\n"
            "        [0, 1, 2, ..., 4, 5, 6]], shape=[1099511627776, 7])");
}

TEST(Sorting, PutsNaNLastAndKeepsTiesInOrder) {
  const Tensor x = tensor({NAN, 0.0, INFINITY, -NAN, -0.0, -INFINITY, -1e-45});
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Complex64}) {
    EXPECT_TRUE(has_values(tg::argsort(x.to(dtype)), {5, 6, 1, 4, 2, 0, 3}));
    EXPECT_TRUE(has_values(tg::topk(x.to(dtype), 5).indices, {0, 3, 2, 1, 4}));
  }
  const Tensor long_row = tg::argsort(tg::tile(x, {100}));
  EXPECT_TRUE(has_values(long_row[tg::Slice(200, 204)], {1, 4, 8, 11}));
  EXPECT_TRUE(has_values(long_row[tg::Slice(-2, {})], {693, 696}));
  EXPECT_TRUE(has_values(tg::argsort(tensor({INT64_MAX, INT64_MAX - 1, INT64_MIN})), {2, 1, 0}));
  EXPECT_TRUE(
      has_values(tg::argsort(tensor({Complex(0, NAN), Complex(1, 1), Complex(1, 0)})), {2, 1, 0}));
}

TEST(Arrays, JoiningPromotesAndCastsGradientsBack) {
  const Tensor x = tensor({1.0}, DType::Float16).requires_grad_();
  const Tensor joined = tg::concat({x, tensor({2}), tensor({3.0}, DType::Float64), x});
  EXPECT_TRUE(is_identical(joined, tensor({1, 2, 3, 1}, DType::Float64)));
  joined.backward(tensor({1, 2, 4, 8}));
  EXPECT_TRUE(is_identical(x.grad(), tensor({9}, DType::Float16)));
}

TEST(Arrays, JoiningIsLinearInTheNumberOfInputs) {
  const auto bytes_for = [](int count, auto join) {
    std::vector<Tensor> parts(count);
    for (Tensor& part : parts) part = tg::ones({8}).requires_grad_();
    const int64_t before = tg::memory_stats().total_bytes;
    const Tensor joined = join(parts, 0);
    joined.backward(tg::ones_like(joined));
    return tg::memory_stats().total_bytes - before;
  };
  EXPECT_LT(bytes_for(3000, tg::concat), 12 * bytes_for(300, tg::concat));
  EXPECT_LT(bytes_for(3000, tg::stack), 12 * bytes_for(300, tg::stack));
}

TEST(Arrays, RunningSumsNeitherStallNorOverflow) {
  EXPECT_EQ(tg::cumsum(tg::ones({600}, DType::BFloat16))[-1].item<float>(), 600);
  EXPECT_EQ(tg::cumsum(tensor({0x1p24, 1, 1}))[-1].item<double>(), 0x1p24 + 2);
  EXPECT_EQ(tg::cumsum(tensor({INT64_MAX, 1}))[-1].item<int64_t>(), INT64_MIN);
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::bincount(tensor({INT64_MAX})); }, {"overflows"}));
}

}  // namespace
}  // namespace test
