#include "tests/api/released.h"

namespace test {
namespace {

TEST(ReleasedProducts, ContractionsAndTriangles) {
  const Tensor x = tg::eye(3);
  const std::string subscripts = "ij,jk";
  const tg::SolveTriangularOptions triangle{.lower = true, .unit_diagonal = true, .adjoint = true};
  expect_all_shaped(
      {3, 3},
      {tg::einsum("ij->ji", {x}), tg::einsum(subscripts, {x, x}), tg::tensordot(x, x, 1),
       tg::tensordot(x, x, 0, 1), tg::tensordot(x, x, {0}, {-1}), tg::tensordot(x[0], x[0], {}, {}),
       tg::cross(x, x), tg::cross(x, x, 0), tg::matrix_power(x, -2), tg::solve_triangular(x, x),
       tg::solve_triangular(x, x, triangle), tg::cholesky_solve(x, x)});
  expect_all_shaped({3}, {tg::vecdot(x, x), tg::vecdot(x, x, 0)});
  expect_all_shaped({}, {tg::tensordot(x, x), tg::tensordot(x, x, {0, 1}, {1, 0}), tg::trace(x),
                         tg::trace(x, 1, -2, -1), tg::det(x)});
}

}  // namespace
}  // namespace test
