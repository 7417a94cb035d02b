#include <gtest/gtest.h>
#include <tapegrad/eigen.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

TEST(Eigen, ViewsATensorWithAnyStrides) {
  const Tensor values = tg::tensor({{1, 2, 3}, {4, 5, 6}}, DType::Float64);
  Eigen::Matrix<double, 2, 3> expected;
  expected << 1, 2, 3, 4, 5, 6;
  for (const Layout layout : kLayouts) {
    const Tensor x = laid_out(values, layout);
    EXPECT_TRUE(tg::as_eigen<const double>(x) == expected);
    EXPECT_TRUE(tg::as_eigen<const double>(x[1]) == Eigen::Vector3d(4, 5, 6));
    tg::as_eigen<double>(x).col(1) *= 10;
    tg::as_eigen<double>(x[0]) = tg::as_eigen<double>(x[1]);
    tg::as_eigen<double>(x[1]) = Eigen::Vector3d(7, 8, 9);
    EXPECT_TRUE(has_values(x, {4, 50, 6, 7, 8, 9}));
  }
  EXPECT_EQ(tg::as_eigen<const double>(tg::broadcast_to(values[0], {5, 3})).sum(), 30);
  const auto of_temporary = tg::as_eigen<const double>(values + 1);
  const Tensor same_size = values * 0;
  EXPECT_EQ(of_temporary.sum(), 27);
}

TEST(Eigen, RefusesWhatIsNoMatrixOfThatType) {
  EXPECT_TRUE(throws<tg::ShapeError>([] { tg::as_eigen<float>(tg::ones({1, 1, 1})); }, {"3 axes"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { tg::as_eigen<double>(tg::ones({1})); }, {"Float32"}));
  const Eigen::Vector2f constant(1, 2);
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::as_eigen<float>(tg::from_eigen(constant)); }));
}

TEST(Eigen, LendsItsMemoryToATensor) {
  Eigen::MatrixXf matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  const Tensor x = tg::from_eigen(matrix);
  EXPECT_EQ(x.data<float>(), matrix.data());
  EXPECT_TRUE(is_identical(x, tg::tensor({{1, 2, 3}, {4, 5, 6}}, DType::Float32)));
  EXPECT_TRUE(is_identical(tg::from_eigen(matrix.transpose()), tg::transpose(x)));
  EXPECT_TRUE(is_identical(tg::from_eigen(matrix.row(1)), x[1]));
  tg::fill_(tg::from_eigen(matrix.rightCols(2)), 0);
  EXPECT_EQ(matrix.sum(), 5);
  EXPECT_TRUE(tg::from_eigen(std::as_const(matrix)).is_read_only());
  EXPECT_EQ(tg::from_eigen(Eigen::MatrixXf(0, 3)).shape(), (Shape{0, 3}));
}

TEST(Eigen, HandsOverATemporary) {
  Eigen::VectorXd vector = Eigen::VectorXd::LinSpaced(3, 1, 3);
  const double* data = vector.data();
  const Tensor moved = tg::from_eigen(std::move(vector));
  const Tensor fixed = tg::from_eigen(Eigen::Array2i(7, 8));
  EXPECT_EQ(moved.data<double>(), data);
  EXPECT_TRUE(has_values(moved, {1, 2, 3}));
  EXPECT_TRUE(is_identical(fixed, tg::tensor({7, 8}, DType::Int32)));
}

}  // namespace
}  // namespace test
