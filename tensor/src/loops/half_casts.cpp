#include "tensor/src/loops/half_casts.h"

#include <array>
#include <cassert>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/loops/half_casts.cpp"
#include <hwy/foreach_target.h>

#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {
namespace {

template <class To, class From>
void cast_floats(std::byte* to_bytes, const std::byte* from_bytes, int64_t count) {
  const hn::ScalableTag<float> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  auto* to = reinterpret_cast<To*>(to_bytes);
  const auto* from = reinterpret_cast<const From*>(from_bytes);
  const int64_t whole = count & -kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) store_rounded(load_widened(d, from + i), d, to + i);
  const hn::CappedTag<float, 1> one;
  for (int64_t i = 0; i < count - whole; ++i) {
    store_rounded(load_widened(one, from + whole + i), one, to + whole + i);
  }
}

void list_half_casts(std::array<kernels::HalfCasts, 2>* casts) {
  *casts = {{{cast_floats<float, Float16>, cast_floats<Float16, float>},
             {cast_floats<float, BFloat16>, cast_floats<BFloat16, float>}}};
}

}  // namespace
}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad {

HWY_EXPORT(list_half_casts);

const kernels::HalfCasts& kernels::half_casts(DType half) {
  assert(is_half(half));
  return once([] {
    std::array<HalfCasts, 2> casts{};
    TAPEGRAD_DISPATCH(list_half_casts)(&casts);
    return casts;
  })[half == DType::BFloat16 ? 1 : 0];
}

}  // namespace tapegrad
#endif
