// What gemm's vector kernels share.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_GEMM_INL_H
#undef TAPEGRAD_GEMM_INL_H
#else
#define TAPEGRAD_GEMM_INL_H
#endif

#include <algorithm>

#include "ops/src/linalg/kernels/copy_matrix-inl.h"
#include "ops/src/linalg/kernels/gemm_parts.h"
#include "tensor/src/memory/allocator.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

/// Whether the instruction set is worth the time that unrolled variants take to compile.
inline constexpr bool kUnrollsProducts = kLanes<float> >= 8 || HWY_ARCH_ARM_A64;

HWY_INLINE void prefetch_bytes(const void* first, size_t count) {
  for (size_t i = 0; i < count; i += kCacheLine) prefetch_at(first, i);
  prefetch_at(first, count - 1);
}

template <class T>
HWY_NOINLINE void store_sums(const T* sums, int64_t sums_step, int64_t rows, int64_t columns,
                             const Destination<T>& to) {
  for (int64_t row = 0; row < rows; ++row) {
    const Destination<T> line = to.from(row, 0);
    const T* from = sums + row * sums_step;
#if HWY_TARGET == HWY_AVX3
    const Full<T> d;
    for (int64_t i = 0; i < columns; i += kLanes<T>) {
      const auto used = hn::FirstN(d, static_cast<size_t>(std::min(columns - i, kLanes<T>)));
      auto sum = hn::MaskedLoad(used, d, from + i);
      if (line.addend) {
        sum = hn::MulAdd(hn::Set(d, line.sign), sum, hn::MaskedLoad(used, d, line.addend + i));
      }
      hn::BlendedStore(sum, used, d, line.out + i);
    }
#else
    for_lanes<T>(columns, [=](auto d, int64_t i) HWY_ATTR {
      auto sum = hn::LoadU(d, from + i);
      if (line.addend) sum = hn::MulAdd(hn::Set(d, line.sign), sum, hn::LoadU(d, line.addend + i));
      hn::StoreU(sum, d, line.out + i);
    });
#endif
  }
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
