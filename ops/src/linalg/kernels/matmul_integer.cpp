#include <algorithm>
#include <cmath>

#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Multiplies in Float64, whose kernels are many times faster, unless a sum might be rounded there.
bool try_in_float64(const Tensor& out, const Tensor& a, const Tensor& b) {
  const Magnitudes exact{.most = std::sqrt(0x1p52 / static_cast<double>(a.size(-1)))};
  const Tensor left = copy_of(a, DType::Float64);
  if (!is_within(left, exact)) return false;
  const Tensor right = copy_of(b, DType::Float64);
  if (!is_within(right, exact)) return false;
  const Tensor sums = matmul({left}, {right});
  copy(alias(out, layout_of(sums)), sums);
  return true;
}

/// T is unsigned, which wraps where a signed type would overflow, and gives the same bits.
template <class T>
[[gnu::noinline]] void multiply_wrapping(T* out, Matrix<T> a, Matrix<T> b, int64_t depth,
                                         int64_t columns) {
  using Wide = std::common_type_t<T, unsigned>;
  if (b.column_step == 1 && columns >= 4) {
    std::fill_n(out, columns, T{0});
    for (int64_t k = 0; k < depth; ++k) {
      const Wide left = *a.from(0, k).data;
      const T* right = b.from(k, 0).data;
      for (int64_t j = 0; j < columns; ++j) out[j] = static_cast<T>(out[j] + left * right[j]);
    }
    return;
  }
  for (int64_t j = 0; j < columns; ++j) {
    Wide sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += Wide{*a.from(0, k).data} * *b.from(k, j).data;
    out[j] = static_cast<T>(sum);
  }
}

template <class T>
void multiply_integer_rows(const Tensor& out, const Shape& batch, const Tensor& a,
                           const Tensor& b) {
  const int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  const auto matrix = [&](const Tensor& x, int64_t position) {
    const AnyMatrix m = any_matrix_at(x, batch, position);
    return Matrix<T>{reinterpret_cast<const T*>(m.data), m.row_step, m.column_step};
  };
  const double each = 0.4 * static_cast<double>(depth * columns) + 5;
  split_work(batch.numel() * rows, each, [&](int64_t at, int64_t last) {
    while (at < last) {
      const Matrix<T> left = matrix(a, at / rows);
      const Matrix<T> right = matrix(b, at / rows);
      for (int64_t row = at % rows; row < rows && at < last; ++row, ++at) {
        multiply_wrapping(elements<T>(out) + at * columns, left.from(row, 0), right, depth,
                          columns);
      }
    }
  });
}

}  // namespace

void integer_matmul(const Tensor& out, const Shape& batch, const Tensor& a, const Tensor& b) {
  // The casts pay only if each element is used many times. A Bool is true if its sum is not zero.
  const bool is_large = std::min({a.size(-2), a.size(-1), b.size(-1)}) >= 16;
  if ((is_large || out.dtype() == DType::Bool) && try_in_float64(out, a, b)) return;
  switch (element_size(out.dtype())) {
    case 1: return multiply_integer_rows<uint8_t>(out, batch, a, b);
    case 2: return multiply_integer_rows<uint16_t>(out, batch, a, b);
    case 4: return multiply_integer_rows<uint32_t>(out, batch, a, b);
    default: return multiply_integer_rows<uint64_t>(out, batch, a, b);
  }
}

}  // namespace tapegrad::kernels
