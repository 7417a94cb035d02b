#pragma once

#include "ops/src/decompositions/kernels/with_eigen.h"
// Only after the above.
#include <Eigen/Householder>

#include "ops/src/linalg/kernels/gemm.h"

// Eigen's Householder reflections `H = 1 - tau v vᴴ`, applied with our own matrix product. Eigen's
// blocked ones take many seconds to compile, and use neither threads nor the CPU's widest vectors.
// The build gives the sources that include this file a unit of their own.
namespace tapegrad::kernels {

/// `Q = H₀ᴴ H₁ᴴ …`. Vector j has a one in row `j + shift`, and below that is column j of `packed`.
template <class T>
struct Reflections {
  const Dense<T>& packed;
  const Column<T>& taus;
  int64_t shift;
};

/// Reflects m's column onto `row`, which becomes real, and stores the vector below. Returns tau.
template <class T>
T make_reflection(Dense<T>& m, int64_t row, int64_t column) {
  T tau = 0;
  double size = 0;
  rows_from(m, row, column).makeHouseholderInPlace(tau, size);
  m(row, column) = size;
  return tau;
}

/// Applies the reflection at `row` and `column` of `packed` to the columns [first, last) of m.
template <class T>
void reflect(const Dense<T>& packed, int64_t row, int64_t column, T tau, Dense<T>& m, int64_t first,
             int64_t last) {
  const auto vector = rows_from(packed, row + 1, column);
  for (int64_t j = first; j < last; ++j) {
    const auto rest = rows_from(m, row + 1, j);
    const T share = tau * (m(row, j) + vector.dot(rest));
    m(row, j) -= share;
    add_multiple(rest, -share, vector.data());
  }
}

inline constexpr int64_t kReflectionsInBlock = 24;

/// Multiplies m's columns from `first_column` on by part of Q, or by that part's adjoint.
template <class T>
void reflect_by_block(const Reflections<T>& q, int64_t first, int64_t count, bool adjoint,
                      Dense<T>& m, int64_t first_column) {
  const int64_t top = first + q.shift;
  const int64_t rows = m.rows() - top, columns = m.cols() - first_column;
  const auto at_step = [&](int64_t step) { return adjoint ? step : count - 1 - step; };
  const auto tau = [&](int64_t j) {
    return adjoint ? q.taus[first + j] : Eigen::numext::conj(q.taus[first + j]);
  };
  if (columns < kReflectionsInBlock) {
    for (int64_t step = 0; step < count; ++step) {
      const int64_t j = at_step(step);
      reflect(q.packed, top + j, first + j, tau(j), m, first_column, m.cols());
    }
    return;
  }
  Dense<T> v = Dense<T>::Identity(rows, count);
  for (int64_t j = 0; j < count; ++j) {
    rows_from(v, j + 1, j) = rows_from(q.packed, top + j + 1, first + j);
  }
  // `gemm` writes by rows, so to Eigen its results are transposed.
  const AnyMatrix v_rows(v.data(), rows, 1);
  T* const corner = &m(top, first_column);
  Dense<T> overlaps(count, count), shares(columns, count);
  const auto project = [&](const AnyMatrix& x, Dense<T>& out) {
    Product<T> product{count, out.rows(), rows, v_rows, x, out.data(), out.rows()};
    product.conjugate_a = true;
    gemm(product);
  };
  project(v_rows.transposed(), overlaps);
  project({corner, 1, m.rows()}, shares);
  // Each reflection meets what the earlier ones have left.
  for (int64_t step = 0; step < count; ++step) {
    const int64_t j = at_step(step);
    for (int64_t earlier = 0; earlier < step; ++earlier) {
      const int64_t i = at_step(earlier);
      add_multiple(rows_from(shares, 0, j), -overlaps(i, j), &shares(0, i));
    }
    rows_from(shares, 0, j) *= tau(j);
  }
  Product<T> update{columns, rows, count, {shares.data(), 1, columns}, v_rows, corner, m.rows()};
  update.accumulate = update.subtract = true;
  gemm(update);
}

/// The first `columns` columns of Q, if m is empty. Otherwise of Q times the matrix that has m in
/// its top left corner, and beyond that the identity.
template <class T, class Corner>
Dense<T> times_reflections(const Reflections<T>& q, const Dense<Corner>& m, int64_t columns) {
  Dense<T> out = Dense<T>::Identity(q.packed.rows(), columns);
  for (int64_t j = 0; j < m.cols(); ++j) std::copy_n(&m(0, j), m.rows(), &out(0, j));
  for (int64_t last = std::min<int64_t>(q.taus.size(), out.rows() - q.shift); last > 0;) {
    const int64_t first = std::max<int64_t>(last - kReflectionsInBlock, 0);
    reflect_by_block(q, first, last - first, false, out, m.size() == 0 ? first : 0);
    last = first;
  }
  return out;
}

/// Leaves R in m's upper triangle and Q's vectors below. Returns the taus.
template <class T>
Column<T> triangularize(Dense<T>& m) {
  Column<T> taus(std::min(m.rows(), m.cols()));
  for (int64_t first = 0; first < taus.size(); first += kReflectionsInBlock) {
    const int64_t last = std::min<int64_t>(first + kReflectionsInBlock, taus.size());
    for (int64_t j = first; j < last; ++j) {
      taus[j] = make_reflection(m, j, j);
      reflect(m, j, j, taus[j], m, j + 1, last);
    }
    reflect_by_block<T>({m, taus, 0}, first, last - first, true, m, last);
  }
  return taus;
}

/// The first rows of m, with zeros below the diagonal `[j + depth, j]`.
template <class T>
Dense<T> upper_part(const Dense<T>& m, int64_t rows, int64_t depth = 0) {
  Dense<T> out = Dense<T>::Zero(rows, m.cols());
  for (int64_t j = 0; j < m.cols(); ++j) {
    std::copy_n(&m(0, j), std::min(j + 1 + depth, rows), &out(0, j));
  }
  return out;
}

}  // namespace tapegrad::kernels
