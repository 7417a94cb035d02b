#include "ops/src/decompositions/kernels/with_eigen.h"
// Only after the above.
#include <Eigen/Eigenvalues>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace tapegrad::kernels {
namespace {

using Number = std::complex<double>;

/// In any order, and of any norm.
struct Eigenpairs {
  Column<Number> values;
  Dense<Number> vectors;
};

/// Makes m into `D⁻¹ m D`, with rows about as large as their columns, and returns D's diagonal.
/// Rounding errors grow with the norm, which this may shrink by many orders.
template <class T>
Column<double> balance(Dense<T>& m) {
  Column<double> scales = Column<double>::Ones(m.rows());
  for (bool changed = true; std::exchange(changed, false);) {
    for (int64_t i = 0; i < m.rows(); ++i) {
      const double column = m.col(i).cwiseAbs().sum();
      const double row = m.row(i).cwiseAbs().sum();
      if (column == 0 || row == 0) continue;
      const double factor = std::ldexp(1.0, (std::ilogb(row) - std::ilogb(column)) / 2);
      const bool helps = column * factor + row / factor < 0.9 * (column + row);
      if (!helps || std::abs(std::ilogb(scales[i]) + std::ilogb(factor)) > 450) continue;
      const T diagonal = m(i, i);
      m.col(i) *= factor;
      m.row(i) *= 1 / factor;
      m(i, i) = diagonal;
      scales[i] *= factor;
      changed = true;
    }
  }
  return scales;
}

std::optional<Eigenpairs> eigenpairs(const Dense<Number>& m, bool with_vectors) {
  const Eigen::ComplexSchur<Dense<Number>> schur(m, with_vectors);
  if (schur.info() != Eigen::Success) return std::nullopt;
  const Dense<Number>& t = schur.matrixT();
  if (!with_vectors) return Eigenpairs{t.diagonal(), {}};
  // Eigen's own back substitution overflows on a long Jordan block.
  Dense<Number> x = Dense<Number>::Identity(m.rows(), m.cols());
  for (int64_t j = 1; j < m.cols(); ++j) {
    const double least_gap = std::max(0x1p-52 * std::abs(t(j, j)), 1e-150);
    x.col(j).head(j) = t.col(j).head(j);
    for (int64_t i = j - 1; i >= 0; --i) {
      const Number gap = t(j, j) - t(i, i);
      x(i, j) /= std::abs(gap) < least_gap ? least_gap : gap;
      if (std::abs(x(i, j)) > 1e50) scale_near_one(&x(0, j), j + 1);
      x.col(j).head(i) += t.col(i).head(i) * x(i, j);
    }
  }
  return Eigenpairs{t.diagonal(), schur.matrixU() * x};
}

/// Real arithmetic is quicker, and gives exact conjugates and exactly real values.
std::optional<Eigenpairs> eigenpairs(const Dense<double>& m, bool with_vectors) {
  const Eigen::EigenSolver<Dense<double>> found(m, with_vectors);
  if (found.info() != Eigen::Success || (with_vectors && !found.pseudoEigenvectors().allFinite())) {
    return eigenpairs(Dense<Number>(m.cast<Number>()), with_vectors);
  }
  Eigenpairs pairs{found.eigenvalues(), {}};
  if (!with_vectors) return pairs;
  pairs.vectors = found.pseudoEigenvectors().cast<Number>();
  for (int64_t j = 0; j < m.cols(); ++j) {
    if (pairs.values[j].imag() == 0) continue;
    pairs.vectors.col(j).imag() = found.pseudoEigenvectors().col(j + 1);
    pairs.vectors.col(j + 1) = pairs.vectors.col(j).conjugate();
    ++j;
  }
  return pairs;
}

template <class T>
void eig_of_stack(const Tensor& a, const Factors& out) {
  const Stack<T> matrices(a, 2);
  const Stack<Number> values(out.values, 1), vectors(out.left, 2);
  const int64_t n = values.rows();
  for_each_matrix(a, [&](int64_t at) {
    Dense<T> m = matrices[at];
    int exponent = scale_near_one(m.data(), m.size());
    const Column<double> scales = balance(m);
    exponent += scale_near_one(m.data(), m.size());
    std::optional<Eigenpairs> found = eigenpairs(m, vectors.is_wanted());
    if (!found || !found->values.allFinite()) return false;

    std::vector<int64_t> order(n);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t j) {
      return std::pair(found->values[j].real(), found->values[j].imag());
    });
    for (int64_t j = 0; j < n; ++j) values[at](j, 0) = found->values[order[j]];
    scale_by_power_of_two(values[at].data(), n, exponent);
    for (int64_t j = 0; j < n && vectors.is_wanted(); ++j) {
      auto vector = found->vectors.col(order[j]);
      scale_near_one(vector.data(), n);
      vector.array() *= scales.array();
      vector *= 1 / vector.norm();
      fix_phase(found->vectors, order[j]);
      vectors[at].col(j) = vector;
    }
    return found->vectors.allFinite();
  });
}

}  // namespace

void general_eigenvalues(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? eig_of_stack<Number>(a, out) : eig_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
