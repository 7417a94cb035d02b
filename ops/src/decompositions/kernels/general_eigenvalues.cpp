#include "ops/src/decompositions/kernels/reflections.h"
// Only after the above.
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "ops/src/common/complex_functions.h"

namespace tapegrad::kernels {
namespace {

using Number = std::complex<double>;

/// `m = basis triangle basisᴴ`. The basis is empty unless vectors are wanted.
struct SchurForm {
  Dense<Number> triangle;
  Dense<Number> basis;
};

/// An order of the rows and columns in which m is block upper triangular, with blocks of one
/// element at both ends. Those are eigenvalues as they stand, which rounding could move far.
template <class T>
std::vector<int64_t> isolating_order(const Dense<T>& m) {
  const int64_t n = m.rows();
  std::vector<int64_t> order(n), in_row(n), in_column(n);
  std::iota(order.begin(), order.end(), 0);
  const auto count_links = [&](int64_t j, int change) {
    for (int64_t i = 0; i < n; ++i) {
      if (i != j && m(i, j) != 0.0) in_row[i] += change;
      if (i != j && m(j, i) != 0.0) in_column[i] += change;
    }
  };
  for (int64_t j = 0; j < n; ++j) count_links(j, 1);
  for (auto first = order.begin(), last = order.end(); first != last;) {
    const auto found =
        std::find_if(first, last, [&](int64_t i) { return in_column[i] == 0 || in_row[i] == 0; });
    if (found == last) break;
    const int64_t isolated = *found;
    std::iter_swap(found, in_column[isolated] == 0 ? first++ : --last);
    count_links(isolated, -1);
  }
  return order;
}

/// Makes m into `D⁻¹ m D`, with rows about as large as their columns, and returns D's diagonal.
/// Rounding errors grow with the norm, which this may shrink by many orders.
template <class T>
Column<double> balance(Dense<T>& m) {
  Column<double> scales = Column<double>::Ones(m.rows());
  for (bool changed = true; std::exchange(changed, false);) {
    for (int64_t i = 0; i < m.rows(); ++i) {
      double column = 0, row = 0;
      for (int64_t j = 0; j < m.rows(); ++j) {
        column += Eigen::numext::norm1(m(j, i));
        row += Eigen::numext::norm1(m(i, j));
      }
      if (column == 0 || row == 0) continue;
      const double factor = std::ldexp(1.0, (std::ilogb(row) - std::ilogb(column)) / 2);
      const bool helps = column * factor + row / factor < 0.9 * (column + row);
      if (!helps || std::abs(std::ilogb(scales[i]) + std::ilogb(factor)) > 450) continue;
      for (int64_t j = 0; j < m.rows(); ++j) {
        if (j != i) m(j, i) *= factor, m(i, j) /= factor;
      }
      scales[i] *= factor;
      changed = true;
    }
  }
  return scales;
}

/// Makes a triangle of each 2 × 2 block of a real Schur form, with exact conjugates on its
/// diagonal.
void split_blocks(SchurForm& form) {
  Dense<Number>& t = form.triangle;
  for (int64_t i = 0; i + 1 < t.rows(); ++i) {
    if (t(i + 1, i) == 0.0) continue;
    const double half = (t(i, i) - t(i + 1, i + 1)).real() / 2;
    const double above = t(i, i + 1).real(), below = t(i + 1, i).real();
    const double size = std::max({std::abs(half), std::abs(above), std::abs(below)});
    const double square = half / size * (half / size) + above / size * (below / size);
    const Number offset(half, size * std::sqrt(std::abs(square)));
    const Number value = t(i + 1, i + 1) + offset;
    if (form.basis.size() > 0) {
      Eigen::JacobiRotation<Number> turn;
      turn.makeGivens(offset / size, below / size);
      t.applyOnTheLeft(i, i + 1, turn.adjoint());
      t.applyOnTheRight(i, i + 1, turn);
      form.basis.applyOnTheRight(i, i + 1, turn);
    }
    t(i, i) = value;
    t(i + 1, i + 1) = std::conj(value);
    ++i;
  }
}

/// A square matrix, cut down or padded with zeros.
template <class To, class From>
Dense<To> resized(const Dense<From>& m, int64_t size) {
  Dense<To> out = Dense<To>::Zero(size, size);
  const int64_t common = std::min<int64_t>(size, m.rows());
  for (int64_t j = 0; j < common; ++j) std::copy_n(&m(0, j), common, &out(0, j));
  return out;
}

template <class T>
std::optional<SchurForm> schur_form(const Dense<T>& m, bool with_basis) {
  constexpr bool kIsReal = std::is_same_v<T, double>;
  const int64_t n = m.rows();
  const Eigen::HessenbergDecomposition<Dense<T>> reduced(m);
  const Reflections<T> q{reduced.packedMatrix(), reduced.householderCoefficients(), 1};
  // The iteration walks along rows, whose elements would share a few cache sets at a round size.
  const int64_t padded = n % 32 == 0 ? n + 2 : n;
  const Dense<T> basis =
      with_basis ? resized<T>(times_reflections(q, Dense<double>(), n), padded) : Dense<T>();
  // Eigen splits off a value once its coupling is small beside the diagonal, which never happens
  // in a block that is all rounding errors. A shift gives that block the size of the rest.
  for (const double shift : {0.0, 1.2, -2.7}) {
    Dense<T> hessenberg = resized<T>(upper_part(q.packed, n, 1), padded);
    for (int64_t i = 0; i < n; ++i) hessenberg(i, i) += shift;
    std::conditional_t<kIsReal, Eigen::RealSchur<Dense<T>>, Eigen::ComplexSchur<Dense<T>>> schur(
        padded);
    schur.computeFromHessenberg(hessenberg, basis, with_basis);
    if (schur.info() != Eigen::Success || !schur.matrixT().allFinite()) continue;
    SchurForm form{resized<Number>(schur.matrixT(), n), {}};
    if (with_basis) form.basis = resized<Number>(schur.matrixU(), n);
    for (int64_t i = 0; i < n; ++i) form.triangle(i, i) -= shift;
    if (kIsReal) split_blocks(form);
    return form;
  }
  return std::nullopt;
}

/// Of any norm. Eigen's own back substitution overflows on a long Jordan block.
Dense<Number> eigenvectors_of(const SchurForm& form) {
  const Dense<Number>& t = form.triangle;
  const int64_t n = t.rows();
  Dense<Number> x = upper_part(t, n);
  for (int64_t j = 0; j < n; ++j) {
    const double least_gap = std::max(0x1p-52 * std::abs(t(j, j)), 1e-150);
    x(j, j) = 1;
    for (int64_t i = j - 1; i >= 0; --i) {
      const Number gap = t(j, j) - t(i, i);
      x(i, j) = x(i, j) / (Eigen::numext::norm1(gap) < least_gap ? least_gap : gap);
      if (Eigen::numext::norm1(x(i, j)) > 1e50) scale_near_one(&x(0, j), j + 1);
      add_multiple({&x(0, j), i}, x(i, j), &t(0, i));
    }
  }
  Dense<Number> vectors(n, n);
  gemm(Product<Number>{n, n, n, {x.data(), n, 1}, {form.basis.data(), n, 1}, vectors.data(), n});
  return vectors;
}

/// Undoes the balancing and the order, and gives a column its norm and phase.
void finish_vector(Dense<Number>& vectors, int64_t j, const Column<double>& scales,
                   const std::vector<int64_t>& places) {
  auto vector = rows_from(vectors, 0, j);
  scale_near_one(vector.data(), vector.size());
  const std::vector<Number> balanced(vector.data(), vector.data() + vector.size());
  for (int64_t i = 0; i < vector.size(); ++i) vector[places[i]] = balanced[i] * scales[i];
  vector *= Number(1 / vector.norm());
  fix_phase(vectors, j);
}

template <class T>
void eig_of_stack(const Tensor& a, const Factors& out) {
  const Stack<T> matrices(a, 2);
  const Stack<Number> values(out.values, 1), vectors(out.left, 2);
  const int64_t n = values.rows();
  for_each_matrix(a, [&](int64_t at) {
    Dense<T> m = matrices[at];
    const std::vector<int64_t> places = isolating_order(m);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) m(i, j) = matrices[at](places[i], places[j]);
    }
    int exponent = scale_near_one(m.data(), m.size());
    const Column<double> scales = balance(m);
    exponent += scale_near_one(m.data(), m.size());
    const std::optional<SchurForm> form = schur_form(m, vectors.is_wanted());
    if (!form) return false;
    const auto value = [&](int64_t j) { return form->triangle(j, j); };
    const std::vector<int64_t> order =
        order_by(n, [&](int64_t j) { return std::pair(value(j).real(), value(j).imag()); });
    for (int64_t j = 0; j < n; ++j) values[at](j, 0) = value(order[j]);
    scale_by_power_of_two(values[at].data(), n, exponent);
    if (!vectors.is_wanted()) return true;

    Dense<Number> found = eigenvectors_of(*form);
    for (int64_t j = 0; j < n; ++j) {
      // A real matrix has real vectors and conjugate pairs, but for rounding.
      for (int64_t i = 0; std::is_same_v<T, double> && value(j).imag() <= 0 && i < n; ++i) {
        found(i, j) = value(j).imag() == 0 ? found(i, j).real() : std::conj(found(i, j - 1));
      }
      if (!std::is_same_v<T, double> || value(j).imag() >= 0)
        finish_vector(found, j, scales, places);
    }
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) vectors[at](i, j) = found(i, order[j]);
    }
    return found.allFinite();
  });
}

}  // namespace

void general_eigenvalues(const Tensor& a, const Factors& out) {
  is_complex(a.dtype()) ? eig_of_stack<Number>(a, out) : eig_of_stack<double>(a, out);
}

}  // namespace tapegrad::kernels
