// Internal interface, open to grad_ops/src/softmax/.
#pragma once

#include <tapegrad/shape.h>

#include <algorithm>
#include <cstdint>

#include "tensor/src/core/layout.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {

/// Neighbouring columns, each of `length` elements that are `step` apart.
struct ColumnBand {
  static constexpr int64_t kWidest = 256;

  int64_t length;
  int64_t step;
  int64_t width;
};

/// Beside a share above this, the others would be rounded away: in their sum, and in its gradient.
/// The gradients of a softmax's inputs sum to zero, so that one is taken from the others instead.
inline constexpr float kDominantShare = 1 - 0x1p-5F;

/// Vector kernels on one thread. The first two take `rows` contiguous rows of `length` elements.
/// Each returns whether it met a `kDominantShare`.
template <class T>
struct SoftmaxKernels {
  /// `out` may be x.
  bool (*softmax)(T* out, const T* x, int64_t rows, int64_t length);
  bool (*log_softmax)(T* out, const T* x, int64_t rows, int64_t length);

  bool (*columns)(T* out, const T* x, ColumnBand band, bool logarithmic);

  static SoftmaxKernels best();
};

/// How many rows of a softmax to take through all its passes while they are in the cache.
inline int64_t softmax_band(int64_t length) { return ceil_div(2048, length); }

/// Calls `body(first_row, rows)` for each band, on several threads if that pays.
template <class Body>
void for_each_softmax_band(int64_t rows, int64_t length, const Body& body) {
  if (rows == 0 || length == 0) return;
  const int64_t band = softmax_band(length);
  split_work(rows, 10 + 0.6 * static_cast<double>(length), [&](int64_t first, int64_t last) {
    for (; first < last; first += band) body(first, std::min(band, last - first));
  });
}

/// Whether enough elements follow `axis` to fill vectors. If not, it is moved to the end.
inline bool suits_columns(const Shape& shape, int64_t axis) {
  return subshape(shape, axis + 1, shape.ndim()).numel() >= 16;
}

/// Calls `body(offset, band)` for the columns along `axis` of a contiguous array.
template <class Body>
void for_each_column_band(const Shape& shape, int64_t axis, const Body& body) {
  const int64_t length = shape[axis];
  const int64_t step = subshape(shape, axis + 1, shape.ndim()).numel();
  const int64_t bands = ceil_div(step, ColumnBand::kWidest);
  const auto each = static_cast<double>(length * std::min(step, ColumnBand::kWidest));
  split_work(subshape(shape, 0, axis).numel() * bands, each, [&](int64_t at, int64_t last) {
    for (; at < last; ++at) {
      const int64_t column = at % bands * ColumnBand::kWidest;
      body(at / bands * length * step + column,
           ColumnBand{length, step, std::min(ColumnBand::kWidest, step - column)});
    }
  });
}

}  // namespace tapegrad::kernels
