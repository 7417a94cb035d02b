// What the op table's samples keep away from: limits, ties, zeros, infinities and mixed dtypes.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

using tg::tensor;
using Integers = std::vector<int64_t>;
using enum tg::DType;

constexpr double kInf = HUGE_VAL;
constexpr double kNan = NAN;

Integers integers(const Tensor& x) { return x.to_vector<int64_t>(); }

/// The gradient of the sum of `op(x)`, which must not depend on whether backward is recorded.
Tensor slope(const std::function<Tensor(const Tensor&)>& op, const Tensor& x) {
  x.requires_grad_();
  Tensor fused = tg::grad(tg::sum(op(x)), x)[0];
  EXPECT_TRUE(is_close(tg::grad(tg::sum(op(x)), x, {.create_graph = true})[0], fused, 1e-6));
  return fused;
}

TEST(Integers, RefuseADivisorOfZero) {
  for (const DType dtype : {UInt8, Int8, Int16, Int32, Int64}) {
    const Tensor x = tensor({4, 0}, dtype);
    EXPECT_TRUE(throws<tg::ValueError>([&] { tg::floor_divide(x, x); }, {"floor_divide", "zero"}));
    EXPECT_TRUE(throws<tg::ValueError>([&] { x % 0; }, {"remainder", "zero"}));
    EXPECT_TRUE(throws<tg::ValueError>([&] { 7 % x; }));
    EXPECT_TRUE(throws<tg::ValueError>([&] { x % tensor({true, false}); }));
    EXPECT_TRUE(has_values(x / 0, {kInf, kNan}));
  }
  // These would wrap to zero.
  EXPECT_TRUE(throws<tg::DTypeError>([] { tensor({4}, Int8) % 256; }, {"256"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tensor({4}, Int8) % tensor(256); }, {"256"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tensor({true}) % tensor({false}); }));
}

TEST(Integers, WrapAtTheirLimits) {
  const std::pair<DType, int64_t> limits[] = {
      {Int8, INT8_MIN}, {Int16, INT16_MIN}, {Int32, INT32_MIN}, {Int64, INT64_MIN}};
  for (const auto& [dtype, lowest] : limits) {
    const Tensor x = tensor({lowest}, dtype);
    for (const Tensor& same : {-x, tg::abs(x), x * -1, tg::floor_divide(x, -1), (x - 1) + 1}) {
      EXPECT_EQ(integers(same), Integers{lowest}) << dtype;
    }
    for (const Tensor& zero : {x % -1, x + x, tg::square(x), tg::pow(x, 3)}) {
      EXPECT_EQ(integers(zero), Integers{0}) << dtype;
    }
    EXPECT_EQ(integers(x - 1), Integers{~lowest});
    EXPECT_EQ(integers(tg::sign(x)), Integers{-1});
    EXPECT_EQ(integers(tg::floor_divide(x - 1, x)), Integers{-1});
    EXPECT_EQ(integers((x - 1) % x), Integers{-1});
  }
  const Tensor large = tensor({INT64_MAX, 2});
  EXPECT_EQ(integers(tg::sum(large)), Integers{INT64_MIN + 1});
  EXPECT_EQ(integers(tg::prod(large)), Integers{-2});
  EXPECT_EQ(integers(tg::matmul(large, large)), Integers{5});
}

TEST(Integers, StayExactBeyondWhatADoubleHolds) {
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
  const Tensor x = tensor({kOdd - 1, kOdd});
  EXPECT_TRUE(has_values(x == kOdd, {0, 1}));
  EXPECT_TRUE(has_values(x > 0x1p60, {0, 1}));
  EXPECT_EQ(integers(tg::max(x)), Integers{kOdd});
  EXPECT_EQ(integers(tg::argmax(x)), Integers{1});
  EXPECT_EQ(integers(tg::pow(tensor({3}), 39)), Integers{4'052'555'153'018'976'267});
  EXPECT_TRUE(has_values(tensor({0, 255}, UInt8) > -1, {1, 1}));
  EXPECT_TRUE(has_values(tensor({44}, Int8) == 300, {0}));
}

TEST(Integers, DivideTowardsMinusInfinityLikeFloats) {
  for (const DType dtype : {Int32, Float32}) {
    const Tensor a = tensor({7, -7, 7, -7}, dtype);
    const Tensor b = tensor({2, 2, -2, -2}, dtype);
    EXPECT_TRUE(has_values(tg::floor_divide(a, b), {3, -4, -4, 3}));
    EXPECT_TRUE(has_values(a % b, {1, 1, -1, -1}));
  }
  EXPECT_TRUE(has_values(tg::floor_divide(tensor({1.0}, Float64), 0.1), {9}));
  EXPECT_TRUE(has_values(tg::pow(tensor({2, 1, -1}), tensor({-3})), {0, 1, -1}));
  EXPECT_TRUE(throws<tg::ValueError>([] { tg::pow(tensor({2}), -1); }, {"pow", "-1"}));
}

TEST(Integers, DivideExactlyAtAnySize) {
  for (const auto& [dtype, bits] : {std::pair{Int32, 31}, {Int64, 30}, {Int64, 31}, {Int64, 61}}) {
    const int64_t top = (int64_t{1} << bits) - 1;
    Integers a, b;
    const Integers sizes = {1, 2, 3, 7, 46'341, top / 3, top / 2, top / 2 + 1, top - 1, top};
    for (const int64_t x : sizes) {
      for (const int64_t y : sizes) {
        a.insert(a.end(), {x, x, -x, -x, 0});
        b.insert(b.end(), {y, -y, y, -y, -y});
      }
    }
    const Tensor x = tg::from_vector(a).to(dtype);
    const Tensor y = tg::from_vector(b).to(dtype);
    const Integers quotients = integers(tg::floor_divide(x, y));
    const Integers rests = integers(x % y);
    for (size_t i = 0; i < a.size(); ++i) {
      EXPECT_EQ(rests[i], (a[i] % b[i] + b[i]) % b[i]) << a[i] << " % " << b[i];
      EXPECT_EQ(quotients[i] * b[i] + rests[i], a[i]) << a[i] << " // " << b[i];
    }
  }
}

TEST(Integers, OfOneByteAreTrueUnlessZero) {
  const Tensor a = tensor({2, -128, 0, 1}, Int8);
  const Tensor b = tensor({1, 254, 4, 0}, UInt8);
  EXPECT_TRUE(has_values(tg::logical_and(a, b), {1, 1, 0, 0}));
  EXPECT_TRUE(has_values(tg::logical_xor(a, b), {0, 0, 1, 1}));
  EXPECT_TRUE(has_values(tg::logical_not(b), {0, 0, 0, 1}));
  EXPECT_TRUE(has_values(tg::logical_or(a, b), {1, 1, 1, 1}));
}

TEST(Promotion, OfTwoTensorsFollowsPyTorch) {
  constexpr DType kCases[][3] = {{Bool, UInt8, UInt8},
                                 {UInt8, Int8, Int16},
                                 {UInt8, Int16, Int16},
                                 {Int32, Int64, Int64},
                                 {Int64, Float16, Float16},
                                 {Int64, BFloat16, BFloat16},
                                 {Float16, BFloat16, Float32},
                                 {BFloat16, Float32, Float32},
                                 {Float32, Float64, Float64},
                                 {Int64, Complex64, Complex64},
                                 {Float16, Complex64, Complex64},
                                 {Float64, Complex64, Complex128}};
  for (const auto& [first, second, promoted] : kCases) {
    const Tensor a = tg::ones({1}, first);
    const Tensor b = tg::full({1}, 2, second);
    EXPECT_TRUE(is_identical(a + b, tg::full({1}, 3, promoted)));
    EXPECT_TRUE(is_identical(b * a, tg::full({1}, 2, promoted)));
    EXPECT_TRUE(is_identical(tg::matmul(a, b), tg::full({}, 2, promoted)));
    EXPECT_TRUE(is_identical(tg::where(tensor({true}), a, b), tg::ones({1}, promoted)));
  }
}

TEST(Promotion, ByANumberOrA0dTensorChangesOnlyTheKind) {
  const auto of = [](DType dtype) { return tg::ones({2}, dtype); };
  EXPECT_EQ((of(Int8) + 1).dtype(), Int8);
  EXPECT_EQ((of(Int8) + tensor(1)).dtype(), Int8);
  EXPECT_EQ((of(Bool) + 1).dtype(), Int64);
  EXPECT_EQ((of(Int64) * 0.5).dtype(), Float32);
  EXPECT_EQ((of(Int64) * tensor(0.5, Float64)).dtype(), Float64);
  EXPECT_EQ((of(Float16) * tensor(0.5, Float64)).dtype(), Float16);
  EXPECT_EQ((of(Float32) * std::complex<double>(0, 1)).dtype(), Complex64);
  EXPECT_EQ((of(Float64) * std::complex<float>(0, 1)).dtype(), Complex128);
  EXPECT_TRUE(has_values(of(Float64) * 0.1, {0.1, 0.1}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::add_(of(Int32), 0.5); }, {"Int32"}));
}

TEST(Promotion, GivesEachOperandAGradientOfItsOwnDType) {
  const Tensor a = tensor({2}, Float16).requires_grad_();
  const Tensor b = tensor({3}, Float64).requires_grad_();
  tg::real(a * b * std::complex<double>(5, 7)).backward();
  EXPECT_TRUE(is_identical(a.grad(), tensor({15}, Float16)));
  EXPECT_TRUE(is_identical(b.grad(), tensor({10}, Float64)));
}

TEST(Comparisons, OfWholeTensors) {
  const Tensor x = tensor({1.0, kInf});
  EXPECT_TRUE(tg::allclose(x, x * 1.000001));
  EXPECT_FALSE(tg::allclose(x, x * 1.001));
  EXPECT_TRUE(tg::allclose(x, x * 1.001, {.rtol = 0.01}));
  EXPECT_FALSE(tg::allclose(x, tensor({1.0, -kInf})));
  EXPECT_FALSE(tg::allclose(x * kNan, kNan));
  EXPECT_TRUE(tg::allclose(x * kNan, kNan, {.equal_nan = true}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::allclose(x, x, {.atol = -1}); }, {"atol"}));
  EXPECT_TRUE(tg::array_equal(tensor({1, 2}), tensor({1.0, 2.0})));
  EXPECT_FALSE(tg::array_equal(tensor({1, 2}), tensor({1, 3})));
  EXPECT_FALSE(tg::array_equal(tensor({1, 1}), tensor({1})));
}

TEST(Extremes, ANanWinsWhereverItLies) {
  for (int64_t place = 0; place < 37; ++place) {
    const Tensor x = tg::arange(37, Float32);
    x.at(place) = kNan;
    const Tensor columns = tg::stack({x, x}, 1);
    const Tensor planes = tg::tile(x, {40, 1, 1});
    for (const Tensor& found :
         {tg::max(x), tg::min(x), tg::max(columns, 0)[1], tg::logsumexp(x), tg::softmax(x, 0)[5],
          tg::softmax(tg::tile(columns, {1, 10}), 0)[{5, 3}], tg::max_pool2d(planes, {1, 37})[1],
          tg::relu(x)[place], tg::maximum(1, x)[place], tg::clip(x, 0, 1)[place],
          tg::max_pool2d(tg::reshape(x, {1, 1, -1}), {1, 37})}) {
      EXPECT_TRUE(has_values(found, {kNan})) << place;
    }
    EXPECT_EQ(integers(tg::argmin(x)), Integers{place});
  }
}

TEST(Extremes, TiesAndZerosHaveTheirDocumentedGradients) {
  const auto at = [](const std::function<Tensor(const Tensor&)>& op) {
    return slope(op, tensor({0.0, 2.0, 2.0}));
  };
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::max(x); }), {0, 0.5, 0.5}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::maximum(x, 2); }), {0, 0.5, 0.5}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::clip(x, 0, 2); }), {1, 1, 1}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::prod(x); }), {4, 0, 0}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::pow(x, 0); }), {0, 0, 0}));
  EXPECT_TRUE(has_values(at(tg::relu), {0, 1, 1}));
  EXPECT_TRUE(has_values(at(tg::abs), {0, 1, 1}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::norm(x * 0); }), {0, 0, 0}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) { return tg::stddev(x * 0); }), {0, 0, 0}));
  EXPECT_TRUE(has_values(at([](const Tensor& x) {
                           return tg::max_pool2d(tg::reshape(x, {1, 1, 3}), {1, 3});
                         }),
                         {0, 1, 0}));
}

TEST(Extremes, ActivationsLevelOffWithoutNan) {
  const auto at = [](const std::function<Tensor(const Tensor&)>& op) {
    return slope(op, tensor({-kInf, -1e30, 1e30, kInf}));
  };
  for (const Tensor& found :
       {at(tg::silu), at(tg::softplus), at([](const Tensor& x) { return tg::elu(x); }),
        at([](const Tensor& x) { return tg::gelu(x); }),
        at([](const Tensor& x) { return tg::gelu(x, {true}); })}) {
    EXPECT_TRUE(has_values(found, {0, 0, 1, 1}));
  }
}

TEST(Extremes, SoftmaxTakesHugeAndMaskedScores) {
  const Tensor x = tensor({{1e30, -kInf, 1e30, -1e30}});
  EXPECT_TRUE(has_values(tg::softmax(x, 1), {0.5, 0, 0.5, 0}));
  EXPECT_NEAR(tg::cross_entropy(x, tensor({2})).item<double>(), std::log(2), 1e-7);
  EXPECT_TRUE(
      has_values(slope([](const Tensor& y) { return tg::cross_entropy(y, tensor({2})); }, x),
                 {0.5, 0, -0.5, 0}));
  EXPECT_TRUE(has_values(tg::logsumexp(tensor({{-kInf, -kInf}, {kInf, 0}}), 1), {-kInf, kInf}));
  const Tensor keys = tensor({{1e15}, {-1e15}});
  EXPECT_TRUE(
      has_values(tg::scaled_dot_product_attention(keys, keys, tensor({{3.0}, {4.0}})), {3, 4}));
}

TEST(BatchNorm, MovesTheRunningStatisticsOnlyInTraining) {
  const Tensor x = tensor({{1.0, 10.0}, {3.0, 20.0}}).requires_grad_();
  const Tensor running = tensor({{0.0, 1.0}, {4.0, 2.0}});
  const Tensor before = tg::batch_norm(x, running[0], running[1], {}, {}, {.eps = 0});
  EXPECT_TRUE(has_values(running, {0, 1, 4, 2}));
  tg::batch_norm(x, running[0], running[1], {}, {}, {.training = true, .momentum = 0.25});
  EXPECT_TRUE(has_values(running, {0.5, 4.5, 3.5, 14}));
  EXPECT_FALSE(running.requires_grad());
  // The earlier call keeps the statistics that it used.
  EXPECT_TRUE(has_values(tg::grad(tg::sum(before), x)[0][{0, 0}], {0.5}));
}

TEST(BatchNorm, ChangesNothingWhenItRefuses) {
  const Tensor x = tensor({{1.0, 10.0}, {3.0, 20.0}});
  const Tensor mean = tg::zeros({2});
  const auto train = [&](const Tensor& variance, double momentum = 0.1) {
    return [=] {
      tg::batch_norm(x, mean, variance, {}, {}, {.training = true, .momentum = momentum});
    };
  };
  EXPECT_TRUE(throws<tg::ValueError>(train({}), {"batch_norm", "running_var"}));
  EXPECT_TRUE(throws<tg::ValueError>(train(tg::ones({2}), 2), {"momentum is 2"}));
  EXPECT_TRUE(throws<tg::ValueError>(train(tg::broadcast_to(tg::ones({}), {2}))));
  EXPECT_TRUE(throws<tg::ShapeError>(train(tg::ones({3})), {"running_var", "[3]"}));
  EXPECT_TRUE(throws<tg::DTypeError>(train(tg::ones({2}, Int32)), {"Int32"}));
  EXPECT_TRUE(throws<tg::AutogradError>(train(tg::ones({2}).requires_grad_()), {"detach"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::batch_norm(x, {}, {}); }, {"running_mean"}));
  EXPECT_EQ(mean.version(), 0);
}

TEST(Slogdet, TakesSingularAndHugeMatrices) {
  const auto [sign, logabsdet] = tg::slogdet(tensor({{{1, 2}, {2, 4}}, {{0, 1e30}, {1e30, 0}}}));
  EXPECT_TRUE(has_values(sign, {0, -1}));
  EXPECT_TRUE(is_close(logabsdet, tensor({-kInf, 60 * std::log(10)}), 1e-6));
}

}  // namespace
}  // namespace test
