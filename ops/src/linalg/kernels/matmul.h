// Internal interface, open to grad_ops/src/linalg/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/core/raw.h"

namespace tapegrad::kernels {

/// An operand of a product, which may be transposed and conjugated without a view or a copy.
struct Factor {
  const Tensor& tensor;
  /// Swaps the last two axes.
  bool transposed = false;
  bool conjugated = false;
};

/// `matmul` of operands of one dtype whose shapes fit, plus a bias for each row if that is defined.
/// The bias is contiguous and of the compute dtype, which is then no integer.
Tensor matmul(Factor a, Factor b, const Tensor& bias = {});

/// The products of two stacks of matrices, summed over the batch axes along which `shape`
/// broadcasts, in the compute dtype. None of the three is empty or of integers.
Tensor summed_matmul(Factor a, Factor b, const Shape& shape);

/// Writes the products of two stacks of integers or Bools that broadcast to `batch`.
void integer_matmul(const Tensor& out, const Shape& batch, const Tensor& a, const Tensor& b);

/// The matrix in x's last two axes at a row-major position in `batch`, to which the axes before
/// those broadcast.
AnyMatrix any_matrix_at(const Tensor& x, const Shape& batch, int64_t position);

}  // namespace tapegrad::kernels
