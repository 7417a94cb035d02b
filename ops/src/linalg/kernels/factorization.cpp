#include "ops/src/linalg/kernels/factorization.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <complex>
#include <numeric>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/long_double.h"
#include "ops/src/linalg/kernels/elimination.h"
#include "ops/src/linalg/kernels/precision.h"
#include "ops/src/linalg/kernels/small_batches.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

template <class T>
bool has_safe_pivots(MatrixRows<T> factors, int64_t n) {
  constexpr bool kIsSingle = std::is_same_v<PartOf<T>, float>;
  if constexpr (kIsLongDouble<T>) return true;
  PartOf<T> least = INFINITY;
  PartOf<T> most = 0;
  for (int64_t i = 0; i < n; ++i) {
    const PartOf<T> size = size_of(factors[i][i]);
    if (!kIsSingle && size == 0) continue;
    least = std::min(least, size);
    most = std::max(most, size);
  }
  if (kIsSingle) return least >= kLeastPivotShare * most && least > 0x1p-40 && most < 0x1p40;
  return least > 0x1p-450 && most < 0x1p450;
}

/// Factors `values`, a new contiguous tensor, in place or else in long double. Gives nothing if the
/// pivots call for more precision.
std::optional<LuFactors> try_lu(const Tensor& values, bool extended) {
  const int64_t n = values.size(-1);
  const int64_t count = values.numel() / (n * n);
  const Shape rows = subshape(values.shape(), 0, values.ndim() - 1);
  constexpr int64_t kDoublesEach = sizeof(long double) / sizeof(double);
  LuFactors lu{extended ? allocate(rows + Shape{n * kDoublesEach}, values.dtype()) : values,
               allocate(rows, DType::Int32)};
  std::atomic<bool> safe = true;
  visit_precision(values.dtype(), extended, [&]<class T>() {
    T* triangles = reinterpret_cast<T*>(bytes_of(lu.triangles));
    int32_t* pivots = elements<int32_t>(lu.pivots);
    if (extended) std::copy_n(elements<StoredFor<T>>(values), values.numel(), triangles);
    split_matrices(count, n, 0, [&](int64_t first, int64_t last) {
      const bool in_lanes = kHasSmallBatches<T> && is_small_batch(count, n);
      if constexpr (kHasSmallBatches<T>) {
        if (in_lanes) {
          best_small_batch_kernels<T>().lu(triangles + first * n * n, pivots + first * n, n,
                                           last - first);
        }
      }
      for (int64_t at = first; at < last && safe; ++at) {
        const MatrixRows<T> matrix{triangles + at * n * n, n};
        if (!in_lanes) eliminate_lu(matrix, n, pivots + at * n);
        if (!has_safe_pivots(matrix, n)) safe = false;
      }
    });
  });
  return safe ? std::optional(std::move(lu)) : std::nullopt;
}

/// See Note [Precision of factors].
LuFactors factor_lu(const Tensor& a, DType dtype, bool try_single) {
  if (try_single) {
    if (auto lu = try_lu(copy_of(a, compute_dtype(dtype)), false)) return std::move(*lu);
  }
  const DType wide = double_precision(dtype);
  if (const Tensor values = copy_of(a, wide); !has_extreme_row(a, values)) {
    if (auto lu = try_lu(values, false)) return std::move(*lu);
  }
  return try_lu(copy_of(a, wide), true).value_or(LuFactors());
}

/// Swaps the columns of x as the factoring swapped rows, in reverse.
template <class T>
void unswap_columns(MatrixRows<T> x, int64_t n, const int32_t* pivots) {
  constexpr int64_t kBand = 8;
  split_work<RangeBody>(
      ceil_div(n, kBand), 4.0 * static_cast<double>(n), [=](int64_t first, int64_t last) {
        for (int64_t top = first * kBand; top < std::min(last * kBand, n); top += kBand) {
          const int64_t bottom = std::min(top + kBand, n);
          for (int64_t j = n - 2; j >= 0; --j) {
            for (int64_t i = top; i < bottom; ++i) std::swap(x[i][j], x[i][pivots[j]]);
          }
        }
      });
}

template <class T>
void solve_with_lu(Matrix<T> factors, const int32_t* pivots, int64_t n, MatrixRows<T> x,
                   int64_t columns, SolveForm form) {
  const Triangle<T> lower{.matrix = factors, .size = n, .unit = true};
  const Triangle<T> upper{.matrix = factors, .size = n, .upper = true};
  const auto swap_row = [&](int64_t i) {
    T* const other = x[pivots[i]];
    for (int64_t j = 0; j < columns; ++j) std::swap(x[i][j], other[j]);
  };
  // A multiple of the identity commutes with the swaps, which can then wait.
  const bool skips_zeros = form.scaled_identity && n > kLargestAlwaysDouble;
  for (int64_t i = 0; !form.adjoint && !skips_zeros && i + 1 < n; ++i) swap_row(i);
  const Triangle<T> first = form.adjoint ? upper.adjoint() : lower;
  skips_zeros ? solve_triangle_for_lower(first, x) : solve_triangle(first, x, columns);
  solve_triangle(form.adjoint ? lower.adjoint() : upper, x, columns);
  for (int64_t i = n - 2; form.adjoint && i >= 0; --i) swap_row(i);
  if (!form.adjoint && skips_zeros) unswap_columns(x, n, pivots);
}

/// The position in `from` of what is at `position` once that is broadcast to `to`.
int64_t position_before_broadcast(const Shape& from, const Shape& to, int64_t position) {
  int64_t source = 0;
  for (int64_t back = 1, step = 1; back <= from.ndim(); step *= from[-back++]) {
    source += position % from[-back] * step;
    position /= to[-back];
  }
  return source;
}

std::optional<int64_t> first_singular(const LuFactors& lu) {
  const int64_t n = lu.pivots.size(-1);
  return visit_precision(lu, [&]<class T>() -> std::optional<int64_t> {
    const T* factors = reinterpret_cast<const T*>(bytes_of(lu.triangles));
    for (int64_t at = 0, count = lu.pivots.numel() / n; at < count; ++at, factors += n * n) {
      for (int64_t i = 0; i < n; ++i) {
        if (factors[i * n + i] == T{0}) return at;
      }
    }
    return std::nullopt;
  });
}

Factored solve_each(const LuFactors& lu, const Tensor& b, const Shape& shape, SolveForm form) {
  if (const auto failure = first_singular(lu)) return {{}, failure};
  const int64_t n = shape[-2];
  const int64_t columns = shape[-1];
  const Tensor out = allocate(shape, lu.triangles.dtype());
  copy(out, b);
  const Shape own_batch = leading_axes(lu.triangles);
  const Shape batch = leading_axes(out);
  const int64_t count = batch.numel();
  const bool broadcasts = own_batch.numel() != count;
  visit_precision(lu, [&]<class T>() {
    const T* triangles = reinterpret_cast<const T*>(bytes_of(lu.triangles));
    const int32_t* pivots = elements<int32_t>(lu.pivots);
    auto* const solutions = elements<StoredFor<T>>(out);
    split_matrices(count, n, columns, [&](int64_t first, int64_t last) {
      if constexpr (kHasSmallBatches<T>) {
        if (!broadcasts && is_small_batch(count, n, columns)) {
          return best_small_batch_kernels<T>().solve(triangles + first * n * n, pivots + first * n,
                                                     form.adjoint, solutions + first * n * columns,
                                                     n, columns, last - first);
        }
      }
      for (int64_t at = first; at < last; ++at) {
        const int64_t source = broadcasts ? position_before_broadcast(own_batch, batch, at) : at;
        const Matrix<T> factors{triangles + source * n * n, n, 1};
        auto* const x = solutions + at * n * columns;
        if constexpr (kIsLongDouble<T>) {
          const ExtendedRow<StoredFor<T>> longer(x, n * columns);
          solve_with_lu<T>(factors, pivots + source * n, n, {longer.data(), columns}, columns,
                           form);
          longer.store(x);
        } else {
          solve_with_lu<T>(factors, pivots + source * n, n, {x, columns}, columns, form);
        }
      }
    });
  });
  return {out, {}};
}

/// Returns the sign and the logarithm of the magnitude.
template <class T>
std::pair<T, double> determinant_of(const T* factors, const int32_t* pivots, int64_t n) {
  T sign = 1;
  double logarithm = 0;
  // Safe pivots are multiplied up for as long as that is safe too, to save on logarithms.
  PartOf<T> product = 1;
  bool is_singular = false;
  for (int64_t i = 0; i < n; ++i) {
    const T pivot = factors[i * n + i];
    PartOf<T> size = 0;
    if constexpr (std::is_floating_point_v<T> || kIsLongDouble<T>) {
      size = std::abs(pivot);
    } else {
      size = std::sqrt(pivot.real() * pivot.real() + pivot.imag() * pivot.imag());
    }
    const T unit = std::isinf(size) ? std::copysign(PartOf<T>{1}, std::real(pivot)) : pivot / size;
    sign *= unit * static_cast<PartOf<T>>(1 - 2 * static_cast<int>(pivots[i] != i));
    is_singular = is_singular || size == 0;
    product *= size;
    if (i + 1 < n && product > 0x1p-60F && product < 0x1p60F) continue;
    logarithm += static_cast<double>(std::log(std::common_type_t<PartOf<T>, double>{product}));
    product = 1;
  }
  return {is_singular ? T{0} : sign, logarithm};
}

}  // namespace

DType double_precision(DType dtype) {
  return is_complex(dtype) ? DType::Complex128 : DType::Float64;
}

Tensor diagonals_of(const Tensor& a) {
  Layout layout = layout_of(a);
  layout.strides[-2] += layout.strides[-1];
  layout.shape[-1] = 1;
  return alias(a, std::move(layout));
}

bool suits_single_precision(DType dtype, const Tensor& a, const Tensor& b) {
  // A floating or complex operand is then no wider than the result.
  const auto is_safe = [](const Tensor& x) {
    return !x.defined() || !is_differentiable(x.dtype()) || is_moderate(x, 2);
  };
  return real_dtype(dtype) != DType::Float64 && a.size(-1) > kLargestAlwaysDouble && is_safe(a) &&
         is_safe(b);
}

Factored solve(const Tensor& a, LuFactors& lu, const Tensor& b, DType dtype, SolveForm form) {
  const Shape shape =
      broadcast_shapes(leading_axes(a), leading_axes(b)) + Shape{b.size(-2), b.size(-1)};
  if (shape.numel() == 0) return {allocate(shape, dtype), {}};
  if (form.triangle) return solve_with_triangles(a, b, shape, dtype, form);
  const auto is_single = [&] { return real_dtype(lu.triangles.dtype()) == DType::Float32; };
  if (!lu.triangles.defined()) {
    lu = factor_lu(a, dtype, suits_single_precision(dtype, a, b));
  } else if (is_single() && !is_moderate(b, 2)) {
    lu = factor_lu(a, dtype, false);
  }
  Factored solution = solve_each(lu, b, shape, form);
  if (!is_single() || all_finite(solution.values)) return solution;
  lu = factor_lu(a, dtype, false);
  return solve_each(lu, b, shape, form);
}

Tensor det(const Tensor& a, LuFactors& lu, DType dtype, Tensor* exponents) {
  const Shape batch = leading_axes(a);
  if (a.numel() == 0) return filled(batch, 1, double_precision(dtype));
  if (!lu.triangles.defined()) lu = factor_lu(a, dtype, suits_single_precision(dtype, a));
  Tensor out = allocate(batch, double_precision(dtype));
  if (exponents != nullptr) *exponents = allocate(batch, DType::Float64);
  double* const powers = exponents != nullptr ? elements<double>(*exponents) : nullptr;
  const int64_t n = a.size(-1);
  visit_precision(lu, [&]<class T>() {
    using Result = std::conditional_t<std::is_floating_point_v<T>, double, std::complex<double>>;
    using Wide = std::conditional_t<kIsLongDouble<T>, T, Result>;
    const T* triangles = reinterpret_cast<const T*>(bytes_of(lu.triangles));
    const int32_t* pivots = elements<int32_t>(lu.pivots);
    Result* const results = elements<Result>(out);
    split_work<RangeBody>(
        batch.numel(), static_cast<double>(2 * n), [=](int64_t first, int64_t last) {
          for (int64_t at = first; at < last; ++at) {
            ScaledProduct<Wide> product;
            bool is_singular = false;
            for (int64_t i = 0; i < n; ++i) {
              const Wide pivot = triangles[(at * n + i) * n + i];
              product.multiply(pivot *
                               static_cast<PartOf<Wide>>(1 - 2 * int{pivots[at * n + i] != i}));
              is_singular = is_singular || pivot == Wide{0};
            }
            const Wide value = powers != nullptr ? product.fraction : product.value();
            results[at] = is_singular ? Result{0} : static_cast<Result>(value);
            if (powers != nullptr) powers[at] = static_cast<double>(product.exponent);
          }
        });
  });
  return out;
}

Determinants slogdet(const Tensor& a, DType dtype) {
  const Shape batch = leading_axes(a);
  if (a.numel() == 0) return {filled(batch, 1, dtype), filled(batch, 0, DType::Float64), {}};
  LuFactors lu = factor_lu(a, dtype, suits_single_precision(dtype, a));
  const Tensor sign = allocate(batch, lu.triangles.dtype());
  const Tensor logabsdet = allocate(batch, DType::Float64);
  const int64_t n = a.size(-1);
  visit_precision(lu, [&]<class T>() {
    const T* triangles = reinterpret_cast<const T*>(bytes_of(lu.triangles));
    const int32_t* pivots = elements<int32_t>(lu.pivots);
    auto* const signs = elements<StoredFor<T>>(sign);
    auto* const logarithms = elements<double>(logabsdet);
    split_work<RangeBody>(
        batch.numel(), static_cast<double>(10 + 3 * n), [=](int64_t first, int64_t last) {
          for (int64_t at = first; at < last; ++at) {
            const auto found = determinant_of(triangles + at * n * n, pivots + at * n, n);
            signs[at] = static_cast<StoredFor<T>>(found.first);
            logarithms[at] = found.second;
          }
        });
  });
  return {sign, logabsdet, std::move(lu)};
}

}  // namespace tapegrad::kernels
