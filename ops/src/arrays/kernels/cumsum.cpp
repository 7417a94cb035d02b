#include "ops/src/arrays/kernels/cumsum.h"

#include <algorithm>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// How many neighbouring sums are computed together.
constexpr int64_t kLanes = 256;

/// `from` and `to`, which may be one array, are [outer, length, inner].
template <class T, class Sum>
void scan(const T* from, T* to, int64_t outer, int64_t length, int64_t inner) {
  const int64_t groups = ceil_div(inner, kLanes);
  const auto cost = static_cast<double>(length * std::min(inner, kLanes));
  split_work(outer * groups, cost, [=](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first_lane = item % groups * kLanes;
      const int64_t lanes = std::min(kLanes, inner - first_lane);
      int64_t at = item / groups * length * inner + first_lane;
      if (inner == 1) {
        Sum sum = to[at] = from[at];
        for (int64_t i = 1; i < length; ++i) to[at + i] = static_cast<T>(sum += from[at + i]);
        continue;
      }
      Sum sums[kLanes];
      for (int64_t lane = 0; lane < lanes; ++lane) sums[lane] = to[at + lane] = from[at + lane];
      for (int64_t i = 1; i < length; ++i) {
        at += inner;
        for (int64_t lane = 0; lane < lanes; ++lane) {
          to[at + lane] = static_cast<T>(sums[lane] += from[at + lane]);
        }
      }
    }
  });
}

}  // namespace

Tensor running_sum(const Tensor& x, int64_t axis) {
  const DType result = is_differentiable(x.dtype()) ? x.dtype() : DType::Int64;
  const DType working = compute_dtype(result);
  if (x.numel() == 0) return allocate(x.shape(), result);
  const bool readable = x.is_contiguous() && x.dtype() == working;
  Tensor out = readable ? allocate(x.shape(), working) : copy_of(x, working);
  const Tensor& source = readable ? x : out;
  const int64_t outer = subshape(x.shape(), 0, axis).numel();
  const int64_t length = x.size(axis);
  const int64_t inner = x.numel() / (outer * length) * (is_complex(working) ? 2 : 1);
  const auto run = [&]<class T, class Sum>() {
    scan<T, Sum>(elements<T>(source), elements<T>(out), outer, length, inner);
  };
  switch (real_dtype(working)) {
    case DType::Float32: run.operator()<float, double>(); break;
    case DType::Float64: run.operator()<double, double>(); break;
    default: run.operator()<uint64_t, uint64_t>();
  }
  return working == result ? out : copy_of(out, result);
}

}  // namespace tapegrad::kernels
