// Eigen is slow to compile, so it sees few element types and one kind of matrix.
#include "ops/src/linalg/kernels/factorization.h"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <complex>
#include <mutex>
#include <numeric>

#include "ops/src/common/long_double.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/core/dtypes.h"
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
  template <class Stored>
  void load(const Stored* from, const int* permutation = nullptr) {
    for (int64_t i = 0; i < matrix_.rows(); ++i) {
      for (int64_t j = 0; j < matrix_.cols(); ++j)
        matrix_(permutation ? permutation[i] : i, j) = *from++;
    }
  }

  template <class Stored>
  void store(Stored* to) const {
    for (int64_t i = 0; i < matrix_.rows(); ++i) {
      for (int64_t j = 0; j < matrix_.cols(); ++j) *to++ = static_cast<Stored>(matrix_(i, j));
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

/// T is a's element type, and Work what it is factored in.
template <class T, class Work>
std::optional<int64_t> solve_each(const Tensor& a, const Tensor& b) {
  const int64_t n = a.size(-1);
  const int64_t columns = b.size(-1);
  const Shape batch = subshape(b.shape(), 0, b.ndim() - 2);
  const auto failure = first_failure(batch.numel(), n, columns, [&](int64_t at, int64_t last) {
    Workspace<Work> factors(n, n);
    Workspace<Work> solution(n, columns);
    while (at < last) {
      const T* matrix = matrix_at<T>(a, batch, at).data;
      factors.load(matrix);
      const Lu<Work> lu(factors.matrix());
      if (has_zero_pivot<Work>(factors.matrix())) break;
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

/// Sets the lower triangle to that of `(a + a^H) / 2`, which neither overflows nor loses a
/// subnormal.
template <class T>
void make_hermitian(T* a, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      T& lower = a[i * n + j];
      const T upper = a[j * n + i];
      if constexpr (kIsComplex<T>) {
        lower = {std::midpoint(lower.real(), upper.real()),
                 std::midpoint(lower.imag(), -upper.imag())};
      } else {
        lower = std::midpoint(lower, upper);
      }
    }
  }
}

template <class T, class Work>
std::optional<int64_t> cholesky_each(const Tensor& a) {
  const int64_t n = a.size(-1);
  return first_failure(a.numel() / (n * n), n, 0, [&](int64_t at, int64_t last) {
    Workspace<Work> factor(n, n);
    for (; at < last; ++at) {
      T* values = elements<T>(a) + at * n * n;
      make_hermitian(values, n);
      factor.load(values);
      const Eigen::LLT<Eigen::Ref<Dense<Work>>> llt(factor.matrix());
      // A NaN passes Eigen's test, and spreads to the last pivot.
      if (llt.info() != Eigen::Success || std::isnan(std::real(factor.matrix()(n - 1, n - 1))))
        break;
      factor.store(values);
      for (int64_t i = 0; i < n; ++i) std::fill_n(values + i * n + i + 1, n - i - 1, T{0});
    }
    return at;
  });
}

template <class T, class Work>
void slogdet_each(T* signs, double* logs, const Tensor& a) {
  const int64_t n = a.size(-1);
  first_failure(a.numel() / (n * n), n, 0, [&](int64_t at, int64_t last) {
    Workspace<Work> factors(n, n);
    for (; at < last; ++at) {
      factors.load(elements<T>(a) + at * n * n);
      const Lu<Work> lu(factors.matrix());
      Work sign = static_cast<double>(lu.permutationP().determinant());
      logs[at] = 0;
      for (int64_t i = 0; i < n; ++i) {
        const Work pivot = factors.matrix()(i, i);
        const auto size = std::abs(pivot);
        sign *= std::isinf(size) ? Work(std::signbit(std::real(pivot)) ? -1 : 1) : pivot / size;
        logs[at] += static_cast<double>(std::log(size));
      }
      signs[at] = has_zero_pivot<Work>(factors.matrix()) ? T{0} : static_cast<T>(sign);
    }
    return at;
  });
}

/// Eigen squares complex pivots and takes reciprocals of real ones, which fails far from 1.
template <class T>
bool has_extreme_row(const Tensor& a) {
  const int64_t n = a.size(-1);
  const T* const end = elements<T>(a) + a.numel();
  for (const T* row = elements<T>(a); row != end; row += n) {
    const double size = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, 1>>(row, n).squaredNorm();
    if (size > 0x1p800) return true;
    if (size < 0x1p-800 && std::any_of(row, row + n, [](T x) { return x != T{0}; })) return true;
  }
  return false;
}

/// Calls `visit.template operator()<T, Work>()`.
template <class Visit>
auto visit_factoring(const Tensor& a, const Visit& visit) {
  const auto choose = [&]<class T>() {
    return has_extreme_row<T>(a) ? visit.template operator()<T, Extended<T>>()
                                 : visit.template operator()<T, T>();
  };
  return is_complex(a.dtype()) ? choose.template operator()<std::complex<double>>()
                               : choose.template operator()<double>();
}

}  // namespace

std::optional<int64_t> solve_in_place(const Tensor& a, const Tensor& b) {
  return visit_factoring(a, [&]<class T, class Work>() { return solve_each<T, Work>(a, b); });
}

std::optional<int64_t> cholesky_in_place(const Tensor& a) {
  return visit_factoring(a, [&]<class T, class Work>() { return cholesky_each<T, Work>(a); });
}

void slogdet(const Tensor& sign, const Tensor& logabsdet, const Tensor& a) {
  visit_factoring(a, [&]<class T, class Work>() {
    slogdet_each<T, Work>(elements<T>(sign), elements<double>(logabsdet), a);
  });
}

}  // namespace tapegrad::kernels
