// What the loops of row_loops.h share. Compiled once for each instruction set: include it after
// <hwy/highway.h>.
#if defined(TAPEGRAD_ROW_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_ROW_LOOPS_INL_H
#undef TAPEGRAD_ROW_LOOPS_INL_H
#else
#define TAPEGRAD_ROW_LOOPS_INL_H
#endif

#include <type_traits>

#include "ops/src/common/rows-inl.h"
#include "ops/src/graphs/kernels/row_loops.h"
#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

template <class Stored, class D>
HWY_INLINE hn::Vec<D> load_from_row(D d, const std::byte* row, int64_t element = 0) {
  return tapegrad::HWY_NAMESPACE::load_widened(d, reinterpret_cast<const Stored*>(row) + element);
}

/// Returns `visit.template operator()<Stored, D>()` for the widest vector D that `fits`. Only with
/// kNarrows does Float32 or Float64 get less than a whole vector.
template <class Found, class Stored, bool kNarrows, size_t kMostLanes = 16, class Fits, class Visit>
Found with_fitting_vector([[maybe_unused]] Fits fits, [[maybe_unused]] Visit visit) {
  using D = hn::CappedTag<std::conditional_t<sizeof(Stored) == 2, float, Stored>, kMostLanes>;
  [[maybe_unused]] constexpr size_t kWidth = hn::MaxLanes(D());
  // Without vectors or their conversions, the loops would not repay their time to compile.
  if constexpr (HWY_TARGET != HWY_SCALAR &&
                (tapegrad::HWY_NAMESPACE::kConvertsFloat16 || !std::is_same_v<Stored, Float16>)) {
    if (fits(int64_t{kWidth})) return visit.template operator()<Stored, D>();
    if constexpr (kNarrows && sizeof(Stored) > 2 && kWidth > 1) {
      return with_fitting_vector<Found, Stored, kNarrows, (kWidth > 4 ? kWidth / 2 : 1)>(fits,
                                                                                         visit);
    }
  }
  return {};
}

template <class Found, bool kNarrows, class Fits, class Visit>
Found with_types(DType dtype, Fits fits, Visit visit) {
  switch (dtype) {
    case DType::Float16: return with_fitting_vector<Found, Float16, kNarrows>(fits, visit);
    case DType::BFloat16: return with_fitting_vector<Found, BFloat16, kNarrows>(fits, visit);
    case DType::Float32: return with_fitting_vector<Found, float, kNarrows>(fits, visit);
    default: return with_fitting_vector<Found, double, kNarrows, 8>(fits, visit);
  }
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
