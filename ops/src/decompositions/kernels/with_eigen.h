#pragma once

// A program may use Eigen too, in another version or with other vector instructions. The linker
// must not take its instantiations for ours.
#define Eigen tapegrad_eigen  // NOLINT(readability-identifier-naming)
#define EIGEN_DONT_PARALLELIZE
// Otherwise the sizes of the caches would choose the order of its sums.
#define EIGEN_NO_CPUID

#include <Eigen/Core>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <complex>
#include <new>
#include <numeric>
#include <utility>
#include <vector>

#include "ops/src/decompositions/kernels/factors.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/threads/parallel.h"

// What the kernels share. One thread decomposes a matrix, in memory that Eigen has aligned, so the
// bits are always the same.
namespace tapegrad::kernels {

template <class T>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
template <class T>
using Column = Eigen::Matrix<T, Eigen::Dynamic, 1>;

/// The end of a column. One type for all such parts means few of Eigen's templates to instantiate.
template <class T>
Eigen::Map<Column<T>> rows_from(const Dense<T>& m, int64_t row, int64_t column) {
  return {const_cast<T*>(m.data()) + column * m.rows() + row, m.rows() - row};
}

/// `to += factor * from`, over the length of `to`.
inline void add_multiple(Eigen::Map<Column<double>> to, double factor, const double* from) {
  to += factor * Eigen::Map<const Column<double>>(from, to.size());
}

/// By parts, since Eigen's loop is several times slower.
inline void add_multiple(Eigen::Map<Column<std::complex<double>>> to, std::complex<double> factor,
                         const std::complex<double>* from) {
  auto* __restrict y = reinterpret_cast<double*>(to.data());
  const auto* __restrict x = reinterpret_cast<const double*>(from);
  const double along = factor.real(), across = factor.imag();
  for (int64_t i = 0; i < 2 * to.size(); i += 2) {
    y[i] += along * x[i] - across * x[i + 1];
    y[i + 1] += along * x[i + 1] + across * x[i];
  }
}

/// A stack of matrices or of vectors, for a worker to read or write.
template <class T>
class Stack {
 public:
  Stack(const Tensor& x, int64_t rank)
      : first_(elements_or_null<T>(x)),
        rows_(x.defined() ? x.size(-rank) : 0),
        columns_(x.defined() && rank == 2 ? x.size(-1) : 1) {}

  bool is_wanted() const { return first_ != nullptr; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  auto operator[](int64_t position) const {
    using ByRows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<ByRows>(first_ + position * rows_ * columns_, rows_, columns_);
  }

 private:
  T* first_;
  int64_t rows_;
  int64_t columns_;
};

/// Calls `decompose(position)` for each matrix of `a`. It returns false if it did not converge.
inline void for_each_matrix(const Tensor& a, FunctionRef<bool(int64_t)> decompose) {
  const int64_t size = a.size(-2) * a.size(-1);
  const auto side = static_cast<double>(std::min(a.size(-2), a.size(-1)));
  std::atomic<bool> converged = true;
  std::atomic<bool> had_memory = true;
  split_work(a.numel() / size, 300 + static_cast<double>(size) * (20 + side),
             [&](int64_t begin, int64_t end) {
               try {
                 for (int64_t position = begin; position < end; ++position) {
                   if (!decompose(position)) converged = false;
                 }
               } catch (const std::bad_alloc&) {
                 had_memory = false;
               }
             });
  if (!had_memory) {
    fail<OutOfMemoryError>("there is no room to decompose a, of shape ", a.shape(),
                           "; free some memory, or ask for fewer vectors");
  }
  if (!converged) {
    fail<ValueError>("the iteration did not converge for a, of shape ", a.shape(),
                     "; perturb it slightly");
  }
}

template <class T>
inline constexpr int64_t kRealParts = is_complex(dtype_of<T>) ? 2 : 1;

template <class T>
void scale_by_power_of_two(T* x, int64_t count, int exponent) {
  auto* parts = reinterpret_cast<double*>(x);
  // The whole power may be out of range.
  const double half = std::ldexp(1.0, exponent / 2);
  const double rest = std::ldexp(1.0, exponent - exponent / 2);
  for (int64_t i = 0; i < count * kRealParts<T>; ++i) {
    parts[i] = parts[i] * half * rest;
  }
}

/// Brings the largest element near one, so that squares stay in range. Returns the exponent that
/// undoes it.
template <class T>
int scale_near_one(T* x, int64_t count) {
  const Eigen::Map<Eigen::ArrayXd> parts(reinterpret_cast<double*>(x), count * kRealParts<T>);
  int exponent = 0;
  std::frexp(parts.abs().maxCoeff(), &exponent);
  scale_by_power_of_two(x, count, -exponent);
  return exponent;
}

/// The positions below `count`, by ascending `key(position)` and then in their own order.
template <class Key>
std::vector<int64_t> order_by(int64_t count, const Key& key) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t at) { return std::pair(key(at), at); });
  return order;
}

/// Makes the pivot of a column real and positive. Returns what it multiplied the column by.
template <class T>
T fix_phase(Dense<T>& vectors, int64_t column) {
  int64_t pivot = 0;
  double largest = 0;
  for (int64_t row = 0; row < vectors.rows(); ++row) {
    const double weight = pivot_weight(static_cast<double>(row), vectors.rows());
    const double square = std::norm(vectors(row, column)) * weight * weight;
    if (square > largest) largest = square, pivot = row;
  }
  const double size = std::abs(vectors(pivot, column));
  const T phase = Eigen::numext::conj(vectors(pivot, column)) / size;
  rows_from(vectors, 0, column) *= phase;
  vectors(pivot, column) = size;
  return phase;
}

}  // namespace tapegrad::kernels
