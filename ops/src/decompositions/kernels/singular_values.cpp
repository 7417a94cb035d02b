#include <vector>

#include "ops/src/decompositions/kernels/bidiagonal.h"
#include "ops/src/decompositions/kernels/reflections.h"

namespace tapegrad::kernels {
namespace {

/// `m = left diag(values) rightᴴ`.
template <class T>
struct SingularTriples {
  Dense<T> left;
  Column<double> values;
  Dense<T> right;
};

/// Reflects the rows below `row`, as the vector in column `row` of `packed` says.
template <class T>
void reflect_from_right(const Dense<T>& packed, int64_t row, T tau, Dense<T>& m, Column<T>& sums) {
  const int64_t next = row + 1;
  Eigen::Map<Column<T>> shares(sums.data(), m.rows() - next);
  shares = rows_from(m, next, next);
  for (int64_t j = next + 1; j < m.cols(); ++j) add_multiple(shares, packed(j, row), &m(next, j));
  for (int64_t j = next; j < m.cols(); ++j) {
    const T factor = j == next ? tau : tau * packed(j, row);
    add_multiple(rows_from(m, next, j), -Eigen::numext::conj(factor), sums.data());
  }
}

/// For an m that is not wide, which it overwrites. `left` gets this many columns, or else neither
/// side has any. False if it did not converge.
template <class T>
bool find_triples(Dense<T>& m, int64_t columns, SingularTriples<T>& out) {
  const int64_t n = m.cols();
  if (m.rows() > n + n / 2 + 8) {
    // Far less work is left in the triangle.
    const Column<T> taus = triangularize(m);
    Dense<T> triangle = upper_part(m, n);
    if (!find_triples(triangle, std::min(columns, n), out)) return false;
    if (columns > 0) out.left = times_reflections<T>({m, taus, 0}, out.left, columns);
    return true;
  }
  const int64_t basis = columns > 0 ? n : 0;
  Bidiagonal b{std::vector<double>(n), std::vector<double>(n - 1), RotatedIdentity(basis),
               RotatedIdentity(basis)};
  Dense<T> rows(n, n - 1);
  Column<T> left_taus(n), right_taus(n - 1), sums(m.rows());
  for (int64_t i = 0; i < n; ++i) {
    left_taus[i] = make_reflection(m, i, i);
    b.diagonal[i] = std::real(m(i, i));
    if (i + 1 == n) break;
    reflect(m, i, i, left_taus[i], m, i + 1, n);
    for (int64_t j = i + 1; j < n; ++j) rows(j, i) = Eigen::numext::conj(m(i, j));
    right_taus[i] = make_reflection(rows, i + 1, i);
    b.above[i] = std::real(rows(i + 1, i));
    reflect_from_right(rows, i, right_taus[i], m, sums);
  }
  if (!diagonalize(b)) return false;

  const std::vector<int64_t> order =
      order_by(n, [&](int64_t j) { return -std::abs(b.diagonal[j]); });
  std::vector<int64_t> places(n);
  out.values.resize(n);
  for (int64_t j = 0; j < n; ++j) {
    places[order[j]] = j;
    out.values[j] = std::abs(b.diagonal[order[j]]);
  }
  if (columns == 0) return true;
  Dense<double> turned(n, n);
  b.left.write(places, turned.data());
  out.left = times_reflections<T>({m, left_taus, 0}, turned, columns);
  b.right.write(places, turned.data());
  for (int64_t j = 0; j < n; ++j) {
    if (b.diagonal[j] < 0) rows_from(turned, 0, places[j]) *= -1;
  }
  out.right = times_reflections<T>({rows, right_taus, 1}, turned, n);
  return true;
}

template <class T>
void svd_of_stack(const Tensor& a, const Factors& out) {
  const Stack<T> matrices(a, 2), u(out.left, 2), vh(out.right, 2);
  const Stack<double> values(out.values, 1);
  const bool is_wide = matrices.rows() < matrices.columns();
  const int64_t columns = !u.is_wanted() ? 0 : is_wide ? vh.rows() : u.columns();
  for_each_matrix(a, [&](int64_t at) {
    Dense<T> m = matrices[at];
    if (is_wide) m = matrices[at].adjoint();
    const int exponent = scale_near_one(m.data(), m.size());
    SingularTriples<T> found;
    if (!find_triples(m, columns, found)) return false;
    scale_by_power_of_two(found.values.data(), values.rows(), exponent);
    std::copy_n(found.values.data(), values.rows(), values[at].data());
    if (columns == 0) return true;
    for (int64_t j = 0; j < values.rows(); ++j) {
      rows_from(found.left, 0, j) *= fix_phase(found.right, j);
    }
    u[at] = is_wide ? found.right : found.left;
    vh[at] = (is_wide ? found.left : found.right).adjoint();
    return true;
  });
}

}  // namespace

void singular_values(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? svd_of_stack<std::complex<double>>(a, out) : svd_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
