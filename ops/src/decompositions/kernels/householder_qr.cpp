#include <vector>

#include "ops/src/decompositions/kernels/reflections.h"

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
    const Column<T> taus = triangularize(m);
    q[at] = times_reflections<T>({m, taus, 0}, Dense<double>(), q.columns());
    m = upper_part(m, r.rows());
    for (int64_t j = 0; j < m.cols(); ++j) scale_by_power_of_two(&m(0, j), m.rows(), exponents[j]);
    r[at] = m;
    return true;
  });
}

}  // namespace

void householder_qr(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? qr_of_stack<std::complex<double>>(a, out) : qr_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
