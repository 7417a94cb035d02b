#include "ops/src/decompositions/kernels/reflections.h"
// Only after the above.
#include <Eigen/Eigenvalues>

namespace tapegrad::kernels {
namespace {

template <class T>
void eigh_of_stack(const Tensor& a, const Factors& out) {
  const Stack<T> matrices(a, 2), vectors(out.left, 2);
  const Stack<double> values(out.values, 1);
  for_each_matrix(a, [&](int64_t at) {
    Dense<T> m = matrices[at];
    for (int64_t i = 0; i < m.rows(); ++i) m(i, i) = std::real(m(i, i));
    const int exponent = scale_near_one(m.data(), m.size());
    const Eigen::Tridiagonalization<Dense<T>> reduced(m);
    const Dense<T>& packed = reduced.packedMatrix();
    const int64_t n = m.rows();
    Column<double> diagonal(n), below(n - 1);
    for (int64_t i = 0; i < n; ++i) diagonal[i] = std::real(packed(i, i));
    for (int64_t i = 0; i + 1 < n; ++i) below[i] = std::real(packed(i + 1, i));
    Eigen::SelfAdjointEigenSolver<Dense<double>> found;
    found.computeFromTridiagonal(
        diagonal, below, vectors.is_wanted() ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
    if (found.info() != Eigen::Success) return false;
    std::copy_n(found.eigenvalues().data(), n, values[at].data());
    scale_by_power_of_two(values[at].data(), n, exponent);
    if (!vectors.is_wanted()) return true;
    m = times_reflections<T>({packed, reduced.householderCoefficients(), 1}, found.eigenvectors(),
                             n);
    for (int64_t j = 0; j < m.cols(); ++j) fix_phase(m, j);
    vectors[at] = m;
    return true;
  });
}

}  // namespace

void hermitian_eigenvalues(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? eigh_of_stack<std::complex<double>>(a, out)
                        : eigh_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
