#include <tapegrad/check_gradient.h>
#include <tapegrad/eigen.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <Eigen/SparseCore>
#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <span>
#include <stdexcept>
#include <valarray>

#include "tests/support/expect.h"

namespace test::plain_functions {
namespace {

using Eigen::MatrixXd, Eigen::Ref, Eigen::VectorXd;
using tg::check_gradient, tg::check_jacobian, tg::GradcheckReport, tg::Shape, tg::ShapeError;
using Point = std::span<const double>;
using Numbers = std::vector<double>;

/// x² y, whose gradient at (2, 3) is (12, 4).
double volume(Point x) { return x[0] * x[0] * x[1]; }
Numbers volume_slopes(Point x) { return {2 * x[0] * x[1], x[0] * x[0]}; }

/// Three outputs of two inputs.
Numbers curve(Point x) { return {x[0] * x[1], 5 * x[0], x[1] * x[1]}; }
Numbers curve_slopes(Point x) { return {x[1], x[0], 5, 0, 0, 2 * x[1]}; }

void expect_wrong(const GradcheckReport& report, const Shape& output, const Shape& input,
                  double analytic, double numerical) {
  EXPECT_EQ(report.verdict, tg::GradcheckVerdict::WrongGradient) << report;
  EXPECT_EQ(report.output.index, output);
  EXPECT_EQ(report.input.index, input);
  EXPECT_DOUBLE_EQ(report.analytic, analytic);
  EXPECT_NEAR(report.numerical, numerical, 1e-5);
}

TEST(CheckGradient, TakesAnyContiguousPoint) {
  const double plain[] = {2, 3};
  const Numbers vector{2, 3};
  for (const GradcheckReport& report :
       {check_gradient(volume, volume_slopes, {2.0, 3.0}),
        check_gradient(volume, volume_slopes, {2, 3}),
        check_gradient(volume, volume_slopes, {0, 0}), check_gradient(volume, volume_slopes, plain),
        check_gradient(volume, volume_slopes, vector),
        check_gradient(volume, volume_slopes, Point(vector)),
        check_gradient(volume, volume_slopes, {vector.data(), 2}),
        check_gradient(&volume, &volume_slopes, std::array{2., 3.})}) {
    EXPECT_TRUE(report) << report;
    EXPECT_EQ(report.checked, 2);
  }
}

TEST(CheckGradient, TakesAnyRangeOrFillsZeros) {
  const auto generic = [](const auto& x) { return x[0] * x[0] * x[1]; };
  const auto passes = [&](auto gradient) { return check_gradient(generic, gradient, {2, 3}); };
  EXPECT_TRUE(passes([](auto x) { return std::array{2 * x[0] * x[1], x[0] * x[0]}; }));
  EXPECT_TRUE(passes([](auto) { return std::list{12.0, 4.0}; }));
  EXPECT_TRUE(passes([](auto) { return std::valarray<double>{12, 4}; }));
  EXPECT_TRUE(passes([](auto) { return std::vector{12, 4}; }));
  EXPECT_TRUE(passes([](auto) { return Eigen::Vector2d(12, 4); }));
  EXPECT_TRUE(passes([](Point, std::span<double> out) { out[0] += 12, out[1] += 4; }));
  EXPECT_TRUE(passes([](auto& x, auto& out) {
    std::ranges::copy(volume_slopes(x), out.begin());
    return volume(x);
  }));
  // A view of the argument is read before the argument goes.
  const auto half_square = [](Point x) { return (x[0] * x[0] + x[1] * x[1]) / 2; };
  EXPECT_TRUE(check_gradient(half_square, [](Point x) { return x; }, {2, 3}));
}

TEST(CheckGradient, NamesTheWrongElement) {
  const auto wrong = [](Point x) { return Numbers{2 * x[0] * x[1], x[0]}; };
  expect_wrong(check_gradient(volume, wrong, {2, 3}), Shape(), Shape{1}, 2, 4);
  expect_wrong(check_gradient(volume, wrong, {2, 3}, {.fast = true}), Shape(), Shape{1}, 2, 4);
  EXPECT_TRUE(check_gradient(volume, wrong, {2, 3}, {.atol = 3}));
}

TEST(CheckGradient, MayUseAutogradInside) {
  const auto by_backward = [](Point x) {
    const tg::Tensor w = tg::from_vector(Numbers(x.begin(), x.end())).requires_grad_();
    (w[0] * w[0] * w[1]).backward();
    return w.grad().to_vector<double>();
  };
  EXPECT_TRUE(check_gradient(volume, by_backward, {2, 3}));
}

TEST(CheckGradient, RefusesWrongSizes) {
  const auto three = [](Point) { return Numbers(3); };
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        check_gradient(volume, three, {2, 3});
      },
      {"check_gradient: the gradient has shape [3]; it needs [2]",
       "a number for each element of x"}));
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        check_gradient(curve, curve_slopes, {2, 3});
      },
      {"check_gradient: the value has shape [3]", "check_jacobian"}));
}

TEST(CheckGradient, LetsExceptionsThrough) {
  const auto broken = [](Point) -> Numbers { throw std::logic_error("mine"); };
  EXPECT_TRUE(throws<std::logic_error>([&] { check_gradient(volume, broken, {2, 3}); }, {"mine"}));
}

TEST(CheckGradient, HasNothingToCompareAtAnEmptyPoint) {
  EXPECT_EQ(check_gradient([](Point) { return 1; }, [](Point) { return Numbers(); }, {}).checked,
            0);
  const auto total = [](const VectorXd& x) { return x.sum(); };
  EXPECT_EQ(check_gradient(
                total, [](const VectorXd& x) { return x; }, VectorXd())
                .checked,
            0);
}

TEST(CheckJacobian, TakesRowsOrFlatOrFills) {
  const auto passes = [&](auto jacobian) {
    const GradcheckReport report = check_jacobian(curve, jacobian, {2, 3});
    return report && report.checked == 6;
  };
  EXPECT_TRUE(passes(curve_slopes));
  EXPECT_TRUE(passes([](auto) { return std::vector<Numbers>{{3, 2}, {5, 0}, {0, 6}}; }));
  EXPECT_TRUE(passes([](auto) {
    return std::array<std::array<double, 2>, 3>{{{3, 2}, {5, 0}, {0, 6}}};
  }));
  EXPECT_TRUE(passes([](auto x, auto out) {
    ASSERT_EQ(out.size(), 6U);
    out[0] = x[1], out[1] = x[0], out[2] = 5, out[5] = 2 * x[1];
  }));
}

TEST(CheckJacobian, NamesTheRowAndColumn) {
  const auto with = [](double entry) {
    return check_jacobian(curve, [=](Point) { return Numbers{3, 2, 5, 0, entry, 6}; }, {2, 3});
  };
  expect_wrong(with(7), Shape{2}, Shape{0}, 7, 0);
  const GradcheckReport report = with(NAN);
  EXPECT_EQ(report.verdict, tg::GradcheckVerdict::NotFinite);
  EXPECT_EQ(report.failed, 1);
  EXPECT_EQ(report.output.index, Shape{2});
}

TEST(CheckJacobian, AsksForTheJacobianOnce) {
  auto counted = [calls = 0](Point x) mutable {
    EXPECT_EQ(++calls, 1);
    return curve_slopes(x);
  };
  EXPECT_TRUE(check_jacobian(curve, counted, {2, 3}));
}

TEST(CheckJacobian, RefusesWrongShapes) {
  const auto run = [](const std::vector<Numbers>& rows) {
    return [=] { check_jacobian(curve, [&](Point) { return rows; }, {2, 3}); };
  };
  EXPECT_TRUE(throws<ShapeError>(
      run({{3, 5, 0}, {2, 0, 6}}),
      {"check_jacobian: the Jacobian has shape [2, 3]; it needs [3, 2], so transpose it"}));
  EXPECT_TRUE(throws<ShapeError>(run({{3, 2}, {5, 0}}), {"[2, 2]", "so give a row for each"}));
  EXPECT_TRUE(throws<ShapeError>(run({{3, 2}, {5}, {0, 6}}), {"check_jacobian: row 1 has 1"}));
  EXPECT_TRUE(throws<ShapeError>(
      [] {
        check_jacobian(curve, volume_slopes, {2, 3});
      },
      {"shape [2]; it needs [3, 2]"}));
}

TEST(CheckGradientOnEigen, TakesAnyDenseExpression) {
  const auto cubes = [](const auto& x) { return x.array().cube().sum(); };
  const auto slopes = [](const auto& x) { return 3 * x.array().square(); };
  const MatrixXd m{{1, 2, 3}, {4, 5, 6}};
  EXPECT_EQ(check_gradient(cubes, slopes, m).checked, 6);
  EXPECT_TRUE(check_gradient(cubes, slopes, m));
  EXPECT_TRUE(check_gradient(cubes, slopes, m.transpose()));
  EXPECT_TRUE(check_gradient(cubes, slopes, m.row(1)));
  EXPECT_TRUE(check_gradient(cubes, slopes, m.col(0) + m.col(2)));
  EXPECT_TRUE(check_gradient(cubes, slopes, Eigen::Array3d(1, 2, 3)));
  EXPECT_TRUE(check_gradient(cubes, slopes, Eigen::Matrix<double, 1, 1>(2.0)));
}

TEST(CheckGradientOnEigen, TakesEveryKindOfFunction) {
  const Eigen::Vector3d at(1, 2, 3);
  const auto square = [](const Ref<const VectorXd>& x) { return x.transpose() * x; };
  const auto passes = [&](auto gradient) { return check_gradient(square, gradient, at); };
  // The expression refers to a VectorXd that is made for the call.
  EXPECT_TRUE(passes([](const VectorXd& x) { return 2 * x; }));
  EXPECT_TRUE(passes([](const Ref<const VectorXd>& x) { return 2 * x.transpose(); }));
  EXPECT_TRUE(passes([](const VectorXd& x, VectorXd& out) { out += 2 * x; }));
  EXPECT_TRUE(passes([](const VectorXd& x, Ref<VectorXd> out) { out += 2 * x; }));
  EXPECT_TRUE(passes([](const VectorXd& x, Eigen::RowVectorXd& out) { out += 2 * x.transpose(); }));
  EXPECT_TRUE(passes([](const auto& x, auto& out) { out += 2 * x; }));
}

TEST(CheckGradientOnEigen, FollowsAMatrixsRowsAndColumns) {
  const MatrixXd weights{{1, 2, 3}, {4, 5, 6}};
  const auto value = [&](const MatrixXd& x) { return x.cwiseProduct(weights).sum(); };
  const auto with = [&](const auto& gradient) {
    return check_gradient(
        value, [&](const MatrixXd&) { return gradient; }, MatrixXd::Ones(2, 3));
  };
  EXPECT_TRUE(with(VectorXd{{1, 4, 2, 5, 3, 6}}));
  expect_wrong(with(MatrixXd{{1, 2, 9}, {4, 5, 6}}), Shape(), {0, 2}, 9, 3);
  EXPECT_TRUE(throws<ShapeError>([&] { with(MatrixXd(weights.transpose())); },
                                 {"check_gradient", "[3, 2]; it needs [2, 3], so transpose it"}));
}

TEST(CheckGradientOnEigen, GivesFloatsToAFunctionOfFloats) {
  const auto square = [](const Eigen::VectorXf& x) { return x.squaredNorm(); };
  const auto times = [&](float factor) {
    return check_gradient(
        square, [=](const Eigen::VectorXf& x) { return Eigen::VectorXf(factor * x); },
        Eigen::Vector2f(1.1F, 2.3F));
  };
  EXPECT_TRUE(times(2));
  EXPECT_FALSE(times(2.02F));
}

TEST(CheckJacobianOnEigen, TakesDenseSparseAndFilledMatrices) {
  using Fixed = Eigen::Matrix<double, 2, 3, Eigen::RowMajor>;
  using Sparse = Eigen::SparseMatrix<double>;
  const MatrixXd a{{1, 0, 3}, {0, 5, 6}};
  const auto product = [&](const VectorXd& x) { return a * x; };
  const auto with = [&](auto jacobian) {
    return check_jacobian(product, jacobian, VectorXd::LinSpaced(3, 1, 3));
  };
  EXPECT_TRUE(with([&](const VectorXd&) -> const MatrixXd& { return a; }));
  EXPECT_TRUE(with([&](const VectorXd&) { return Sparse(a.sparseView()); }));
  EXPECT_TRUE(with([&](const VectorXd&, Fixed& out) { out += a; }));
  EXPECT_TRUE(with([&](const VectorXd&, Ref<MatrixXd> out) { out += a; }));
  EXPECT_TRUE(with([&](const auto&, auto& out) { out += a; }));
  expect_wrong(with([&](const VectorXd&, Sparse& out) {
                 out.insert(0, 0) = 1, out.insert(0, 2) = 3, out.insert(1, 1) = 5;
               }),
               Shape{1}, Shape{2}, 0, 6);
  const std::string advice = "check_jacobian: the Jacobian has shape [3, 2]; it needs [2, 3]";
  EXPECT_TRUE(
      throws<ShapeError>([&] { with([&](const VectorXd&) { return a.transpose(); }); }, {advice}));
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        with([&](const VectorXd&, Eigen::Matrix<double, 3, 2>& out) { out = a.transpose(); });
      },
      {advice}));
  EXPECT_TRUE(check_jacobian([](const VectorXd& x) { return x.array().square() / 2; },
                             [](const VectorXd& x) { return x.asDiagonal(); }, VectorXd{{1, 2}}));
}

TEST(CheckJacobianOnEigen, CountsAMatrixsElementsByColumns) {
  // The first two columns of x are its first four elements.
  const auto left = [](const MatrixXd& x) { return x.leftCols(2); };
  MatrixXd jacobian = MatrixXd::Identity(4, 6);
  const auto run = [&] {
    return check_jacobian(
        left, [&](const MatrixXd&) { return jacobian; }, MatrixXd::Ones(2, 3));
  };
  EXPECT_TRUE(run());
  jacobian(1, 4) = 7;
  expect_wrong(run(), {1, 0}, {0, 2}, 7, 0);
}

}  // namespace
}  // namespace test::plain_functions
