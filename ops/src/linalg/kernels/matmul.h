// Internal interface, open to grad_ops/src/linalg/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/core/raw.h"

namespace tapegrad::kernels {

/// An operand of a product, whose last two axes may be swapped without making a view.
struct Factor {
  const Tensor& tensor;
  bool transposed = false;
};

/// `matmul` of operands whose shapes fit, plus a contiguous bias for each row if that is defined.
/// All share one dtype, which is not a 16-bit float, and is floating if there is a bias.
Tensor matmul(Factor a, Factor b, const Tensor& bias = {});

/// Writes the products of contiguous Int64 or Complex128 stacks that share their batch axes.
void matmul_on_eigen(const Tensor& out, const Tensor& a, const Tensor& b);

/// The matrix in x's last two axes at a row-major position in `batch`, to which the axes before
/// those broadcast.
template <class T>
Matrix<T> matrix_at(const Tensor& x, const Shape& batch, int64_t position) {
  const int64_t* sizes = x.shape().end() - 2;
  const int64_t* strides = x.strides().end() - 2;
  const T* data = elements<T>(x);
  for (int64_t back = 1; back <= x.ndim() - 2; ++back) {
    if (sizes[-back] != 1) data += position % sizes[-back] * strides[-back];
    position /= batch.end()[-back];
  }
  return {data, strides[0], strides[1]};
}

}  // namespace tapegrad::kernels
