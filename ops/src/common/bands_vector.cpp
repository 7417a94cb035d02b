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

/// Moves elements between an array of `Stored` and a band's buffer, in the direction given.
template <bool kGathers, class T, class Stored>
struct BandMover {
  static constexpr int64_t kWidth = kLanes<T>;

  template <class D>
  static HWY_INLINE void move(D d, T* buffer, Stored* array) {
    if constexpr (kGathers) {
      hn::StoreU(tapegrad::HWY_NAMESPACE::load_widened(d, array), d, buffer);
    } else {
      tapegrad::HWY_NAMESPACE::store_rounded(hn::LoadU(d, buffer), d, array);
    }
  }

  /// One slice, whose elements are `pitch` apart in the buffer.
  static HWY_INLINE void slice(T* buffer, int64_t pitch, Stored* array, int64_t step,
                               int64_t length) {
    if (pitch == 1 && length >= kWidth && step == 1) {
      for (int64_t i = 0; i + kWidth < length; i += kWidth) move(Full<T>(), buffer + i, array + i);
      move(Full<T>(), buffer + length - kWidth, array + length - kWidth);
    } else if (kGathers && pitch == 1 && step == 0) {
      move(Single<T>(), buffer, array);
      std::fill_n(buffer + 1, length - 1, T{buffer[0]});
    } else {
      for (int64_t i = 0; i < length; ++i) move(Single<T>(), buffer + i * pitch, array + i * step);
    }
  }

  /// `count` slices that fill whole groups, and are `stride` apart.
  static HWY_INLINE void groups(T* buffer, Stored* array, int64_t count, int64_t stride,
                                int64_t step, int64_t length) {
    if (stride == 1) {
      for (int64_t i = 0; i < length; ++i) {
        // The step is too long for the hardware prefetcher.
        const int64_t ahead = std::min(i + 4, length - 1) * step;
        for (int64_t at = 0; at < count; at += kWidth) {
          __builtin_prefetch(array + ahead + at, kGathers ? 0 : 1);
          move(Full<T>(), buffer + at * length + i * kWidth, array + i * step + at);
        }
      }
      return;
    }
    for (int64_t at = 0; at < count; at += kWidth) {
      for (int64_t i = 0; i < length; ++i, buffer += kWidth) {
        Stored* first = array + at * stride + i * step;
        if constexpr (std::is_same_v<T, Stored>) {
          TAPEGRAD_UNROLL for (int64_t lane = 0; lane < kWidth; ++lane) {
            move(Single<T>(), buffer + lane, first + lane * stride);
          }
        } else {
          // Converting a whole vector costs no more than one lane.
          Stored lanes[kWidth];
          if (!kGathers) move(Full<T>(), buffer, lanes);
          TAPEGRAD_UNROLL for (int64_t lane = 0; lane < kWidth; ++lane) {
            kGathers ? lanes[lane] = first[lane * stride] : first[lane * stride] = lanes[lane];
          }
          if (kGathers) move(Full<T>(), buffer, lanes);
        }
      }
    }
  }

  static HWY_NOINLINE void band(T* buffer, SlicedArray array, BandShape band) {
    if (kGathers && (band.count & (band.width - 1)) != 0) {
      std::fill_n(buffer + (band.count & -band.width) * band.length, band.width * band.length, 0);
    }
    int64_t column = band.first % array.inner;
    int64_t row_start = band.first / array.inner * array.outer_stride + band.start * array.step;
    for (int64_t at = 0; at < band.count;) {
      Stored* first =
          reinterpret_cast<Stored*>(array.data) + row_start + column * array.inner_stride;
      int64_t count = std::min(band.count - at, array.inner - column) & -kWidth;
      if (band.width > 1 && count > 0 && (at & (kWidth - 1)) == 0) {
        groups(buffer + at * band.length, first, count, array.inner_stride, array.step,
               band.length);
      } else {
        count = 1;
        slice(buffer + band.offset(at, 0), band.width, first, array.step, band.length);
      }
      at += count;
      column += count;
      if (column == array.inner) {
        column = 0;
        row_start += array.outer_stride;
      }
    }
  }
};

template <bool kGathers, class T>
void move_band(T* buffer, const SlicedArray& array, const BandShape& band) {
  if constexpr (std::is_same_v<T, float>) {
    if (array.dtype == DType::Float16) {
      return BandMover<kGathers, T, Float16>::band(buffer, array, band);
    }
    if (array.dtype == DType::BFloat16) {
      return BandMover<kGathers, T, BFloat16>::band(buffer, array, band);
    }
  }
  BandMover<kGathers, T, T>::band(buffer, array, band);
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
