#include "grad_ops/src/linalg/kernels/diagonal_form.h"

#include <algorithm>
#include <cmath>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/long_double.h"
#include "ops/src/linalg/kernels/elimination.h"
#include "ops/src/linalg/kernels/factorization.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad::kernels {
namespace {

/// Reduces `a` to its diagonal. `left` and the transpose of `right` start as identities, and
/// undergo what a's rows and columns do. Returns the determinant of the swaps.
template <class T>
int eliminate_completely(MatrixRows<T> a, MatrixRows<T> left, MatrixRows<T> right, int64_t n) {
  const auto subtract_row = [](T* row, T weight, const T* other, int64_t count) {
    for (int64_t j = 0; weight != T{0} && j < count; ++j) row[j] -= weight * other[j];
  };
  int sign = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t row = k, column = k;
    PartOf<T> largest = 0;
    for (int64_t i = k; i < n; ++i) {
      for (int64_t j = k; j < n; ++j) {
        if (size_of(a[i][j]) <= largest) continue;
        largest = size_of(a[i][j]);
        row = i;
        column = j;
      }
    }
    if (largest == 0) break;
    if ((row == k) != (column == k)) sign = -sign;
    for (int64_t i = 0; i < n; ++i) {
      std::swap(a[k][i], a[row][i]);
      std::swap(left[k][i], left[row][i]);
      std::swap(right[k][i], right[column][i]);
    }
    for (int64_t i = k; i < n; ++i) std::swap(a[i][k], a[i][column]);
    for (int64_t i = k + 1; i < n; ++i) {
      const T weight = a[i][k] / a[k][k];
      subtract_row(a[i] + k + 1, weight, a[k] + k + 1, n - k - 1);
      subtract_row(left[i], weight, left[k], n);
      subtract_row(right[i], a[k][i] / a[k][k], right[k], n);
    }
  }
  return sign;
}

/// Zeros are counted and not multiplied, and the exponent is kept apart.
template <class T, class Work>
void store_minors(MatrixRows<T> minors, MatrixRows<Work> a, int64_t n, int sign) {
  const auto is_zero = [=](int64_t i) { return int64_t{a[i][i] == Work{0}}; };
  const auto factor = [=](int64_t i) {
    return is_zero(i) != 0 ? Extended<T>{1} : Extended<T>{a[i][i]};
  };
  ScaledProduct<Extended<T>> all{static_cast<Extended<T>>(sign)};
  int64_t zeros = 0;
  for (int64_t i = 0; i < n; ++i) {
    all.multiply(factor(i));
    zeros += is_zero(i);
  }
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      ScaledProduct<Extended<T>> rest = all;
      rest.fraction = rest.fraction / (i == j ? factor(i) : factor(i) * factor(j));
      const bool vanishes = zeros > is_zero(i) + (i == j ? 0 : is_zero(j));
      minors[i][j] = minors[j][i] = vanishes ? T{0} : static_cast<T>(rest.value());
    }
  }
}

/// `form.minors` starts as the matrices, and `form.right` is left transposed.
template <class T, class Work>
void find_diagonal_forms(const DiagonalForm& form) {
  const int64_t n = form.minors.size(-1), size = n * n;
  const auto each = static_cast<double>(40 + 2 * n * size);
  split_work<RangeBody>(form.minors.numel() / size, each, [&](int64_t first, int64_t last) {
    const Scratch<Work> a(size), left(size), right(size);
    for (int64_t at = first * size; at < last * size; at += size) {
      T* const minors = elements<T>(form.minors) + at;
      std::copy_n(minors, size, a.data());
      for (const Scratch<Work>* identity : {&left, &right}) {
        std::fill_n(identity->data(), size, 0);
        for (int64_t i = 0; i < size; i += n + 1) identity->data()[i] = 1;
      }
      if (std::all_of(minors, minors + size, [](T x) { return std::isfinite(size_of(x)); })) {
        const MatrixRows<Work> rows{a.data(), n};
        store_minors<T>({minors, n}, rows, n,
                        eliminate_completely(rows, {left.data(), n}, {right.data(), n}, n));
      } else {
        std::fill_n(minors, size, NAN);
        std::fill_n(left.data(), size, NAN);
      }
      const auto rounded = [](Work x) { return static_cast<T>(x); };
      std::transform(left.data(), left.data() + size, elements<T>(form.left) + at, rounded);
      std::transform(right.data(), right.data() + size, elements<T>(form.right) + at, rounded);
    }
  });
}

/// Long double keeps small whole numbers exact, and extreme ones in range, but is slow.
template <class T>
void find_in_enough_precision(const DiagonalForm& form) {
  form.minors.size(-1) > kLargestAlwaysDouble&& is_moderate(form.minors, 4)
      ? find_diagonal_forms<T, T>(form)
      : find_diagonal_forms<T, Extended<T>>(form);
}

}  // namespace

DiagonalForm diagonal_form(const Tensor& a) {
  const DType dtype = double_precision(a.dtype());
  DiagonalForm form{allocate(a.shape(), dtype), allocate(a.shape(), dtype), copy_of(a, dtype)};
  is_complex(dtype) ? find_in_enough_precision<std::complex<double>>(form)
                    : find_in_enough_precision<double>(form);
  form.right = contiguous_swapaxes(form.right, -2, -1);
  return form;
}

}  // namespace tapegrad::kernels
