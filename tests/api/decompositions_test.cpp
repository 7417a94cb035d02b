#include "tests/api/released.h"

namespace test {
namespace {

class ReleasedDecompositions : public testing::Test {
 protected:
  const Tensor square = tg::tensor({{2.0, 0.5}, {0.5, 1.0}});
  const Tensor tall = tg::tensor({{2.0, 0.5}, {0.5, 1.0}, {1.0, 3.0}});
};

TEST_F(ReleasedDecompositions, Factors) {
  const tg::QrResult complete = tg::qr(tall, tg::QrOptions{.mode = tg::QrMode::Complete});
  const auto [q, r] = tg::qr(tall, {.mode = tg::QrMode::Reduced});
  const tg::SvdResult thin = tg::svd(tall, tg::SvdOptions{.full_matrices = false});
  const auto [u, s, vh] = tg::svd(tall);
  expect_all_shaped({3, 3}, {complete.Q, u});
  expect_all_shaped({3, 2}, {complete.R, q, thin.U, tg::qr(tall).Q});
  expect_all_shaped({2, 2}, {r, thin.Vh, vh});
  expect_all_shaped({2}, {thin.S, s, tg::svdvals(tall)});
}

TEST_F(ReleasedDecompositions, Eigenvalues) {
  const tg::EighOptions upper{.upper = true};
  const tg::EigResult hermitian = tg::eigh(square, upper);
  const auto [values, vectors] = tg::eig(square);
  expect_all_shaped({2, 2}, {hermitian.eigenvectors, vectors, tg::eigh(square).eigenvectors});
  expect_all_shaped({2}, {hermitian.eigenvalues, values, tg::eigvalsh(square),
                          tg::eigvalsh(square, upper), tg::eigvals(square)});
}

TEST_F(ReleasedDecompositions, LeastSquaresAndNorms) {
  const tg::RankOptions loose{.rtol = 1e-3};
  expect_all_shaped({2, 3}, {tg::pinv(tall), tg::pinv(tall, loose), tg::pinv(tall, {.rtol = 0}),
                             tg::pinv(tall, {.rtol = tg::tensor(0.1)})});
  const tg::LstsqResult fit = tg::lstsq(tall, tall, tg::LstsqOptions{.rcond = 1e-3});
  expect_all_shaped({2, 2}, {fit.solution, tg::lstsq(tall, tall).solution});
  expect_all_shaped({2}, {fit.residuals, fit.singular_values});
  expect_all_shaped({}, {fit.rank, tg::matrix_rank(tall), tg::matrix_rank(tall, loose),
                         tg::matrix_norm(tall), tg::matrix_norm(tall, {.ord = -2}),
                         tg::matrix_norm(tall, {.ord = tg::MatrixNorm::Nuclear})});
  const tg::MatrixNormOptions kept{.ord = tg::MatrixNorm::Frobenius, .keepdim = true};
  expect_all_shaped({1, 1}, {tg::matrix_norm(tall, kept)});
}

}  // namespace
}  // namespace test
