#include <algorithm>

#include "ops/src/arrays/kernels/triangle.h"
#include "ops/src/common/long_double.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "ops/src/linalg/kernels/precision.h"

namespace tapegrad::kernels {
namespace {

/// Solves with one triangle of each matrix, in `dtype` or else in long double.
Tensor substitute_each(const Tensor& a, const Tensor& b, const Shape& shape, SolveForm form,
                       DType dtype, bool extended) {
  const int64_t n = shape[-2];
  const int64_t columns = shape[-1];
  const bool is_usable = a.dtype() == dtype && (a.strides()[-1] == 1 || a.strides()[-2] == 1);
  const Tensor matrices = is_usable && !extended ? a : as_contiguous(a, dtype);
  Tensor out = allocate(shape, dtype);
  copy(out, b);
  const Shape batch = leading_axes(out);
  visit_precision(dtype, extended, [&]<class T>() {
    using Stored = StoredFor<T>;
    const auto substitute = [&](Matrix<T> matrix, T* x) {
      const Triangle<T> triangle{matrix, n, form.triangle->upper, form.triangle->unit};
      solve_triangle<T>(form.adjoint ? triangle.adjoint() : triangle, {x, columns}, columns);
    };
    Stored* const solutions = elements<Stored>(out);
    split_matrices(batch.numel(), n, columns, [&](int64_t first, int64_t last) {
      for (int64_t at = first; at < last; ++at) {
        const Matrix<Stored> matrix = any_matrix_at(matrices, batch, at).as<Stored>();
        Stored* const x = solutions + at * n * columns;
        if constexpr (kIsLongDouble<T>) {
          const ExtendedRow<Stored> longer(x, n * columns);
          substitute({ExtendedRow<Stored>(matrix.data, n * n).data(), n, 1}, longer.data());
          longer.store(x);
        } else {
          substitute(matrix, x);
        }
      }
    });
  });
  return out;
}

}  // namespace

/// Substitution is stable in any precision, so only the range calls for a wider one.
Factored solve_with_triangles(const Tensor& a, const Tensor& b, const Shape& shape, DType dtype,
                              SolveForm form) {
  const DType narrow = compute_dtype(dtype);
  const DType wide = double_precision(dtype);
  bool is_plain = true;
  if (!form.triangle->unit) {
    const Tensor pivots = copy_of(diagonals_of(a), narrow);
    Magnitudes safe = moderate(narrow, 4);
    safe.or_zero = is_complex(narrow);
    is_plain = is_within(pivots, safe);
    if (!is_plain || safe.or_zero) {
      const Tensor flags = copy_of(pivots, DType::Bool);
      const bool* first = elements<bool>(flags);
      const int64_t zero = std::find(first, first + flags.numel(), false) - first;
      if (zero < flags.numel()) return {{}, zero / a.size(-1)};
    }
  }
  if (is_plain) {
    Tensor quick = substitute_each(a, b, shape, form, narrow, false);
    if (all_finite(quick)) return {std::move(quick), {}};
  }
  // Long double is very slow on infinities and NaNs.
  const auto reads_finite_numbers = [&] {
    const Tensor read = triangle_of(a, form.triangle->offset(), !form.triangle->upper);
    return all_finite(as_contiguous(b, wide)) && all_finite(as_contiguous(read, wide));
  };
  const bool extended =
      narrow == wide && (a.size(-1) <= kLargestAlwaysDouble || reads_finite_numbers());
  return {substitute_each(a, b, shape, form, wide, extended), {}};
}

}  // namespace tapegrad::kernels
