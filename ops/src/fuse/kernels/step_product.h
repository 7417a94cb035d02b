#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {

/// The product in each time step of a recurrence: a batch of contiguous rows times one matrix.
class StepProduct {
 public:
  /// The results are like those of `to` [T, N, columns]. With an undefined bias it adds to them,
  /// and they then have the compute dtype.
  StepProduct(const Tensor& to, const Tensor& matrix, const Tensor& bias, int64_t steps);

  /// Calls `run_steps` on ranges that cover the batch. The rows never meet, so if the matrix stays
  /// in the cache, each thread takes its own through all the steps without waiting for the others.
  void share_rows(RangeBody run_steps) const;

  /// `to` and `from` point to the whole batch, and the rows are a range from `share_rows`.
  void run(std::byte* to, const std::byte* from, int64_t first, int64_t last) const;

 private:
  template <class T>
  Product<T> product(std::byte* to, const std::byte* from) const;
  template <class T>
  void pack();
  template <class T>
  void multiply(std::byte* to, const std::byte* from, int64_t first, int64_t last) const;

  int64_t rows_, columns_, depth_, steps_;
  DType result_;
  Tensor matrix_, bias_;
  /// The matrix as `GemmKernels::by_packed` takes it, or undefined.
  Tensor panels_;
};

}  // namespace tapegrad::kernels
