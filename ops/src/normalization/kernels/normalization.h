// Internal interface, open to grad_ops/.
#pragma once

#include "ops/src/common/bands.h"

// Means and variances, and what is made of them: see Note [Bands]. `T` is the compute dtype's.
namespace tapegrad::kernels {

/// The rows of a tensor of statistics: the mean, rounded; the reciprocal of the standard deviation,
/// or until that is known another measure of spread; and what the rounding took from the mean.
inline constexpr int64_t kMean = 0, kScale = 1, kResidue = 2, kStatistics = 3;

template <class T>
struct Statistics {
  T* mean;
  T* scale;
  T* residue;

  /// Those in an array of [kStatistics, count], from a column on.
  static Statistics in(T* rows, int64_t count, int64_t first = 0) {
    return {rows + kMean * count + first, rows + kScale * count + first,
            rows + kResidue * count + first};
  }
};

/// The kernels take scales from the reciprocal of this up to it: see Note [Quick, then careful].
template <class T>
inline constexpr auto kLargestScale = static_cast<T>(sizeof(T) == sizeof(float) ? 0x1p40 : 0x1p330);

/// `(x - centre) * factor + shift`, plus `grad * grad_factor` if that factor is not null.
template <class T>
struct Affine {
  const T* centre;
  const T* factor;
  const T* shift;
  const T* grad_factor = nullptr;
};

/// Vector kernels for one band. Their arrays have a value for each of its slices.
template <class T>
struct NormalizationKernels {
  /// The spread is the sum of the squared deviations.
  void (*measure)(const Band<T>& band, Statistics<T> statistics);
  /// Also writes the statistics. Weight and bias have a value for each position, or are null.
  /// Unless it `centres`, the mean is taken to be zero.
  void (*layer_norm)(const Band<T>& band, Statistics<T> statistics, const T* weight, const T* bias,
                     T eps, bool centres);
  void (*affine)(const Band<T>& band, Affine<T> terms);
  /// The same for `count` contiguous elements, whose terms have a value for each of them.
  void (*affine_run)(T* out, const T* x, const T* grad, Affine<T> terms, int64_t count);

  static NormalizationKernels best();
};

/// Slices that share their statistics, as the planes of a channel do. The slices are numbered as
/// the elements of [any, count, run] would be, and the middle axis tells which set each is in.
struct SliceSets {
  Slices slices;
  int64_t count;
  int64_t run = 1;

  /// Each slice alone.
  static SliceSets each_of(Slices slices) { return {slices, slices.count()}; }

  /// One set for each position along the middle axis of `around`. Short planes would not fill the
  /// vectors, so the slices then run along the first axis.
  static SliceSets channels(Slices around) {
    const auto [samples, count, plane] = around;
    if (plane >= 16 || plane >= samples) return {{samples * count, plane, 1}, count};
    return {{1, samples, count * plane}, count, plane};
  }

  /// The value of each of the band's slices, from those of the sets. `room` may be used for them.
  template <class T>
  const T* values_in(const BandShape& band, const T* of_sets, T* room) const {
    int64_t set = band.first / run % count;
    if (run == 1 && set + band.count <= count) return of_sets + set;
    for (int64_t i = 0, left = run - band.first % run; i < band.count; ++i) {
      room[i] = of_sets[set];
      if (--left > 0) continue;
      left = run;
      set = set + 1 < count ? set + 1 : 0;
    }
    return room;
  }
};

/// Writes [kStatistics, sets.count], whose spread is the sum of the squared deviations. x is not
/// empty.
void measure_sets(const Tensor& statistics, const Tensor& x, const SliceSets& sets);

/// The terms have a value for each set. `grad` is undefined if its factor is null.
template <class T>
void apply_affine(const Tensor& out, const Tensor& x, const Tensor& grad, const SliceSets& sets,
                  Affine<T> terms);

}  // namespace tapegrad::kernels
