// Internal interface, open to grad_ops/.
#pragma once

#include <optional>

#include "ops/src/common/bands.h"

// The reductions that keep more than one number for each slice: see Note [Bands].
namespace tapegrad::kernels {

/// The axes from `first` to before `last`.
struct AxisRange {
  int64_t first;
  int64_t last;
};

/// The axes that are reduced, or else those that are kept, if they are neighbours.
std::optional<AxisRange> range_of(AxisSet axes, int64_t rank, bool reduced = true);

/// The axes that are kept, in order, and then those that are reduced.
Shape reduced_axes_last(int64_t rank, AxisSet axes);

/// Writes the first position of each largest or smallest, where a NaN beats any number, to the
/// contiguous `out`.
void find_extreme(const Tensor& out, const Tensor& x, AxisSet axes, bool largest);

/// `values * 2^exponents`, as two contiguous tensors of one dtype.
struct SplitProducts {
  Tensor values;
  Tensor exponents;
};

/// The products of a floating x that is not empty, in Float32 or Float64. They may be far out of
/// range. Nothing if a few neighbouring factors alone have left it.
std::optional<SplitProducts> split_products(const Tensor& x, AxisSet axes, DType dtype);

/// Writes them to the contiguous `out`, which has that dtype. Returns false if there are none.
bool multiply_slices(const Tensor& out, const Tensor& x, AxisSet axes);

/// Vector kernels, whose arrays have a value for each slice of the band.
template <class T>
struct SliceKernels {
  /// The offset within its group of each slice's first extreme.
  void (*find_largest)(const Band<T>& band, T* offsets);
  void (*find_smallest)(const Band<T>& band, T* offsets);
  void (*multiply)(const Band<T>& band, T* values, T* exponents);
  /// `values * 2^exponents`, for what `multiply` gives.
  void (*apply_exponents)(T* out, const T* values, const T* exponents, int64_t count);

  static SliceKernels best();
};

}  // namespace tapegrad::kernels
