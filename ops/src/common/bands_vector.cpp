#include <algorithm>
#include <type_traits>

#include "ops/src/common/bands.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/common/bands_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"
#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <bool kGathers, class T, class Stored>
void move_stored(T* groups, std::byte* bytes, int64_t count, int64_t step, int64_t length) {
  const Full<T> d;
  auto* array = reinterpret_cast<Stored*>(bytes);
  for (int64_t i = 0; i < length; ++i) {
    // The step is too long for the hardware prefetcher.
    const int64_t ahead = std::min(i + 4, length - 1) * step;
    for (int64_t at = 0; at < count; at += kLanes<T>) {
      __builtin_prefetch(array + ahead + at, kGathers ? 0 : 1);
      T* lanes = groups + at * length + i * kLanes<T>;
      if constexpr (kGathers) {
        hn::StoreU(tapegrad::HWY_NAMESPACE::load_widened(d, array + i * step + at), d, lanes);
      } else {
        tapegrad::HWY_NAMESPACE::store_rounded(hn::LoadU(d, lanes), d, array + i * step + at);
      }
    }
  }
}

template <bool kGathers, class T>
void move_band(T* groups, std::byte* array, [[maybe_unused]] DType dtype, int64_t count,
               int64_t step, int64_t length) {
  auto move = move_stored<kGathers, T, T>;
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == DType::Float16) move = move_stored<kGathers, T, Float16>;
    if (dtype == DType::BFloat16) move = move_stored<kGathers, T, BFloat16>;
  }
  move(groups, array, count, step, length);
}

void list_band_moves(BandMoves<float>* narrow, BandMoves<double>* wide) {
  if (narrow != nullptr) *narrow = {move_band<true>, move_band<false>, kLanes<float>};
  if (wide != nullptr) *wide = {move_band<true>, move_band<false>, kLanes<double>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_band_moves);
TAPEGRAD_DEFINE_BEST(BandMoves, list_band_moves);

}  // namespace tapegrad::kernels
#endif
