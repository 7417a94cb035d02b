#include "ops/src/arrays/kernels/cumsum.h"

#include <algorithm>
#include <type_traits>

#include "ops/src/common/bands.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The most neighbouring sums that are computed together.
constexpr int64_t kRunningSums = 512;

/// Running sums, or products, along the middle axis of [outer, length, inner]. `from` may be `to`.
template <class T, bool kMultiplies>
class Scan {
 public:
  Scan(const T* from, T* to, Slices slices, bool backwards)
      : from_(from),
        to_(to),
        slices_(slices),
        start_(backwards ? (slices.length - 1) * slices.inner : 0),
        step_(backwards ? -slices.inner : slices.inner) {}

  void run() const {
    const auto [outer, length, inner] = slices_;
    if (inner < 4) {
      split_work(outer, 0.5 * static_cast<double>(length * inner),
                 [&](int64_t first, int64_t last) { rows(first, last); });
      return;
    }
    // Complex products are slow enough for threads to share narrower runs.
    constexpr int64_t kWork = std::is_arithmetic_v<T> ? 1 : 4;
    const int64_t chunks = ceil_div(inner, kRunningSums / kWork);
    const int64_t width = ceil_div(inner, chunks);
    split_work(outer * chunks, 0.4 * static_cast<double>(kWork * length * width),
               [&](int64_t item, int64_t last) {
                 for (; item < last; ++item) {
                   const int64_t column = item % chunks * width;
                   columns(item / chunks * slices_.length * slices_.inner + column,
                           std::min(width, slices_.inner - column));
                 }
               });
  }

 private:
  using Sum = std::conditional_t<
      std::is_integral_v<T>, T,
      std::conditional_t<std::is_floating_point_v<T>, double, std::complex<double>>>;
  /// Only this leaves a first element of -0 as it is.
  static constexpr auto kNothing = static_cast<Sum>(kMultiplies ? 1 : -0.0);

  static Sum include(Sum& sum, T term) {
    return sum = kMultiplies ? plain_product<Sum>(sum, term) : sum + Sum{term};
  }

  /// Each addition waits for the one before, so several slices are taken side by side.
  void rows(int64_t first, int64_t last) const {
    const int64_t size = slices_.length * slices_.inner;
    if (slices_.inner == 1 && size < 16) {
      // The processor itself overlaps slices this short.
      for (; first < last; ++first) side_by_side<1, 1>(first * size, 0);
    } else if (slices_.inner == 1) {
      for (; first + 3 <= last; first += 3) side_by_side<3, 1>(first * size, size);
    } else if (slices_.inner == 2) {
      for (; first + 2 <= last; first += 2) side_by_side<2, 2>(first * size, size);
    }
    for (; first < last; ++first) {
      if (slices_.inner >= 2) side_by_side<1, 2>(first * size, 0);
      if (slices_.inner != 2) side_by_side<1, 1>(first * size + slices_.inner - 1, 0);
    }
  }

  /// `kCount` runs of `kWidth` neighbouring slices.
  template <int kCount, int kWidth>
  void side_by_side(int64_t first, int64_t distance) const {
    Sum sums[kCount][kWidth];
    for (auto& run : sums) std::fill_n(run, kWidth, kNothing);
    const T* from = from_;
    T* to = to_;
    for (int64_t left = slices_.length, step = step_, at = first + start_; left > 0;
         --left, at += step) {
      for (int i = 0; i < kCount; ++i) {
        for (int j = 0; j < kWidth; ++j) include(sums[i][j], from[at + i * distance + j]);
      }
      for (int i = 0; i < kCount; ++i) {
        for (int j = 0; j < kWidth; ++j) to[at + i * distance + j] = static_cast<T>(sums[i][j]);
      }
    }
  }

  void columns(int64_t first, int64_t width) const {
    Sum sums[kRunningSums];
    std::fill_n(sums, width, kNothing);
    for (int64_t row = 0, at = first + start_; row < slices_.length; ++row, at += step_) {
      const T* from = from_ + at;
      T* to = to_ + at;
      for (int64_t i = 0; i < width; ++i) to[i] = static_cast<T>(include(sums[i], from[i]));
    }
  }

  const T* from_;
  T* to_;
  Slices slices_;
  int64_t start_;
  int64_t step_;
};

template <bool kMultiplies>
Tensor scan_along(const Tensor& x, int64_t axis, bool backwards) {
  const DType dtype = is_differentiable(x.dtype()) ? x.dtype() : DType::Int64;
  Tensor out = allocate(x.shape(), dtype);
  if (x.numel() == 0) return out;
  Slices slices = slices_of(x.shape(), axis, axis + 1);
  if (is_half(dtype)) {
    Bands(x, slices, DType::Float32).run<float>(out, {}, 0.7, [=](const Band<float>& band) {
      const Slices groups{ceil_div(band.count, band.width), band.length, band.width};
      Scan<float, kMultiplies>(band.x, band.out, groups, backwards).run();
    });
    return out;
  }
  const bool is_readable = x.is_contiguous() && x.dtype() == dtype;
  if (!is_readable) copy(out, x);
  const auto scan = [&]<class T>() {
    Scan<T, kMultiplies>(elements<T>(is_readable ? x : out), elements<T>(out), slices, backwards)
        .run();
  };
  if constexpr (kMultiplies) {
    if (dtype == DType::Complex64) scan.template operator()<std::complex<float>>();
    if (dtype == DType::Complex128) scan.template operator()<std::complex<double>>();
    if (is_complex(dtype)) return out;
  }
  // The parts of complex numbers are summed apart.
  if (is_complex(dtype)) slices.inner *= 2;
  switch (real_dtype(dtype)) {
    case DType::Float32: scan.template operator()<float>(); break;
    case DType::Float64: scan.template operator()<double>(); break;
    default: scan.template operator()<uint64_t>();
  }
  return out;
}

}  // namespace

Tensor running_sum(const Tensor& x, int64_t axis, bool backwards) {
  return scan_along<false>(x, axis, backwards);
}

Tensor plain_running_product(const Tensor& x, int64_t axis) {
  return scan_along<true>(x, axis, false);
}

}  // namespace tapegrad::kernels
