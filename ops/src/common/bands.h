#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "tensor/src/core/layout.h"
#include "tensor/src/threads/parallel.h"

// Note [Bands]
// A kernel that makes several passes over each slice of an array, as a softmax does, sees a band of
// slices at a time: contiguous groups of float or double that stay in the cache. A group is either
// one slice, or a vector's worth of slices side by side, one in each lane. The two differ only in
// whether a sum ends by adding up the lanes, so one kernel, written with groups-inl.h, serves long
// rows, short rows and columns. `Bands` alone deals with strides, 16-bit floats and threads:
// whatever is not already in that form passes through a buffer.
namespace tapegrad::kernels {

/// The lines along the middle axis of [outer, length, inner], numbered in row-major order.
struct Slices {
  int64_t outer;
  int64_t length;
  int64_t inner;

  int64_t count() const { return outer * inner; }
};

/// The slices that span the axes from `first` to before `last`.
inline Slices slices_of(const Shape& shape, int64_t first, int64_t last) {
  Slices slices{1, 1, 1};
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    (axis < first ? slices.outer : (axis < last ? slices.length : slices.inner)) *= shape[axis];
  }
  return slices;
}

/// Which elements a band holds, and where.
struct BandShape {
  static constexpr int64_t kMostSlices = 256;

  /// Its slices.
  int64_t first;
  int64_t count;
  /// The part of each that it holds: all of it, unless slices are cut into pieces.
  int64_t piece;
  int64_t start;
  int64_t length;
  /// The slices in a group, a power of two. The last group's spare lanes hold zeros.
  int64_t width;

  /// Both count from the band's own start.
  int64_t offset(int64_t slice, int64_t position) const {
    const int64_t lane = slice & (width - 1);
    return (slice - lane) * length + position * width + lane;
  }
};

/// Lets a pass that mostly computes fetch what the next band will need of an array. The address may
/// be outside that, so it is no pointer.
struct Lookahead {
  uintptr_t address = 0;
  uintptr_t element_size = 0;

  void operator()(int64_t offset) const {
    const uintptr_t at = address + static_cast<uintptr_t>(offset) * element_size;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
  }
};

template <class T>
struct Band : BandShape {
  /// Null where the tensor is undefined. `out` never overlaps the others.
  T* out;
  const T* x;
  const T* grad;
  Lookahead fetch_out, fetch_x, fetch_grad;
};

/// How the slices of x are divided into bands. That depends on its layout and dtype alone.
class Bands {
 public:
  /// With `Pieces`, long slices are cut up, and the caller combines what their pieces give.
  enum class Cut { Whole, Pieces };

  /// x is real and not empty. It is cast to `compute`, which is Float32 or Float64.
  Bands(const Tensor& x, Slices slices, DType compute, Cut cut = Cut::Whole);

  int64_t width() const { return width_; }
  int64_t pieces() const { return pieces_; }
  /// Where a piece starts. The last one ends at `start_of(pieces())`.
  int64_t start_of(int64_t piece) const;

  /// Has one thread take each block of at least this many slices, in order. Returns the number of
  /// slices in a block.
  int64_t keep_together(int64_t slices);

  /// Calls `body` for each band, on several threads if that pays. `out`, which is contiguous, and
  /// `grad` are undefined, or real with x's shape.
  template <class T>
  void run(const Tensor& out, const Tensor& grad, double nanoseconds_an_element,
           FunctionRef<void(const Band<T>&)> body) const;

 private:
  Slices slices_;
  Tensor x_;
  int64_t width_ = 1;
  int64_t pieces_ = 1;
  int64_t slices_in_band_;
  int64_t slices_in_block_;
};

/// Vector kernels that fill whole groups from `count` neighbouring columns of an array, and the
/// reverse. `dtype` has the compute dtype T, and the array's rows are `step` elements apart.
template <class T>
struct BandMoves {
  using Move = void (*)(T* groups, std::byte* array, DType dtype, int64_t count, int64_t step,
                        int64_t length);

  Move gather;
  Move scatter;
  int64_t lanes;

  static BandMoves best();
};

}  // namespace tapegrad::kernels
