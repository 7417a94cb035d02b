#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/src/parallel.h"

namespace tapegrad::kernels {

/// Vector kernels over `rows` contiguous rows of `length` elements, on one thread.
template <class T>
struct SoftmaxKernels {
  /// `out` may be x.
  void (*softmax)(T* out, const T* x, int64_t rows, int64_t length);
  void (*log_softmax)(T* out, const T* x, int64_t rows, int64_t length);
  /// The gradients, from the result y. For softmax, `out` may be `grad`.
  void (*softmax_grad)(T* out, const T* y, const T* grad, int64_t rows, int64_t length);
  void (*log_softmax_grad)(T* out, const T* y, const T* grad, int64_t rows, int64_t length);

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

}  // namespace tapegrad::kernels
