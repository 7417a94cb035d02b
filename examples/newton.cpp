// Solves Bratu's problem, laplacian(u) + lambda exp(u) = 0 in the unit square with u = 0 on its
// edge, by Newton's method. The residual is plain array code: tapegrad finds its sparse Jacobian,
// and Eigen solves with that.

#include <tapegrad/eigen.h>
#include <tapegrad/tapegrad.h>

#include <Eigen/SparseCholesky>
#include <cstdio>
#include <iostream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "support/flags.h"

namespace tg = tapegrad;
using tg::Slice;

namespace {

constexpr int kMostSteps = 20;
constexpr const char* kNoSolution = "the steps do not converge; keep --lambda below 6.8";

/// u holds the points inside the square.
tg::Tensor residual(const tg::Tensor& u, double lambda) {
  const int64_t n = u.size(0);
  const double spacing = 1 / static_cast<double>(n + 1);
  const tg::Tensor grid = tg::pad(u, {{1, 1}});
  const Slice before(0, n), inside(1, n + 1), after(2, n + 2);
  const tg::Tensor neighbours = grid[{before, inside}] + grid[{after, inside}] +
                                grid[{inside, before}] + grid[{inside, after}];
  return neighbours - 4 * u + lambda * spacing * spacing * tg::exp(u);
}

tg::Tensor solve_with(const tg::SparseDerivative& jacobian, const tg::Tensor& right_side) {
  const std::vector<int> rows = jacobian.rows.to_vector<int>();
  const std::vector<int> columns = jacobian.columns.to_vector<int>();
  std::vector<Eigen::Triplet<double>> entries;
  for (const double value : jacobian.values.to_vector<double>()) {
    entries.emplace_back(rows[entries.size()], columns[entries.size()], value);
  }
  Eigen::SparseMatrix<double> matrix(right_side.numel(), right_side.numel());
  matrix.setFromTriplets(entries.begin(), entries.end());
  // This Jacobian is symmetric. For one that is not, use Eigen::SparseLU.
  const Eigen::SimplicialLDLT<Eigen::SparseMatrix<double>> factors(matrix);
  if (factors.info() != Eigen::Success) throw std::runtime_error(kNoSolution);
  Eigen::VectorXd solution = factors.solve(tg::as_eigen<const double>(tg::flatten(right_side)));
  return tg::reshape(tg::from_eigen(std::move(solution)), right_side.shape());
}

void solve(example::Flags& flags) {
  const int64_t n = flags.integer("--points", 127, "points inside the square, along each side");
  const double lambda = flags.number("--lambda", 6, "the strength of the source");
  flags.done();

  const auto f = [&](const tg::Tensor& u) { return residual(u, lambda); };
  tg::Tensor u = tg::zeros({n, n}, tg::DType::Float64);
  const tg::SparsityPattern pattern = tg::jacobian_pattern(f, u);
  for (int step = 1; step <= kMostSteps; ++step) {
    const tg::SparseDerivative jacobian = tg::sparse_jacobian(f, u, {.pattern = pattern});
    if (step == 1) {
      std::cout << u.numel() << " unknowns, " << jacobian.values.numel() << " entries, "
                << jacobian.passes << " passes\n";
    }
    const tg::Tensor change = solve_with(jacobian, f(u));
    u = u - change;
    const auto largest = tg::max(tg::abs(change)).item<double>();
    std::printf("step %d: changed by %.1e\n", step, largest);
    if (largest < 1e-10) {
      std::printf("the largest value is %.6f\n", tg::max(u).item<double>());
      return;
    }
  }
  throw std::runtime_error(kNoSolution);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Solves a nonlinear boundary problem by Newton's method.", solve);
}
