// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

// The vector loops behind Note [Sweeps]. Only they know the types of the elements, so the code that
// drives them is compiled once. Steps and offsets count elements.
namespace tapegrad::kernels {

/// A pointer to elements of any type.
struct Cursor {
  std::byte* bytes = nullptr;
  int64_t size = 0;

  static Cursor to(const Tensor& x) {
    return {bytes_of(x), static_cast<int64_t>(element_size(x.dtype()))};
  }
  Cursor operator+(int64_t count) const { return {bytes + count * size, size}; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(bytes);
  }
};

/// Rows of working space. The loops may read and write on to the end of a row's padding.
class PaddedRows {
 public:
  PaddedRows(int64_t rows, int64_t length, DType dtype)
      : size_(static_cast<int64_t>(element_size(dtype))),
        step_((ceil_div(length * size_, kOverrun) * kOverrun + kLine) / size_),
        bytes_(Shape{rows, step_, size_}.numel() + kOverrun),
        space_(bytes_) {}

  /// An odd number of cache lines, so that the rows do not compete for the same sets.
  int64_t step() const { return step_; }
  Cursor row(int64_t index) const { return Cursor{space_.data(), size_} + index * step_; }
  /// Zeroes the padding too.
  void clear() const { std::memset(space_.data(), 0, static_cast<size_t>(bytes_)); }

 private:
  /// Four of the widest vectors.
  static constexpr int64_t kOverrun = 256;
  static constexpr auto kLine = static_cast<int64_t>(kCacheLine);

  int64_t size_;
  int64_t step_;
  int64_t bytes_;
  Scratch<std::byte> space_;
};

/// One of the nested loops of a copy.
struct Stepping {
  int64_t count = 1;
  int64_t to_step = 1;
  int64_t from_step = 1;
};

/// A copy of one plane of several images.
struct NestedCopy {
  Stepping columns;
  Stepping rows = {};
  Stepping images = {};

  /// The same copy with the longest inner loops.
  NestedCopy merged() const {
    NestedCopy c = *this;
    for (int outer = 0; outer < 2; ++outer) {
      const bool carries_on = c.rows.to_step == c.columns.count * c.columns.to_step &&
                              c.rows.from_step == c.columns.count * c.columns.from_step;
      if (c.columns.count == 1) {
        c = {c.rows, c.images};
      } else if (c.rows.count == 1 || carries_on) {
        c = {{c.columns.count * c.rows.count, c.columns.to_step, c.columns.from_step}, c.images};
      }
    }
    return c;
  }
};

/// Where the two factors of one term of a sum lie.
struct FactorOffsets {
  int64_t a;
  int64_t b;
};

/// out[row][column] = the sum over `terms` of a[row_offsets[row] + term.a] * b[term.b + column].
/// b and out are PaddedRows. The bits of a sum depend only on its terms.
struct IndirectProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Cursor a;
  Cursor b;
  const int64_t* row_offsets;
  const FactorOffsets* terms;
  Cursor out;
  int64_t out_step;
  /// Adds to `out`. Otherwise each row starts from its bias, or from zero if that is null.
  bool accumulate;
  Cursor bias = {};
};

/// The shape of a product whose terms are the rows of one window, and whose columns are the rows of
/// a tile. Each row of terms reads b one row of the tile further down than the last, or each one
/// up.
struct SlidingRows {
  int64_t window_width;
  int64_t tile_rows;
};

/// out[row] += the dot product of `a + row_offsets[row]` and b, over the columns whose `mask` has
/// all its bits set. b is zero in the others. a, b and mask are PaddedRows.
struct MaskedDots {
  int64_t rows;
  int64_t columns;
  Cursor a;
  const int64_t* row_offsets;
  Cursor b;
  Cursor mask;
  Cursor out;
};

/// The loops for tensors of one floating dtype. Working space has its compute dtype.
struct WindowLoops {
  DType compute;
  int64_t lanes;
  /// From a tensor to working space, and back.
  void (*load)(Cursor to, Cursor from, const NestedCopy& copy, const Stepping& planes);
  void (*store)(Cursor to, Cursor from, const NestedCopy& copy, const Stepping& planes);
  /// Alternates `count` elements of each of two PaddedRows.
  void (*interleave)(Cursor to, Cursor even, Cursor odd, int64_t count);
  void (*multiply)(const IndirectProduct& product);
  /// The same with fewer loads, if it does not accumulate. False, with nothing done, if that is
  /// slower.
  bool (*try_sliding)(const IndirectProduct& product, SlidingRows shape);
  void (*add_dots)(const MaskedDots& dots);

  static WindowLoops of(DType dtype);

  /// The rough time of a multiply-add in a full tile.
  double term_nanoseconds() const { return 0.17 / static_cast<double>(lanes); }
  /// How much of the second-level cache to work in. The widest vectors come with a larger one.
  int64_t cache_bytes() const {
    return (lanes * element_size(compute) >= 64 ? 512 : 256) * int64_t{1024};
  }
};

}  // namespace tapegrad::kernels
