#include <gtest/gtest.h>
#include <tapegrad/arrays.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/derivatives.h>
#include <tapegrad/errors.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>

#include <cmath>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

/// Laplace's expansion, a polynomial whose derivatives are right everywhere.
Tensor expanded_det(const Tensor& a) {
  const int64_t n = a.size(-1);
  Tensor total = tg::full({}, n == 0 ? 1 : 0, a.dtype());
  for (int64_t j = 0; j < n; ++j) {
    const Tensor rest = a[{tg::Ellipsis, tg::Slice(1, n), tg::arange(n)[tg::arange(n) != j]}];
    total = total + (j % 2 == 0 ? 1 : -1) * a[{tg::Ellipsis, 0, j}] * expanded_det(rest);
  }
  return total;
}

/// The gradient of the slope along each of `directions` in turn.
Tensor repeated_gradient(Tensor (*function)(const Tensor&), const Tensor& at,
                         const std::vector<Tensor>& directions) {
  const Tensor a = at.clone().requires_grad_();
  Tensor found = function(a);
  for (const Tensor& direction : directions) {
    found = tg::grad({tg::sum(tg::real(found * direction))}, {a}, {.create_graph = true})[0];
  }
  return found.detach();
}

Tensor det_gradient(const Tensor& a) {
  const Tensor leaf = a.clone().requires_grad_();
  return tg::grad({tg::det(leaf)}, {leaf})[0];
}

TEST(Det, HasTwoDerivativesAtAnyRank) {
  tg::manual_seed(2);
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    for (const int64_t rank : {0, 1, 2, 3, 4}) {
      // Rounding leaves the first only nearly singular. The second is exactly so.
      const Tensor a = tg::stack(
          {tg::matmul(tg::randn({4, rank}, dtype), tg::randn({rank, 4}, dtype)),
           tg::randn({4, 4}, dtype) * (tg::arange(3, -1, -1) < rank), tg::randn({4, 4}, dtype)});
      for (const Tensor& at : {a, a[0], a[1]}) {
        std::vector<Tensor> directions{tg::randn({}, dtype)};
        for (const int order : {1, 2}) {
          EXPECT_TRUE(is_close(repeated_gradient(tg::det, at, directions),
                               repeated_gradient(expanded_det, at, directions), 1e-12))
              << dtype << ", rank " << rank << ", order " << order;
          directions.push_back(tg::randn_like(at));
        }
      }
    }
  }
  const Tensor a = tg::tensor({{1, 2, 3}, {2, 4, 6}, {3, 6, 9}}, DType::Float64);
  EXPECT_TRUE(is_close(tg::hessian(tg::det, a), tg::hessian(expanded_det, a), 1e-14));
}

TEST(Det, HasAGradientAtALargeSingularMatrix) {
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    const Tensor a = (tg::eye(40, dtype) + tg::randn({40, 40}, dtype) / 40)[tg::randperm(40)];
    // The slopes along a row do not depend on that row.
    const Tensor expected = tg::zeros_like(a);
    expected.at(7) = tg::conj(tg::det(a) * tg::inv(a)[{tg::Slice(), 7}]);
    a.at(7) = 0;
    EXPECT_TRUE(is_close(repeated_gradient(tg::det, a, {tg::ones({})}), expected, 1e-13));
  }
}

TEST(Det, HasAThirdDerivativeOrSaysSo) {
  const Tensor a = 3 * tg::eye(4, DType::Float64) + tg::rand({4, 4});
  const std::vector<Tensor> directions{a[0][0], tg::randn_like(a), tg::randn_like(a)};
  EXPECT_TRUE(is_close(repeated_gradient(tg::det, a, directions),
                       repeated_gradient(expanded_det, a, directions), 1e-11));
  a.at(3) = a[2] + 1e-12 * a[3];
  EXPECT_TRUE(throws<tg::AutogradError>([&] { repeated_gradient(tg::det, a, directions); },
                                        {"det", "third derivative"}));
}

TEST(Det, LeavesTheRangeOnlyIfItsValueDoes) {
  for (const auto& [dtype, scale] :
       {std::pair{DType::Float32, 0x1p5}, {DType::Float64, 0x1p100}, {DType::Float64, 0x1p900}}) {
    const Tensor one = tg::ones({50}, dtype);
    const Tensor a = tg::eye(100, dtype) * tg::concat({one * scale, one / scale});
    EXPECT_TRUE(has_values(tg::det(a), {1}));
    EXPECT_TRUE(is_close(det_gradient(a) * a, tg::eye(100, dtype), 0));
  }
  for (const double size : {0x1p-400, 0x1p400}) {
    const Tensor a = size * tg::eye(3, DType::Float64);
    EXPECT_TRUE(has_values(tg::det(a), {size < 1 ? 0 : HUGE_VAL}));
    EXPECT_TRUE(is_close(det_gradient(a) / size / size, a / size, 0));
  }
}

TEST(Det, IsExactWhereEliminationIs) {
  EXPECT_TRUE(has_values(
      tg::det(tg::tensor({{{1, 3}, {2, 1}}, {{3, 0}, {0, 7}}, {{1, 2}, {2, 4}}}, DType::Float64)),
      {-5, 21, 0}));
  EXPECT_TRUE(has_values(det_gradient(tg::tensor({{1.0, 2.0}, {2.0, 4.0}})), {4, -2, -2, 1}));
  EXPECT_TRUE(has_values(det_gradient(tg::zeros({1, 1})), {1}));
  EXPECT_TRUE(has_values(det_gradient(tg::full({2, 2}, NAN)), {NAN, NAN, NAN, NAN}));
}

}  // namespace
}  // namespace test
