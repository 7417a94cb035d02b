#include <cmath>

#include "ops/src/reductions/kernels/reduce.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/reductions/kernels/reduce_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <ReduceOp How, class V>
HWY_INLINE V combine(V a, V b) {
  return How == ReduceOp::Sum ? hn::Add(a, b) : extreme_of<How == ReduceOp::Max>(a, b);
}

template <Terms Kind, class D, class T>
HWY_INLINE hn::Vec<D> term_at(D d, const T* x) {
  const auto values = hn::LoadU(d, x);
  if constexpr (Kind == Terms::Squares) return hn::Mul(values, values);
  if constexpr (Kind == Terms::Fractions)
    return hn::IfThenElseZero(hn::Lt(values, hn::Set(d, 1)), values);
  return values;
}

/// Returns whether the results are finite, if they are sums.
template <ReduceOp How, Terms Kind, class T>
bool reduce_columns(T* out, const T* x, int64_t length, int64_t inner, int64_t width) {
  const auto term = [](auto d, const T* at) HWY_ATTR { return term_at<Kind>(d, at); };
  const T* so_far = x;
  const auto earlier = [&](auto d, int64_t i) HWY_ATTR {
    return Kind != Terms::Plain && so_far == x ? term(d, x + i) : hn::LoadU(d, so_far + i);
  };
  int64_t row = 1;
  for (; row + 4 <= length; row += 4, so_far = out) {
    const T* rows = x + row * inner;
    for_lanes<T>(width, [=](auto d, int64_t i) HWY_ATTR {
      const T* at = rows + i;
      const auto upper = combine<How>(term(d, at), term(d, at + inner));
      const auto lower = combine<How>(term(d, at + 2 * inner), term(d, at + 3 * inner));
      hn::StoreU(combine<How>(earlier(d, i), combine<How>(upper, lower)), d, out + i);
    });
  }
  bool finite = true;
  for_lanes<T>(width, [=, &finite](auto d, int64_t i) HWY_ATTR {
    auto result = earlier(d, i);
    for (int64_t rest = row; rest < length; ++rest) {
      result = combine<How>(result, term(d, x + rest * inner + i));
    }
    hn::StoreU(result, d, out + i);
    if (How == ReduceOp::Sum && !hn::AllTrue(d, hn::Eq(hn::Sub(result, result), hn::Zero(d))))
      finite = false;
  });
  return finite;
}

template <ReduceOp How, class T, Terms Kind = Terms::Plain>
bool reduce_blocks(const ReduceBlocks<T>& blocks) {
  const auto [x, out, count, length, inner, width] = blocks;
  bool finite = true;
  for (int64_t at = 0; at < count; ++at) {
    const T* block = x + at * length * inner;
    if (inner > 1) {
      finite &= reduce_columns<How, Kind>(out + at * inner, block, length, inner, width);
    } else if constexpr (How == ReduceOp::Sum) {
      out[at] = sum_lanes<T>(length, [=](auto d, int64_t i, auto sum) HWY_ATTR {
        return hn::Add(sum, term_at<Kind>(d, block + i));
      });
      finite &= std::isfinite(out[at]);
    } else {
      out[at] = extreme_of_row<How == ReduceOp::Max>(block, length);
    }
  }
  return finite;
}

template <class T>
void list_for(ReduceKernels<T>* table) {
  if (table == nullptr) return;
  *table = {reduce_blocks<ReduceOp::Sum, T>, reduce_blocks<ReduceOp::Sum, T, Terms::Squares>,
            reduce_blocks<ReduceOp::Sum, T, Terms::Fractions>, reduce_blocks<ReduceOp::Max, T>,
            reduce_blocks<ReduceOp::Min, T>};
}

void list_reduce_kernels(ReduceKernels<float>* narrow, ReduceKernels<double>* wide) {
  list_for(narrow);
  list_for(wide);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_reduce_kernels);
TAPEGRAD_DEFINE_BEST(ReduceKernels, list_reduce_kernels);

}  // namespace tapegrad::kernels
#endif
