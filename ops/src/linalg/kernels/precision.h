#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <type_traits>

#include "ops/src/common/float_arrays.h"
#include "ops/src/linalg/kernels/elimination.h"
#include "ops/src/linalg/kernels/factorization.h"
#include "tensor/src/loops/magnitudes.h"

// What the factorizations share: see Note [Precision of factors].
namespace tapegrad::kernels {

/// In single precision, a pivot that is this much smaller than others has too few digits left.
inline constexpr double kLeastPivotShare = 0x1p-14;

template <class T>
inline constexpr bool kIsLongDouble = std::is_same_v<PartOf<T>, long double>;
/// The element type of the tensors that go with factors of type T.
template <class T>
using StoredFor = std::conditional_t<
    !kIsLongDouble<T>, T,
    std::conditional_t<std::is_floating_point_v<T>, double, std::complex<double>>>;

/// Calls `visit.template operator()<T>()` with the element type of `dtype`, or its `Extended`.
template <class Visit>
auto visit_precision(DType dtype, bool extended, const Visit& visit) {
  if (dtype == DType::Float32) return visit.template operator()<float>();
  if (dtype == DType::Complex64) return visit.template operator()<std::complex<float>>();
  if (is_complex(dtype)) {
    return extended ? visit.template operator()<std::complex<long double>>()
                    : visit.template operator()<std::complex<double>>();
  }
  return extended ? visit.template operator()<long double>() : visit.template operator()<double>();
}

template <class Visit>
auto visit_precision(const LuFactors& lu, const Visit& visit) {
  return visit_precision(lu.triangles.dtype(), lu.is_extended(), visit);
}

template <class T>
inline constexpr bool kHasSmallBatches = std::is_same_v<PartOf<T>, double>;

/// Whether the matrices are better off with a lane each.
inline bool is_small_batch(int64_t count, int64_t n, int64_t columns = 0) {
  return count >= 4 && n <= kLargestAlwaysDouble && columns <= 8;
}

inline Shape leading_axes(const Tensor& a) { return subshape(a.shape(), 0, a.ndim() - 2); }

/// Whether a row of `wide`, which is `a` in double precision, is so far from 1 that products of its
/// elements may leave the range.
inline bool has_extreme_row(const Tensor& a, const Tensor& wide) {
  const bool was_narrow = real_dtype(a.dtype()) != DType::Float64;
  if (is_within(wide, {was_narrow ? 0 : 0x1p-400, 0x1p400})) return false;
  const int64_t length = wide.size(-1) * (is_complex(wide.dtype()) ? 2 : 1);
  for (int64_t row = 0; row < wide.numel() / wide.size(-1); ++row) {
    const double* values = elements<double>(wide) + row * length;
    double size = 0;
    for (int64_t i = 0; i < length; ++i) size = std::max(size, std::abs(values[i]));
    if (size > 0x1p400 || (size > 0 && size < 0x1p-400)) return true;
  }
  return false;
}

}  // namespace tapegrad::kernels
