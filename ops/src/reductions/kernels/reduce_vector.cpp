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

template <Fold How, class V>
HWY_INLINE V combine(V a, V b) {
  return How == Fold::Sum ? hn::Add(a, b) : extreme_of<How == Fold::Max>(a, b);
}

template <Fold How, class T>
void fold_columns(T* out, const T* x, int64_t length, int64_t inner, int64_t width) {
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

template <Fold How, class T>
void fold_blocks(const FoldBlocks<T>& blocks) {
  const auto [x, out, count, length, inner, width] = blocks;
  for (int64_t at = 0; at < count; ++at) {
    const T* block = x + at * length * inner;
    if (inner > 1) {
      fold_columns<How>(out + at * inner, block, length, inner, width);
    } else if constexpr (How == Fold::Sum) {
      out[at] = sum_row(block, length);
    } else {
      out[at] = extreme_of_row<How == Fold::Max>(block, length);
    }
  }
}

template <class T>
void list_for(FoldKernels<T>* table) {
  if (table == nullptr) return;
  *table = {fold_blocks<Fold::Sum, T>, fold_blocks<Fold::Max, T>, fold_blocks<Fold::Min, T>};
}

void list_fold_kernels(FoldKernels<float>* narrow, FoldKernels<double>* wide) {
  list_for(narrow);
  list_for(wide);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_fold_kernels);
TAPEGRAD_DEFINE_BEST(FoldKernels, list_fold_kernels);

}  // namespace tapegrad::kernels
#endif
