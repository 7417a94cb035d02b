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

template <ReduceOp How, class T>
void reduce_columns(T* out, const T* x, int64_t length, int64_t inner, int64_t width) {
  const T* so_far = x;
  int64_t row = 1;
  for (; row + 4 <= length; row += 4, so_far = out) {
    const T* rows = x + row * inner;
    for_lanes<T>(width, [=](auto d, int64_t i) HWY_ATTR {
      const T* at = rows + i;
      const auto upper = combine<How>(hn::LoadU(d, at), hn::LoadU(d, at + inner));
      const auto lower = combine<How>(hn::LoadU(d, at + 2 * inner), hn::LoadU(d, at + 3 * inner));
      hn::StoreU(combine<How>(hn::LoadU(d, so_far + i), combine<How>(upper, lower)), d, out + i);
    });
  }
  for_lanes<T>(width, [=](auto d, int64_t i) HWY_ATTR {
    auto result = hn::LoadU(d, so_far + i);
    for (int64_t rest = row; rest < length; ++rest) {
      result = combine<How>(result, hn::LoadU(d, x + rest * inner + i));
    }
    hn::StoreU(result, d, out + i);
  });
}

template <ReduceOp How, class T>
void reduce_blocks(const ReduceBlocks<T>& blocks) {
  const auto [x, out, count, length, inner, width] = blocks;
  for (int64_t at = 0; at < count; ++at) {
    const T* block = x + at * length * inner;
    if (inner > 1) {
      reduce_columns<How>(out + at * inner, block, length, inner, width);
    } else if constexpr (How == ReduceOp::Sum) {
      out[at] = sum_row(block, length);
    } else {
      out[at] = extreme_of_row<How == ReduceOp::Max>(block, length);
    }
  }
}

template <class T>
void list_for(ReduceKernels<T>* table) {
  if (table == nullptr) return;
  *table = {reduce_blocks<ReduceOp::Sum, T>, reduce_blocks<ReduceOp::Max, T>,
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
