// Internal interface, open to grad_ops/src/normalization/.
#pragma once

#include <cstdint>

// All arrays here are contiguous, of float or double.
namespace tapegrad::kernels {

/// The statistics of a row or a channel: its mean, rounded; the reciprocal of its standard
/// deviation; and what the rounding took from the mean, where that matters.
inline constexpr int64_t kMean = 0, kScale = 1, kResidue = 2, kStatistics = 3;

/// Whether a residue is too large to be taken out of a variance, so that the mean must move.
template <class T>
bool is_large_residue(T residue, T variance) {
  return 1024 * residue * residue >= variance && residue != 0;
}

/// The kernels take scales from the reciprocal of this up to it: see Note [Quick, then careful].
template <class T>
inline constexpr auto kLargestScale = static_cast<T>(sizeof(T) == sizeof(float) ? 0x1p40 : 0x1p330);

/// Rows of a layer norm, with the weight that each is multiplied by, or null.
template <class T>
struct NormalizedRows {
  const T* x;
  const T* weight;
  /// Those of each row, side by side.
  T* statistics;
  int64_t rows;
  int64_t length;

  NormalizedRows part(int64_t first, int64_t count) const {
    return {x + first * length, weight, statistics + kStatistics * first, count, length};
  }
};

/// `(x - centre) * factor + shift`, plus `extra * extra_factor` if `extra` is not null.
template <class T>
struct Affine {
  const T* x;
  const T* centre;
  const T* factor;
  const T* shift;
  const T* extra = nullptr;
  const T* extra_factor = nullptr;
};

/// The terms `a - a_centre` and `(a - a_centre) * (b - b_centre)`.
template <class T>
struct MomentTerms {
  const T* a;
  const T* a_centre;
  const T* b;
  const T* b_centre;
};

/// Vector kernels, on one thread.
template <class T>
struct NormalizationKernels {
  /// Also writes the statistics. The bias may be null. Returns whether each scale is usable.
  bool (*layer_norm)(T* out, NormalizedRows<T> rows, const T* bias, T eps);

  /// With one set of coefficients for the whole row.
  void (*affine_row)(T* out, Affine<T> terms, int64_t length);
  void (*sum_row_moments)(T* first, T* second, MomentTerms<T> terms, int64_t length);
  /// With a set of coefficients, and a pair of sums to add to, for each element.
  void (*affine_columns)(T* out, Affine<T> terms, int64_t length);
  void (*add_column_moments)(T* first, T* second, MomentTerms<T> terms, int64_t length);

  static NormalizationKernels best();
};

/// How a batch norm sees its operand.
struct Channels {
  int64_t samples;
  int64_t count;
  /// Elements in one channel of one sample.
  int64_t plane;
};

/// The means of both terms over each channel, with one centre for each channel.
template <class T>
void channel_moments(T* first, T* second, const MomentTerms<T>& terms, const Channels& channels);

/// There is one set of coefficients for each channel.
template <class T>
void channel_affine(T* out, const Affine<T>& terms, const Channels& channels);

}  // namespace tapegrad::kernels
