// Eigen is slow to compile, so it sees only two element types and one kind of matrix.
#include "ops/src/linalg/kernels/factorization.h"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <complex>
#include <mutex>

#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

/// A copy of a row-major matrix. Eigen's bits depend on alignment, and a copy's is always the same.
template <class T>
class Workspace {
 public:
  Workspace(int64_t rows, int64_t columns)
      : space_(rows * columns), matrix_(Eigen::Map<Dense<T>>(space_.data(), rows, columns)) {}

  Eigen::Ref<Dense<T>>& matrix() { return matrix_; }

  /// Row i of `from` goes to row `permutation[i]`, or to row i.
  void load(const T* from, const int* permutation = nullptr) {
    for (int64_t i = 0; i < matrix_.rows(); ++i) {
      for (int64_t j = 0; j < matrix_.cols(); ++j)
        matrix_(permutation ? permutation[i] : i, j) = *from++;
    }
  }

  void store(T* to) const {
    for (int64_t i = 0; i < matrix_.rows(); ++i) {
      for (int64_t j = 0; j < matrix_.cols(); ++j) *to++ = matrix_(i, j);
    }
  }

 private:
  Scratch<T> space_;
  Eigen::Ref<Dense<T>> matrix_;
};

/// Factors its matrix in place.
template <class T>
using Lu = Eigen::PartialPivLU<Eigen::Ref<Dense<T>>>;

template <class T>
bool has_zero_pivot(const Eigen::Ref<Dense<T>>& factors) {
  for (int64_t i = 0; i < factors.rows(); ++i) {
    if (factors(i, i) == T{0}) return true;
  }
  return false;
}

/// Runs `body(first, last)`, which returns the position at which it failed, or else `last`.
template <class Body>
std::optional<int64_t> first_failure(int64_t count, int64_t n, int64_t columns, const Body& body) {
  std::mutex mutex;
  std::optional<int64_t> failure;
  const double each = 200 + 0.2 * static_cast<double>(n * n) * static_cast<double>(n + columns);
  split_work(count, each, [&](int64_t first, int64_t last) {
    const int64_t stopped = body(first, last);
    if (stopped == last) return;
    const std::scoped_lock lock(mutex);
    failure = std::min(stopped, failure.value_or(stopped));
  });
  return failure;
}

template <class T>
std::optional<int64_t> solve_each(const Tensor& a, const Tensor& b) {
  const int64_t n = a.size(-1);
  const int64_t columns = b.size(-1);
  const Shape batch = subshape(b.shape(), 0, b.ndim() - 2);
  const auto failure = first_failure(batch.numel(), n, columns, [&](int64_t at, int64_t last) {
    Workspace<T> factors(n, n);
    Workspace<T> solution(n, columns);
    while (at < last) {
      const T* matrix = matrix_at<T>(a, batch, at).data;
      factors.load(matrix);
      const Lu<T> lu(factors.matrix());
      if (has_zero_pivot<T>(factors.matrix())) break;
      for (; at < last && matrix_at<T>(a, batch, at).data == matrix; ++at) {
        T* values = elements<T>(b) + at * n * columns;
        solution.load(values, lu.permutationP().indices().data());
        factors.matrix().template triangularView<Eigen::UnitLower>().solveInPlace(
            solution.matrix());
        factors.matrix().template triangularView<Eigen::Upper>().solveInPlace(solution.matrix());
        solution.store(values);
      }
    }
    return at;
  });
  if (!failure) return failure;
  return (matrix_at<T>(a, batch, *failure).data - elements<T>(a)) / (n * n);
}

template <class T>
std::optional<int64_t> cholesky_each(const Tensor& a) {
  const int64_t n = a.size(-1);
  return first_failure(a.numel() / (n * n), n, 0, [&](int64_t at, int64_t last) {
    Workspace<T> factor(n, n);
    for (; at < last; ++at) {
      T* values = elements<T>(a) + at * n * n;
      factor.load(values);
      const Eigen::LLT<Eigen::Ref<Dense<T>>> llt(factor.matrix());
      // A NaN passes Eigen's test, and spreads to the last pivot.
      if (llt.info() != Eigen::Success || std::isnan(std::real(factor.matrix()(n - 1, n - 1))))
        break;
      factor.store(values);
      for (int64_t i = 0; i < n; ++i) std::fill_n(values + i * n + i + 1, n - i - 1, T{0});
    }
    return at;
  });
}

template <class T>
void slogdet_each(T* signs, double* logs, const Tensor& a) {
  const int64_t n = a.size(-1);
  first_failure(a.numel() / (n * n), n, 0, [&](int64_t at, int64_t last) {
    Workspace<T> factors(n, n);
    for (; at < last; ++at) {
      factors.load(elements<T>(a) + at * n * n);
      const Lu<T> lu(factors.matrix());
      T sign = static_cast<double>(lu.permutationP().determinant());
      logs[at] = 0;
      for (int64_t i = 0; i < n; ++i) {
        const T pivot = factors.matrix()(i, i);
        const double size = std::abs(pivot);
        sign *= std::isinf(size) ? T{std::copysign(1.0, std::real(pivot))} : pivot / size;
        logs[at] += std::log(size);
      }
      signs[at] = has_zero_pivot<T>(factors.matrix()) ? T{0} : sign;
    }
    return at;
  });
}

using Complex = std::complex<double>;

}  // namespace

std::optional<int64_t> solve_in_place(const Tensor& a, const Tensor& b) {
  return is_complex(a.dtype()) ? solve_each<Complex>(a, b) : solve_each<double>(a, b);
}

std::optional<int64_t> cholesky_in_place(const Tensor& a) {
  return is_complex(a.dtype()) ? cholesky_each<Complex>(a) : cholesky_each<double>(a);
}

void slogdet(const Tensor& sign, const Tensor& logabsdet, const Tensor& a) {
  auto* logs = elements<double>(logabsdet);
  if (is_complex(a.dtype())) return slogdet_each(elements<Complex>(sign), logs, a);
  slogdet_each(elements<double>(sign), logs, a);
}

}  // namespace tapegrad::kernels
