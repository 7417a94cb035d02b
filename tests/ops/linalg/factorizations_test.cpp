// The rows of the op table have small matrices. These cross the edges of panels, leaves and bands.
#include <gtest/gtest.h>
#include <tapegrad/arrays.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/errors.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

Tensor adjoint_of(const Tensor& a) { return tg::swapaxes(tg::conj(a), -1, -2); }

/// Its LU needs row swaps, but it is well conditioned.
Tensor shuffled_matrix(int64_t n, DType dtype) {
  const Tensor noise = tg::randn({n, n}, dtype) / std::sqrt(16.0 * static_cast<double>(n));
  return (tg::eye(n, dtype) + noise)[tg::randperm(n)];
}

Tensor positive_matrix(int64_t n, DType dtype) {
  const Tensor root = shuffled_matrix(n, dtype);
  return tg::matmul(root, adjoint_of(root));
}

/// Calls `check(n, dtype, tolerance)`.
template <class Check>
void for_sizes_and_precisions(const Check& check) {
  tg::manual_seed(1);
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Complex64, DType::Complex128}) {
    const bool is_single = dtype == DType::Float32 || dtype == DType::Complex64;
    for (const int64_t n : {5, 9, 17, 33, 70, 131}) {
      SCOPED_TRACE(testing::Message() << dtype << ", " << n << " rows");
      check(n, dtype, is_single ? 2e-5 : 1e-13);
    }
  }
}

TEST(Factorizations, SolveAndInvUndoAProduct) {
  for_sizes_and_precisions([](int64_t n, DType dtype, double tolerance) {
    const Tensor a = shuffled_matrix(n, dtype);
    for (const int64_t columns : {1, 19, 75}) {
      const Tensor x = tg::randn({n, columns}, dtype);
      EXPECT_TRUE(is_close(tg::solve(a, tg::matmul(a, x)), x, tolerance)) << columns;
    }
    EXPECT_TRUE(is_close(tg::matmul(a, tg::inv(a)), tg::eye(n, dtype), tolerance));
  });
}

TEST(Factorizations, TriangularSolvesReadOnlyTheirTriangle) {
  for_sizes_and_precisions([](int64_t n, DType dtype, double tolerance) {
    const Tensor noise = tg::randn({n, n}, dtype) / n;
    const Tensor below = tg::tril(tg::ones({n, n}, DType::Bool), -1);
    for (int bits = 0; bits < 8; ++bits) {
      const tg::SolveTriangularOptions options{(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0};
      Tensor is_read = options.unit_diagonal ? below : below | tg::eye(n, DType::Bool);
      if (!options.lower) is_read = tg::transpose(is_read);
      const Tensor whole = tg::where(is_read, noise, 0) + tg::eye(n, dtype);
      const Tensor a = laid_out(tg::where(is_read, whole, NAN), kLayouts[bits % 3]);
      for (const int64_t columns : {1, 35}) {
        const Tensor x = tg::randn({n, columns}, dtype);
        const Tensor b = tg::matmul(options.adjoint ? adjoint_of(whole) : whole, x);
        EXPECT_TRUE(is_close(tg::solve_triangular(a, b, options), x, tolerance)) << bits;
      }
    }
    const Tensor a = positive_matrix(n, dtype);
    EXPECT_TRUE(is_close(tg::cholesky_solve(tg::cholesky(a), a), tg::eye(n, dtype), tolerance));
  });
}

TEST(Factorizations, TriangularSolvesWidenWhereTheyMust) {
  for (const auto& [dtype, tiny] :
       {std::pair{DType::Float32, 0x1p-140}, {DType::Float64, 0x1p-1060}}) {
    // The reciprocals of this diagonal overflow.
    const Tensor a =
        tg::tril(tg::full({40, 40}, tiny, dtype)) + tg::triu(tg::full({40, 40}, NAN, dtype), 1);
    const Tensor b = tg::cumsum(tg::full({40, 3}, tiny, dtype), 0);
    EXPECT_TRUE(is_identical(tg::solve_triangular(a, b, {.lower = true}), tg::ones_like(b)));
  }
}

TEST(Factorizations, CholeskyKeepsElementsThatDieAway) {
  for (const auto& [dtype, rate, least] :
       {std::tuple{DType::Float32, 3, 0x1p-149}, {DType::Float64, 20, 0x1p-1074}}) {
    // The factor of r^|i - j| is r^(i - j), times sqrt(1 - r²) after the first column.
    const Tensor places = tg::arange(70).to(DType::Float64);
    const Tensor a = tg::pow(2, -rate * tg::abs(places - tg::unsqueeze(places, 1)));
    const double root = std::sqrt(1 - std::pow(4, -rate));
    const Tensor expected = tg::tril(a) * tg::where(places == 0, 1, tg::full_like(places, root));
    const Tensor leaf = a.to(dtype).clone().requires_grad_();
    const Tensor factor = tg::cholesky(leaf);
    const auto is_near = [least = least](const Tensor& x, const Tensor& y) {
      return tg::all(tg::abs(x.detach() - y) <= 1e-5 * tg::abs(y) + 2 * least).item<bool>();
    };
    EXPECT_TRUE(is_near(factor, expected)) << dtype;
    // The first column is `a[i][0] / sqrt(a[0][0])`, which gives a subnormal gradient.
    const int64_t row = dtype == DType::Float32 ? 45 : 53;
    const Tensor gradient = tg::grad({factor[{row, 0}]}, {leaf})[0];
    EXPECT_TRUE(is_near(gradient[{0, 0}], -a[{row, 0}] / 2)) << dtype;
    EXPECT_TRUE(is_near(gradient[{0, row}], tg::full({}, 0.5, dtype))) << dtype;
    EXPECT_GT((tg::full({}, least, dtype) * 3).item<double>(), 0) << "flushing was left on";
  }
}

TEST(Factorizations, MatrixPowerTakesAnyExponent) {
  const Tensor turn = tg::tensor({{0, -1}, {1, 0}});
  EXPECT_TRUE(has_values(tg::matrix_power(turn, INT64_MAX), {0, 1, -1, 0}));
  EXPECT_TRUE(has_values(tg::matrix_power(turn, INT64_MIN), {1, 0, 0, 1}));
  EXPECT_TRUE(has_values(tg::matrix_power(tg::tensor({{1, 1}, {1, 0}}), 10), {89, 55, 55, 34}));
}

TEST(Factorizations, CholeskyAndSlogdetFindWhatAMatrixWasMadeOf) {
  const auto check = [](int64_t n, DType dtype, double tolerance) {
    const Tensor lower = 1.5 * tg::eye(n, dtype) + tg::tril(shuffled_matrix(n, dtype), -1) / 2;
    const Tensor a = tg::matmul(lower, adjoint_of(lower));
    const Tensor noise = tg::randn({n, n}, dtype) / 8;
    EXPECT_TRUE(is_close(tg::cholesky(a + (noise - adjoint_of(noise))), lower, tolerance));
    // Each of the n - 1 swaps that bring the last row to the top changes the sign.
    const auto [sign, logabsdet] = tg::slogdet(a[tg::arange(-1, n - 1)]);
    EXPECT_TRUE(is_close(sign, tg::full({}, n % 2 == 0 ? -1 : 1, dtype), tolerance));
    EXPECT_NEAR(logabsdet.item<double>() / static_cast<double>(n), 2 * std::log(1.5), tolerance);
  };
  for_sizes_and_precisions(check);
  for (const int64_t n : {330, 1030}) check(n, DType::Float32, 2e-5);
}

TEST(Factorizations, GradientsMatchDifferences) {
  for_sizes_and_precisions([](int64_t n, DType dtype, double tolerance) {
    const DType wide = tg::promote_types(dtype, DType::Float64);
    const Tensor weights = tg::randn({n, n}, wide) / n;
    const Tensor direction = tg::randn({n, n}, wide) / std::sqrt(n);
    const auto check = [&](const Tensor& a, Tensor (*function)(const Tensor&)) {
      const auto loss = [&](const Tensor& x) { return tg::sum(tg::real(function(x) * weights)); };
      const Tensor leaf = a.clone().requires_grad_();
      const Tensor slope =
          tg::sum(tg::real(tg::conj(tg::grad({loss(leaf)}, {leaf})[0]) * direction));
      const Tensor rise = loss(a.to(wide) + 1e-5 * direction) - loss(a.to(wide) - 1e-5 * direction);
      EXPECT_TRUE(is_close(slope, rise / 2e-5, tolerance + 1e-8));
    };
    const Tensor a = shuffled_matrix(n, dtype);
    check(a, [](const Tensor& x) { return tg::solve(x, x * x); });
    check(a, tg::inv);
    check(a, [](const Tensor& x) {
      const tg::SignAndLogDet found = tg::slogdet(x);
      return found.sign * found.logabsdet;
    });
    check(positive_matrix(n, dtype), tg::cholesky);
  });
}

TEST(Factorizations, GiveABatchOfSmallMatricesWhatEachGetsAlone) {
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    for (const int64_t n : {1, 2, 3, 7, 12, 32}) {
      const auto results = [n = n](const Tensor& given) {
        const Tensor a = given.clone().requires_grad_();
        const Tensor b = a[{tg::Ellipsis, tg::Slice(0, std::min<int64_t>(n, 3))}];
        const auto [sign, logabsdet] = tg::slogdet(a);
        const Tensor all =
            tg::concat({tg::solve(a, b * b), tg::cholesky(tg::matmul(a, adjoint_of(a))),
                        tg::inv(a) * tg::unsqueeze(sign * logabsdet, {-2, -1})},
                       -1);
        return tg::concat({all, tg::grad({tg::sum(tg::real(all * all))}, {a})[0]}, -1).detach();
      };
      std::vector<Tensor> each(11);
      for (Tensor& a : each) a = shuffled_matrix(n, dtype);
      const Tensor together = results(tg::stack(each));
      for (int64_t i = 0; i < 11; ++i) {
        EXPECT_TRUE(is_close(together[i], results(each[i]), 1e-12)) << dtype << ", " << n;
      }
    }
    const Tensor a = tg::eye(2, dtype) * tg::ones({11, 1, 1});
    a.at(9) = tg::tensor({{3, 6}, {1, 2}}, dtype);
    EXPECT_TRUE(throws<tg::ValueError>([&] { tg::inv(a); }, {"[9]", "singular"}));
    EXPECT_TRUE(throws<tg::ValueError>([&] { tg::cholesky(a); }, {"[9]", "positive definite"}));
    a.at(10) = 0;
    EXPECT_TRUE(has_values(tg::slogdet(a).logabsdet[tg::Slice(8, 11)], {0, -HUGE_VAL, -HUGE_VAL}));
  }
}

TEST(Factorizations, HaveTheSameBitsAtAnyThreadCount) {
  const Tensor a = tg::stack({positive_matrix(200, DType::Float32)}).requires_grad_();
  const auto all = [&](int threads) {
    const ThreadCount count(threads);
    const Tensor sum =
        tg::inv(a) + tg::cholesky(a) + tg::solve(a, a * a) + tg::slogdet(a).logabsdet;
    return tg::concat({sum, tg::grad({tg::sum(sum * sum)}, {a})[0]}).detach();
  };
  EXPECT_TRUE(is_identical(all(3), all(1)));
}

TEST(Factorizations, LeaveSinglePrecisionWhereItWouldFail) {
  constexpr int64_t kRows = 40;
  const auto expect_as_in_double = [](const Tensor& a, const Tensor& b) {
    EXPECT_TRUE(is_identical(tg::solve(a, b), tg::solve(a.to(DType::Float64), b).to(a.dtype())));
  };
  const Tensor a = shuffled_matrix(kRows, DType::Float32);
  const Tensor b = tg::randn({kRows});
  const Tensor nearly_singular = tg::ones({kRows, kRows}) + 1e-6 * tg::eye(kRows);
  expect_as_in_double(nearly_singular, b);
  expect_as_in_double(a * 1e-40, b * 1e-10);
  expect_as_in_double(a * 1e-9, b * 1e-42);
  // Its pivots are equal, but its inverse grows tenfold with each row.
  expect_as_in_double(tg::eye(kRows) - 9 * tg::triu(tg::ones({kRows, kRows}), 1), 100 * b);
  EXPECT_TRUE(is_identical(tg::cholesky(nearly_singular),
                           tg::cholesky(nearly_singular.to(DType::Float64)).to(DType::Float32)));

  // The factors were fine for the result, but are not for this gradient.
  const auto gradient = [&](DType dtype) {
    const Tensor leaf = b.to(dtype).clone().requires_grad_();
    const Tensor x = tg::solve((a * 1e-9).to(dtype), leaf);
    return tg::grad({x}, {leaf}, {.grad_outputs = {(b * 1e-42).to(dtype)}})[0].to(DType::Float32);
  };
  EXPECT_TRUE(is_identical(gradient(DType::Float32), gradient(DType::Float64)));
}

TEST(Factorizations, TakeLargeMatricesOfExtremeSize) {
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    const Tensor a = positive_matrix(70, dtype);
    EXPECT_TRUE(is_close(tg::inv(a * 0x1p1000) * 0x1p1000, tg::inv(a), 1e-13));
    EXPECT_TRUE(is_close(tg::cholesky(a * 0x1p-900) * 0x1p450, tg::cholesky(a), 1e-13));
    // Every row is ordinary, but one pivot is not.
    const Tensor scales = tg::ones({70}, dtype);
    scales.at(3) = 0x1p-900;
    EXPECT_TRUE(is_close(tg::inv(a * scales) * tg::unsqueeze(scales, 1), tg::inv(a), 1e-13));
  }
}

TEST(Factorizations, RefuseLargeSingularMatricesAndPassOnNaN) {
  for (const DType dtype : {DType::Float32, DType::Complex128}) {
    const Tensor a = tg::stack({positive_matrix(50, dtype), positive_matrix(50, dtype)});
    a.at({1, 37}) = 0;
    EXPECT_TRUE(throws<tg::ValueError>([&] { tg::inv(a); }, {"[1]", "singular"}));
    EXPECT_TRUE(throws<tg::ValueError>([&] { tg::cholesky(a); }, {"[1]", "positive definite"}));
    const auto [sign, logabsdet] = tg::slogdet(a[1].clone().requires_grad_());
    EXPECT_TRUE(has_values(tg::stack({tg::abs(sign), logabsdet}).detach(), {0, -HUGE_VAL}));
    EXPECT_TRUE(throws<tg::ValueError>([x = logabsdet] { x.backward(); }, {"singular"}));
    a.at({0, 20, 4}) = NAN;
    EXPECT_TRUE(has_values(tg::slogdet(a[0]).logabsdet, {NAN}));
    EXPECT_TRUE(throws<tg::ValueError>([&] { tg::cholesky(a[0]); }));
  }
}

TEST(Factorizations, NoticeAWriteToTheMatrixThatTheySaved) {
  const Tensor a = tg::eye(3);
  const Tensor loss = tg::sum(tg::solve(a, tg::ones({3}).requires_grad_()));
  a.at({0, 0}) = 2;
  EXPECT_TRUE(throws<tg::AutogradError>([&] { loss.backward(); }, {"solve saved"}));
}

}  // namespace
}  // namespace test
