#include <tapegrad/tapegrad.h>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

using tg::IndexError;
using tg::ShapeError;
using tg::Slice;
using tg::ValueError;
using BadInput = LeakChecked;

constexpr int64_t kHuge = int64_t{1} << 40;

#define EXPECT_REFUSED(ErrorType, ...) EXPECT_TRUE(throws<ErrorType>([&] { __VA_ARGS__; }))

TEST_F(BadInput, NegativeAndOverflowingSizes) {
  const Tensor x = tg::ones({1});
  float element = 0;
  for (const Shape& shape : {Shape{2, -3}, Shape{0, -3}, Shape{INT64_MIN}, Shape{kHuge, kHuge},
                             Shape{kHuge, kHuge, 0}, Shape{INT64_MAX, 2}}) {
    SCOPED_TRACE(testing::Message() << shape);
    EXPECT_REFUSED(ShapeError, tg::empty(shape));
    EXPECT_REFUSED(ShapeError, tg::randn(shape));
    EXPECT_REFUSED(ShapeError, tg::reshape(x, shape));
    EXPECT_REFUSED(ShapeError, tg::broadcast_to(x, shape));
    EXPECT_REFUSED(ShapeError, tg::tile(x, shape));
    EXPECT_REFUSED(ShapeError, tg::from_blob(&element, shape));
    EXPECT_REFUSED(ShapeError, tg::scatter_nd(tg::zeros({0, shape.ndim()}, DType::Int64),
                                              tg::zeros({0}), shape));
  }
  EXPECT_REFUSED(tg::Error, tg::empty({INT64_MAX / 2}, DType::Float64));
  EXPECT_REFUSED(tg::Error, tg::arange(INT64_MIN, INT64_MAX));
  EXPECT_REFUSED(tg::Error, tg::from_blob(&element, {3}, {.strides = {INT64_MAX}}));
  EXPECT_REFUSED(tg::Error, tg::split(x, 0));
  EXPECT_REFUSED(tg::Error, tg::split(x, INT64_MIN));
  EXPECT_REFUSED(ValueError, tg::set_num_threads(0));
}

TEST_F(BadInput, ResultsTooLargeToHold) {
  const Tensor row = tg::broadcast_to(tg::ones({}), {1, kHuge});
  const Tensor column = tg::transpose(row);
  EXPECT_REFUSED(ShapeError, row + column);
  EXPECT_REFUSED(ShapeError, tg::matmul(column, row));
  const Tensor longest = tg::broadcast_to(tg::ones({}, DType::Bool), {INT64_MAX / 32});
  EXPECT_REFUSED(tg::OutOfMemoryError, longest.clone());
  EXPECT_REFUSED(ShapeError, tg::concat(std::vector<Tensor>(64, longest)));
}

TEST_F(BadInput, ARankPastTheLimit) {
  const Tensor x = tg::ones(std::vector<int64_t>(tg::kMaxRank, 1)).requires_grad_();
  tg::sum(tg::transpose(x * x)[tg::tensor({0, 0})]).backward();
  EXPECT_TRUE(has_values(x.grad(), {4}));
  EXPECT_TRUE(
      throws<ShapeError>([] { tg::ones(std::vector<int64_t>(tg::kMaxRank + 1, 1)); }, {"32"}));
  EXPECT_REFUSED(ShapeError, tg::unsqueeze(x, 0));
  EXPECT_REFUSED(ShapeError, tg::stack({x, x}));
  EXPECT_REFUSED(ShapeError, tg::gather_nd(x, tg::zeros({1, 1, 1}, DType::Int64)));
  EXPECT_REFUSED(IndexError, x[tg::NewAxis]);
  EXPECT_REFUSED(IndexError, x[true]);
  EXPECT_REFUSED(IndexError, x[tg::zeros({1, 1}, DType::Int64)]);
  EXPECT_REFUSED(IndexError, tg::ones({})[std::vector<tg::Index>(1000, tg::NewAxis)]);
}

TEST_F(BadInput, AZeroStep) {
  EXPECT_TRUE(throws<IndexError>([] { tg::ones({3})[Slice(0, 3, 0)]; }, {"step"}));
  EXPECT_TRUE(throws<ValueError>([] { tg::arange(0, 3, 0); }, {"step"}));
}

// The op table gives every op an undefined operand.
TEST_F(BadInput, AnUndefinedTensor) {
  const Tensor none;
  const Tensor x = tg::ones({1}).requires_grad_();
  EXPECT_REFUSED(ValueError, none.shape());
  EXPECT_REFUSED(ValueError, none.version());
  EXPECT_REFUSED(ValueError, none.item<float>());
  EXPECT_REFUSED(ValueError, none.to_vector<float>());
  EXPECT_REFUSED(ValueError, none.data<float>());
  EXPECT_REFUSED(ValueError, none.detach());
  EXPECT_REFUSED(ValueError, none.is_read_only());
  EXPECT_REFUSED(ValueError, none.requires_grad());
  EXPECT_REFUSED(ValueError, none.requires_grad_());
  EXPECT_REFUSED(ValueError, none.grad());
  EXPECT_REFUSED(ValueError, none.set_grad(x));
  EXPECT_REFUSED(ValueError, none.zero_grad());
  EXPECT_REFUSED(ValueError, none.retain_grad());
  EXPECT_REFUSED(ValueError, none.register_hook([](const Tensor&) {}));
  EXPECT_REFUSED(ValueError, none.backward());
  EXPECT_REFUSED(ValueError, none.at(0) += 1);
  EXPECT_REFUSED(ValueError, tg::zeros_like(none));
  EXPECT_REFUSED(ValueError, tg::grad(none, x));
  EXPECT_REFUSED(ValueError, tg::grad(x, none));
  EXPECT_REFUSED(ValueError, tg::declare_write(none));
  EXPECT_REFUSED(ValueError, tg::to_graphviz(none));
  EXPECT_REFUSED(ValueError, tg::index_select_grad(x, tg::tensor({0}), none));
}

TEST_F(BadInput, TheExtremeIntegersAsIndices) {
  const Tensor x = tg::arange(3);
  for (const int64_t extreme : {INT64_MIN, INT64_MAX}) {
    const Tensor index = tg::tensor({extreme});
    EXPECT_REFUSED(IndexError, x[extreme]);
    EXPECT_REFUSED(IndexError, x[index]);
    EXPECT_REFUSED(IndexError, tg::index_select(x, index));
    EXPECT_REFUSED(IndexError, tg::gather_nd(x, index));
    EXPECT_REFUSED(IndexError, tg::take(x, index));
    EXPECT_REFUSED(IndexError, tg::put_along_axis_(x, index, 1, 0));
    EXPECT_REFUSED(IndexError, tg::embedding(index, tg::ones({2, 2})));
    EXPECT_REFUSED(IndexError, tg::cross_entropy(tg::ones({1, 2}), index));
    EXPECT_REFUSED(tg::Error, tg::embedding(x, tg::ones({3, 2}), {.padding_idx = extreme}));
    EXPECT_TRUE(has_values(tg::take(x, index, {tg::TakeMode::Wrap}), {1}));
    EXPECT_TRUE(has_values(tg::take(x, index, {tg::TakeMode::Clip}), {extreme < 0 ? 0.0 : 2.0}));
  }
  EXPECT_REFUSED(IndexError, x[UINT64_MAX]);
}

TEST_F(BadInput, TheExtremeIntegersAsAxesAndBounds) {
  const Tensor x = tg::reshape(tg::arange(6), {3, 2});
  for (const int64_t extreme : {INT64_MIN, INT64_MAX}) {
    EXPECT_REFUSED(ShapeError, x.size(extreme));
    EXPECT_REFUSED(ShapeError, tg::sum(x, extreme));
    EXPECT_REFUSED(ShapeError, tg::unsqueeze(x, extreme));
    EXPECT_REFUSED(ShapeError, tg::swapaxes(x, 0, extreme));
    EXPECT_REFUSED(ShapeError, tg::index_select(x, tg::tensor({0}), extreme));
    EXPECT_EQ(tg::diagonal(x, extreme).numel(), 0);
    EXPECT_EQ(tg::split(x, {extreme})[0].size(0), extreme < 0 ? 0 : 3);
    EXPECT_TRUE(has_values(tg::sum(tg::tril(x, extreme)), {extreme < 0 ? 0.0 : 15.0}));
    EXPECT_TRUE(has_values(tg::roll(x, extreme, 0)[0], {4, 5}));
  }
  EXPECT_TRUE(is_identical(x[Slice(INT64_MIN, INT64_MAX)], x));
  EXPECT_TRUE(has_values(x[Slice(INT64_MAX, INT64_MIN, INT64_MIN)], {4, 5}));
  EXPECT_TRUE(has_values(x[Slice({}, {}, INT64_MAX)], {0, 1}));
}

TEST_F(BadInput, IntegerDivision) {
  const Tensor x = tg::tensor({INT64_MIN, int64_t{7}});
  EXPECT_REFUSED(ValueError, tg::floor_divide(x, 0));
  EXPECT_REFUSED(ValueError, x % tg::tensor({1, 0}));
  EXPECT_TRUE(has_values(tg::isinf(x / 0), {1, 1}));
  EXPECT_TRUE(has_values(tg::floor_divide(x, -1), {-0x1p63, -7}));
  EXPECT_TRUE(has_values(x % -1, {0, 0}));
}

TEST_F(BadInput, AValueOutsideItsEnum) {
  const Tensor x = tg::ones({1});
  const Tensor index = tg::tensor({0});
  EXPECT_REFUSED(tg::Error, tg::zeros({1}, static_cast<DType>(99)));
  EXPECT_REFUSED(tg::Error, x.to(static_cast<DType>(99)));
  EXPECT_REFUSED(ValueError, tg::take(x, index, {static_cast<tg::TakeMode>(99)}));
  EXPECT_REFUSED(ValueError, tg::put_along_axis(x, index, x, 0, {static_cast<tg::Reduce>(99)}));
}

TEST_F(BadInput, AnOutGradThatDoesNotFit) {
  const Tensor x = tg::ones({3, 2});
  const Tensor index = tg::tensor({0, 1});
  EXPECT_REFUSED(ShapeError, tg::index_select_grad(x, index, x));
  EXPECT_REFUSED(ShapeError, tg::gather_nd_grad(x, index, x));
  EXPECT_REFUSED(ShapeError, tg::scatter_grad(x, index, x[Slice(0, 2)], x[0]));
  EXPECT_REFUSED(tg::DTypeError, tg::gather_grad(x, index, tg::ones({2, 2}, DType::Float64)));
  EXPECT_REFUSED(IndexError, tg::index_select_grad(x, index + 2, tg::ones({2, 2})));
}

}  // namespace
}  // namespace test
