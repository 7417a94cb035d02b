#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>

#include "tests/support/expect.h"
#include "tests/support/leaks.h"

// What the rows' small matrices do not reach: the blocked kernels, and repeated values.
namespace test {
namespace {

using tg::DType;
using tg::Slice;
using tg::Tensor;

class Decompositions : public LeakChecked {
 protected:
  void SetUp() override {
    LeakChecked::SetUp();
    tg::manual_seed(3);
  }

  static Tensor random(const tg::Shape& shape, DType dtype = DType::Float64) {
    Tensor parts = tg::randn(shape, DType::Float64);
    if (!tg::is_complex(dtype)) return parts;
    return parts + tg::randn(shape, DType::Float64) * std::complex<double>(0, 1);
  }
  static Tensor adjoint(const Tensor& x) { return tg::transpose(tg::conj(x)); }
  static Tensor diagonal_of(const std::vector<double>& values) {
    return tg::eye(std::ssize(values), DType::Float64) * tg::from_vector(values);
  }
  /// Its values are equal only up to rounding.
  static Tensor turned(const Tensor& a) {
    const Tensor q = tg::qr(random(a.shape())).Q;
    return tg::matmul(tg::matmul(q, a), adjoint(q));
  }

  static void expect_orthonormal(const Tensor& x) {
    EXPECT_TRUE(is_close(tg::matmul(adjoint(x), x), tg::eye(x.size(1), x.dtype()), 1e-13));
  }

  static void expect_factors_multiply_back(const Tensor& a) {
    const int64_t k = std::min(a.size(0), a.size(1));
    const auto [q, r] = tg::qr(a, {.mode = tg::QrMode::Complete});
    expect_orthonormal(q);
    EXPECT_TRUE(is_close(tg::matmul(q, tg::triu(r)), a, 1e-12));
    const auto [u, s, vh] = tg::svd(a);
    expect_orthonormal(u);
    expect_orthonormal(vh);
    EXPECT_TRUE(is_close(tg::matmul(u[{Slice(), Slice(0, k)}] * s, vh[Slice(0, k)]), a, 1e-12));
    EXPECT_TRUE(is_identical(tg::flip(tg::sort(tg::abs(s))), tg::svdvals(a)));
    if (a.size(0) != a.size(1)) return;
    const auto [w, v] = tg::eigh(a + adjoint(a));
    expect_orthonormal(v);
    EXPECT_TRUE(is_close(tg::matmul(a + adjoint(a), v), v * w, 1e-12));
    const auto [values, vectors] = tg::eig(a);
    EXPECT_TRUE(is_close(tg::matmul(a, vectors), vectors * values, 1e-11));
    EXPECT_TRUE(is_close(tg::norm(vectors, 0), tg::ones({k}, DType::Float64), 1e-13));
  }

  static Tensor gradient(const tg::TensorFunction& f, const Tensor& at) {
    const Tensor x = at.detach().requires_grad_();
    return tg::grad(tg::sum(tg::real(f(x))), x)[0];
  }

  /// Backward, and in both modes of `jacobian`.
  static void expect_no_derivative(const tg::TensorFunction& f, const Tensor& at) {
    EXPECT_TRUE(tg::any(tg::isnan(gradient(f, at))).item<bool>()) << at;
    const auto real = [&](const Tensor& x) { return tg::real(f(x)); };
    for (const auto mode : {tg::JacobianMode::Forward, tg::JacobianMode::Reverse}) {
      EXPECT_TRUE(tg::any(tg::isnan(tg::jacobian(real, at, {.mode = mode}))).item<bool>()) << at;
    }
  }

  static void expect_derivative(const tg::TensorFunction& f, const Tensor& at) {
    const auto real = [&](const Tensor& x) { return tg::real(f(x)); };
    const auto report =
        tg::gradcheck([&](const auto& in) { return real(in[0]); }, {at.detach().requires_grad_()});
    EXPECT_TRUE(static_cast<bool>(report)) << report;
    const Tensor forward = tg::jacobian(real, at, {.mode = tg::JacobianMode::Forward});
    EXPECT_TRUE(tg::all(tg::isfinite(forward)).item<bool>());
    EXPECT_TRUE(
        is_close(forward, tg::jacobian(real, at, {.mode = tg::JacobianMode::Reverse}), 1e-10));
  }
};

TEST_F(Decompositions, MultiplyBackForEveryShape) {
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    for (const tg::Shape& shape : {tg::Shape{64, 64}, {70, 50}, {90, 27}, {26, 80}, {1, 30}}) {
      SCOPED_TRACE(testing::Message() << dtype << shape);
      expect_factors_multiply_back(random(shape, dtype));
    }
  }
}

TEST_F(Decompositions, MultiplyBackForRepeatedValuesAndDefectiveMatrices) {
  for (const int64_t n : {2, 5, 33}) {
    const Tensor ones = tg::ones({n, n}, DType::Float64), one = tg::eye(n, DType::Float64);
    const Tensor above = tg::triu(tg::tril(ones, 1), 1);
    const Tensor thirds = tg::floor_divide(tg::arange(n), 3);
    const Tensor blocks = (tg::unsqueeze(thirds, 1) == thirds) * tg::triu(ones, -1);
    for (const Tensor& a : {ones, 0 * ones, one, above, one + above, tg::roll(one, 1, 0), blocks,
                            turned(one * (thirds % 3)), above - tg::transpose(above)}) {
      SCOPED_TRACE(testing::Message() << a);
      expect_factors_multiply_back(a);
      expect_factors_multiply_back(a * std::complex<double>(0.6, 0.8));
    }
  }
}

TEST_F(Decompositions, ShareALargeMatrixAmongThreadsWithTheSameBits) {
  const Tensor a = random({130, 130});
  const auto all = [&](int threads) {
    const ThreadCount count(threads);
    return tg::concat(
        {tg::qr(a).Q, tg::svd(a).U, tg::eigh(a).eigenvectors, tg::eig(a).eigenvectors});
  };
  EXPECT_TRUE(is_identical(all(1), all(3)));
}

TEST_F(Decompositions, GiveAnEmptyMatrixWholeBases) {
  const Tensor a = tg::zeros({2, 3, 0}), identities = tg::tile(tg::eye(3), {2, 1, 1});
  EXPECT_TRUE(is_identical(tg::qr(a, {.mode = tg::QrMode::Complete}).Q, identities));
  EXPECT_TRUE(is_identical(tg::svd(tg::swapaxes(a, 1, 2)).Vh, identities));
}

TEST_F(Decompositions, BalanceABadlyScaledMatrix) {
  const Tensor scales = tg::from_vector<double>({1, 1e-40, 1e60});
  const Tensor a = turned(diagonal_of({1, 2, 3})) * scales / tg::unsqueeze(scales, 1);
  EXPECT_TRUE(is_close(tg::eigvals(a), tg::tensor({1, 2, 3}, DType::Complex128), 1e-13));
}

TEST_F(Decompositions, FindTheEigenvaluesOfAShuffledTriangleExactly) {
  const Tensor values = tg::linspace(0.1, 0.9, 50, DType::Float64), order = tg::randperm(50);
  const Tensor lower = tg::tril(tg::ones({50, 50}, DType::Float64), -1) + tg::diag(values);
  for (const Tensor& a : {lower, tg::index_select(lower[order], order, 1)}) {
    const auto [w, v] = tg::eig(a);
    EXPECT_TRUE(is_identical(w, values.to(DType::Complex128)));
    EXPECT_TRUE(is_close(tg::matmul(a, v), v * w, 1e-13));
  }
}

TEST_F(Decompositions, EighReadsOneTriangle) {
  const Tensor a = tg::tensor({{2.0, double{NAN}}, {1.0, 2.0}}, DType::Float32);
  EXPECT_TRUE(has_values(tg::eigvalsh(a), {1, 3}));
  EXPECT_TRUE(has_values(tg::eigvalsh(tg::transpose(a), {.upper = true}), {1, 3}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::eigh(a, {.upper = true}); }, {"eigh", "[0, 1]"}));
}

TEST_F(Decompositions, RepeatedValuesHaveAGradientButTheirVectorsHaveNone) {
  const auto first_column = [](const Tensor& x) { return x[{Slice(), 0}]; };
  const auto last_column = [](const Tensor& x) { return x[{Slice(), 2}]; };
  for (const Tensor& a : {diagonal_of({1, 1, 2}), turned(diagonal_of({1, 1, 2}))}) {
    expect_derivative([](const Tensor& x) { return tg::sum(tg::exp(tg::eigvalsh(x))); }, a);
    expect_derivative([](const Tensor& x) { return tg::sum(tg::exp(tg::eigvals(x))); }, a);
    expect_derivative([](const Tensor& x) { return tg::sum(tg::svd(x).S); }, a);
    expect_derivative([&](const Tensor& x) { return last_column(tg::eigh(x).eigenvectors); }, a);
    expect_derivative([&](const Tensor& x) { return last_column(tg::eig(x).eigenvectors); }, a);
    expect_derivative(
        [&](const Tensor& x) {
          const auto [u, s, vh] = tg::svd(x);
          return s[0] * (first_column(u) + vh[0]);
        },
        a);
    for (const Tensor& at : {a, a.to(DType::Float32)}) {
      expect_no_derivative([&](const Tensor& x) { return first_column(tg::eigh(x).eigenvectors); },
                           at);
      expect_no_derivative([&](const Tensor& x) { return first_column(tg::eig(x).eigenvectors); },
                           at);
      expect_no_derivative([&](const Tensor& x) { return last_column(tg::svd(x).U); }, at);
      expect_no_derivative([&](const Tensor& x) { return tg::svd(x).Vh[1]; }, at);
    }
  }
}

TEST_F(Decompositions, AFactorOfZeroDoesNotHideThatVectorsAreUsed) {
  const auto logarithm = [](const Tensor& x) {
    const auto [w, v] = tg::eigh(x);
    return tg::matmul(v * tg::log(w), adjoint(v));
  };
  const auto rebuilt = [](const Tensor& x) {
    const auto [u, s, vh] = tg::svd(x, {.full_matrices = false});
    return tg::matmul(u * s, vh);
  };
  const auto corner = [&](const Tensor& x) { return logarithm(x)[{1, 0}]; };
  expect_no_derivative(logarithm, diagonal_of({1, 1, 2}));
  expect_no_derivative(rebuilt, diagonal_of({2, 0, 0})[{Slice(), Slice(0, 2)}]);
  EXPECT_TRUE(tg::any(tg::isnan(gradient(corner, diagonal_of({1, 1})))).item<bool>());
  const auto off_diagonal = [&](const Tensor& x) { return tg::tril(logarithm(x), -1); };
  EXPECT_TRUE(tg::any(tg::isnan(gradient(off_diagonal, diagonal_of({1, 1, 2})))).item<bool>());
}

TEST_F(Decompositions, OneSingularMatrixDoesNotSpoilItsBatch) {
  const auto vectors = [](const Tensor& x) { return tg::eigh(x).eigenvectors; };
  const Tensor a = random({2, 2});
  const Tensor found = gradient(vectors, tg::stack({diagonal_of({1, 1}), a}));
  EXPECT_TRUE(tg::any(tg::isnan(found[0])).item<bool>());
  EXPECT_TRUE(is_close(found[1], gradient(vectors, a), 1e-13));

  const auto of_the_last = [](const Tensor& x) {
    const auto [u, s, vh] = tg::svd(x);
    return u[1] * s[1] + vh[1];
  };
  EXPECT_TRUE(has_values(gradient(of_the_last, tg::stack({0 * a, a}))[0], {0, 0, 0, 0}));
}

TEST_F(Decompositions, RefuseASecondDerivativeAtRepeatedValues) {
  const auto energy = [](const Tensor& x) { return tg::sum(tg::square(tg::eigvalsh(x) - 1)); };
  const auto nuclear = [](const Tensor& x) {
    return tg::matrix_norm(x, {.ord = tg::MatrixNorm::Nuclear});
  };
  const Tensor a = diagonal_of({1, 1});
  EXPECT_TRUE(throws<tg::AutogradError>([&] { tg::hessian(energy, a); }, {"eigvalsh", "repeated"}));
  EXPECT_TRUE(throws<tg::AutogradError>([&] { tg::hvp(nuclear, a, a); }, {"matrix_norm"}));
}

TEST_F(Decompositions, FurtherColumnsHaveNoDerivative) {
  const Tensor a = random({4, 2});
  const auto q = [](const Tensor& x) { return tg::qr(x, {.mode = tg::QrMode::Complete}).Q; };
  expect_no_derivative(q, a);
  expect_no_derivative([](const Tensor& x) { return tg::svd(x).U; }, a);
  expect_no_derivative([](const Tensor& x) { return tg::svd(x).Vh[3]; }, adjoint(a));
  expect_derivative([&](const Tensor& x) { return q(x)[{Slice(), Slice(0, 2)}]; }, a);
  expect_derivative([](const Tensor& x) { return tg::qr(x, {.mode = tg::QrMode::Complete}).R; }, a);
  expect_derivative([](const Tensor& x) { return tg::svd(x).Vh[1]; }, adjoint(a));
}

TEST_F(Decompositions, DependentColumnsSpoilOnlyWhatRestsOnThem) {
  const Tensor a = tg::matmul(random({4, 2}), random({2, 3}));
  expect_no_derivative([](const Tensor& x) { return tg::qr(x).Q; }, a);
  expect_no_derivative([](const Tensor& x) { return tg::qr(x).R; }, a);
  expect_no_derivative([](const Tensor& x) { return tg::svd(x, {.full_matrices = false}).U; }, a);
  expect_derivative([](const Tensor& x) { return tg::qr(x).Q[{Slice(), Slice(0, 2)}]; }, a);
  expect_derivative([](const Tensor& x) { return tg::qr(x).R[Slice(0, 2)]; }, a);
  expect_derivative([](const Tensor& x) { return tg::svd(x).Vh; }, a);
}

TEST_F(Decompositions, ASingularValueOfZeroHasSlopeZero) {
  EXPECT_TRUE(has_values(gradient(tg::svdvals, diagonal_of({-2, 0})), {-1, 0, 0, 0}));
}

TEST_F(Decompositions, ADefectiveMatrixHasNoDerivative) {
  const Tensor jordan = tg::tensor({{1, 1}, {0, 1}}, DType::Float64);
  for (const Tensor& a : {jordan, jordan - tg::eye(2), turned(jordan)}) {
    expect_no_derivative([](const Tensor& x) { return tg::eigvals(x); }, a);
  }
}

TEST_F(Decompositions, PinvHasEveryDerivativeAtRepeatedAndDroppedValues) {
  const auto pinv = [](const Tensor& x) { return tg::pinv(x, {.rtol = 0.4}); };
  const auto slopes = [&](const auto& in) {
    return tg::grad(tg::sum(tg::real(tg::square(pinv(in[0])))), in[0], {.create_graph = true})[0];
  };
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    for (const double dropped : {0.0, 0.5}) {
      const Tensor left = tg::qr(random({5, 4}, dtype)).Q, right = tg::qr(random({4, 4}, dtype)).Q;
      const Tensor a = tg::matmul(left * tg::from_vector<double>({2, 2, dropped, dropped}), right);
      if (dtype == DType::Float64) expect_derivative(pinv, a);
      const auto second = tg::gradcheck(slopes, {a.detach().requires_grad_()}, {.fast = true});
      EXPECT_TRUE(static_cast<bool>(second)) << second;
      const auto third = tg::gradgradcheck(slopes, {a.detach().requires_grad_()}, {.fast = true});
      EXPECT_TRUE(static_cast<bool>(third)) << third;
      const auto pushed = tg::gradcheck(
          [&](const auto& in) {
            return tg::jvp(slopes, {in[0]}, {a * a}, {.create_graph = true}).tangents;
          },
          {a.detach().requires_grad_()}, {.fast = true});
      EXPECT_TRUE(static_cast<bool>(pushed)) << pushed;
    }
  }
}

TEST_F(Decompositions, LstsqGivesTheShortestSolutionOfEachSystem) {
  const Tensor a = tg::tensor({{{1, 1}, {1, 1}, {0, 0}}, {{1, 0}, {0, 2}, {0, 0}}}, DType::Float64);
  const Tensor b = tg::tensor({1, 3, 5}, DType::Float64);
  const tg::LstsqResult found = tg::lstsq(a, b);
  EXPECT_TRUE(is_close(found.solution, tg::tensor({{1, 1}, {1, 1.5}}, DType::Float64), 1e-14));
  EXPECT_TRUE(has_values(found.rank, {1, 2}));
  EXPECT_EQ(found.residuals.shape(), tg::Shape{0});
  EXPECT_TRUE(has_values(tg::lstsq(a[Slice(1, 2)], b).residuals, {25}));
  expect_derivative([&](const Tensor& x) { return tg::lstsq(x, b, {.rcond = 1e-2}).solution; }, a);
}

TEST_F(Decompositions, LstsqLeavesASmallResidualWhenIllConditioned) {
  const Tensor points = tg::unsqueeze(tg::linspace(0, 1, 40, DType::Float64), 1);
  const Tensor a = tg::pow(points, tg::arange(15)).requires_grad_();
  EXPECT_LT(tg::lstsq(a, tg::sum(a, 1)).residuals.item<double>(), 1e-24);
}

TEST_F(Decompositions, LstsqKeepsTheColumnsOfAFloat32Fit) {
  const Tensor years = tg::arange(2000, 2020, 0.25, DType::Float32);
  const Tensor a = tg::stack({tg::ones_like(years), years}, 1);
  EXPECT_TRUE(has_values(tg::lstsq(a, 3 * (years - 2000) + 1).solution, {-5999, 3}));
}

TEST_F(Decompositions, EachMatrixMayHaveItsOwnCutoff) {
  const Tensor a = tg::tile(diagonal_of({4, 2, 1}), {3, 1, 1});
  const tg::RankOptions each{.rtol = tg::tensor({0.1, 0.3, 0.5})};
  EXPECT_TRUE(has_values(tg::matrix_rank(a, each), {3, 2, 1}));
  EXPECT_TRUE(has_values(tg::sum(tg::pinv(a, each), {1, 2}), {1.75, 0.75, 0.25}));
  const auto with_nan = [&] { tg::pinv(a, {.rtol = tg::full({3}, NAN)}); };
  EXPECT_TRUE(throws<tg::ValueError>(with_nan, {"pinv", "NaN"}));
}

}  // namespace
}  // namespace test
