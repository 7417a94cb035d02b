#include <algorithm>
#include <atomic>
#include <complex>

#include "ops/src/common/long_double.h"
#include "ops/src/common/subnormals.h"
#include "ops/src/linalg/kernels/precision.h"
#include "ops/src/linalg/kernels/small_batches.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

/// The lowest of the positions that threads report.
class FirstFailure {
 public:
  void report(int64_t position) {
    int64_t known = first_;
    while (position < known && !first_.compare_exchange_weak(known, position)) {
    }
  }
  std::optional<int64_t> position() const {
    return first_ == INT64_MAX ? std::nullopt : std::optional<int64_t>(first_);
  }

 private:
  std::atomic<int64_t> first_ = INT64_MAX;
};

/// False if the matrix is not positive definite, or too nearly so for single precision.
template <class T>
bool cholesky_of_hermitian_part(MatrixRows<T> a, int64_t n, bool lifts) {
  const PartOf<T> lift = lifts ? kLift<PartOf<StoredFor<T>>> : 1;
  const PartOf<T> half = lift * lift / 2;
  for_mirrored_pairs(a, n,
                     [=](T& lower, const T& upper) { lower = (lower + conjugated(upper)) * half; });
  for (int64_t i = 0; i < n; ++i) a[i][i] *= lift * lift;
  const auto eliminate = [=] {
    const FlushedSubnormals flushed(lifts);
    return eliminate_cholesky(a, n);
  };
  if constexpr (std::is_same_v<PartOf<T>, float>) {
    const Scratch<double> least(n);
    for (int64_t i = 0; i < n; ++i) least[i] = kLeastPivotShare * std::real(a[i][i]);
    if (!eliminate()) return false;
    for (int64_t i = 0; i < n; ++i) {
      if (std::norm(a[i][i]) < least[i]) return false;
    }
  } else if (!eliminate()) {
    return false;
  }
  const PartOf<T> drop = 1 / lift;
  for (int64_t i = 0; i < n; ++i) {
    if (lifts) std::transform(a[i], a[i] + i + 1, a[i], [=](T x) { return x * drop; });
    std::fill(a[i] + i + 1, a[i] + n, T{0});
  }
  return true;
}

/// Factors `values`, a new contiguous tensor, in place.
Factored cholesky_each(const Tensor& values, bool extended, bool lifts) {
  const int64_t n = values.size(-1);
  const int64_t count = values.numel() / (n * n);
  FirstFailure failure;
  visit_precision(values.dtype(), extended, [&]<class T>() {
    auto* const matrices = elements<StoredFor<T>>(values);
    split_matrices(count, n, 0, [&](int64_t first, int64_t last) {
      if constexpr (kHasSmallBatches<T>) {
        if (is_small_batch(count, n)) {
          const int64_t end = first + best_small_batch_kernels<T>().cholesky(
                                          matrices + first * n * n, n, last - first);
          if (end < last) failure.report(end);
          return;
        }
      }
      for (int64_t at = first; at < last; ++at) {
        auto* const a = matrices + at * n * n;
        if constexpr (kIsLongDouble<T>) {
          const ExtendedRow<StoredFor<T>> longer(a, n * n);
          if (!cholesky_of_hermitian_part<T>({longer.data(), n}, n, false))
            return failure.report(at);
          longer.store(a);
        } else if (!cholesky_of_hermitian_part<T>({a, n}, n, lifts)) {
          return failure.report(at);
        }
      }
    });
  });
  return {values, failure.position()};
}

}  // namespace

Factored cholesky(const Tensor& a, DType dtype) {
  if (a.numel() == 0) return {allocate(a.shape(), dtype), {}};
  // See Note [Lifting]. Tiny elements are then no reason to leave single precision.
  const bool is_large = a.size(-1) > kLargestAlwaysDouble;
  const auto can_lift = [](const Tensor& values) {
    const double lift = real_dtype(values.dtype()) == DType::Float32 ? kLift<float> : kLift<double>;
    return is_within(diagonals_of(values), {1 / (lift * lift), moderate(values.dtype(), 2).most});
  };
  if (is_large && real_dtype(dtype) != DType::Float64) {
    const Tensor values = copy_of(a, compute_dtype(dtype));
    if (const bool lifts = can_lift(values); lifts || suits_single_precision(dtype, a)) {
      Factored single = cholesky_each(values, false, lifts);
      if (!single.failure) return single;
    }
  }
  const Tensor values = copy_of(a, double_precision(dtype));
  const bool extended = has_extreme_row(a, values);
  return cholesky_each(values, extended, is_large && can_lift(values));
}

}  // namespace tapegrad::kernels
