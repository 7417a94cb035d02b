#pragma once

#include <cstdint>

namespace tapegrad::kernels {

/// Single-threaded kernels for `count` contiguous matrices of double or its complex. Each lane of a
/// vector has a matrix to itself, so none is idle however small they are.
template <class T>
struct SmallBatchKernels {
  /// `eliminate_lu` of each.
  void (*lu)(T* a, int32_t* pivots, int64_t n, int64_t count);
  /// Turns each b [n, columns] into the solution, with what `lu` left or with its adjoint.
  void (*solve)(const T* factors, const int32_t* pivots, bool adjoint, T* b, int64_t n,
                int64_t columns, int64_t count);
  /// Turns each matrix into the Cholesky factor of its Hermitian part. Returns the position of the
  /// first that has none, or else `count`.
  int64_t (*cholesky)(T* a, int64_t n, int64_t count);
};

template <class T>
SmallBatchKernels<T> best_small_batch_kernels();

}  // namespace tapegrad::kernels
