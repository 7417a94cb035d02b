#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

/// For the public backward kernels: throws unless `out_grad` is like the op's result.
inline void check_out_grad(const Tensor& out_grad, const Shape& shape, DType dtype) {
  if (out_grad.shape() != shape) {
    fail<ShapeError>("out_grad has shape ", out_grad.shape(), "; it needs the result's, ", shape);
  }
  if (out_grad.dtype() != dtype) {
    fail<DTypeError>("out_grad is ", out_grad.dtype(), "; it needs the result's dtype, ", dtype);
  }
}

}  // namespace tapegrad
