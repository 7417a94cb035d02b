#include "ops/src/decompositions/kernels/with_eigen.h"
// Only after the above.
#include <Eigen/QR>
#include <vector>

namespace tapegrad::kernels {
namespace {

template <class T>
void qr_of_stack(const Tensor& a, const Factors& out) {
  const Stack<T> matrices(a, 2), q(out.left, 2), r(out.right, 2);
  for_each_matrix(a, [&](int64_t at) {
    Dense<T> m = matrices[at];
    // Scaling a column leaves Q as it is.
    std::vector<int> exponents(m.cols());
    for (int64_t j = 0; j < m.cols(); ++j) exponents[j] = scale_near_one(&m(0, j), m.rows());
    const Eigen::HouseholderQR<Dense<T>> found(m);

    m = found.matrixQR().topRows(r.rows()).template triangularView<Eigen::Upper>();
    for (int64_t j = 0; j < m.cols(); ++j) scale_by_power_of_two(&m(0, j), m.rows(), exponents[j]);
    r[at] = m;
    m.setIdentity(q.rows(), q.columns());
    m.applyOnTheLeft(found.householderQ());
    q[at] = m;
    return true;
  });
}

}  // namespace

void householder_qr(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? qr_of_stack<std::complex<double>>(a, out) : qr_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
