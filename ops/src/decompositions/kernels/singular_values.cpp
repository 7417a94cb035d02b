#include "ops/src/decompositions/kernels/with_eigen.h"
// Only after the above.
#include <Eigen/SVD>

namespace tapegrad::kernels {
namespace {

template <class T>
void svd_of_stack(const Tensor& a, const Factors& out) {
  const Stack<T> matrices(a, 2), u(out.left, 2), vh(out.right, 2);
  const Stack<double> values(out.values, 1);
  for_each_matrix(a, [&](int64_t at) {
    Dense<T> m = matrices[at];
    const int exponent = scale_near_one(m.data(), m.size());
    const bool full = u.columns() != vh.rows();
    const Eigen::BDCSVD<Dense<T>> found(m, !u.is_wanted() ? 0
                                           : full ? Eigen::ComputeFullU | Eigen::ComputeFullV
                                                  : Eigen::ComputeThinU | Eigen::ComputeThinV);
    if (found.info() != Eigen::Success) return false;
    values[at] = found.singularValues();
    scale_by_power_of_two(values[at].data(), values.rows(), exponent);
    if (!u.is_wanted()) return true;
    Dense<T> left = found.matrixU(), right = found.matrixV();
    for (int64_t j = 0; j < values.rows(); ++j) {
      if (m.rows() >= m.cols())
        left.col(j) *= fix_phase(right, j);
      else
        right.col(j) *= fix_phase(left, j);
    }
    u[at] = left;
    vh[at] = right.adjoint();
    return true;
  });
}

}  // namespace

void singular_values(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? svd_of_stack<std::complex<double>>(a, out) : svd_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
