#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// The gradient of `cholesky`'s operand, given its result and that result's gradient, which are not
/// empty. It may be of a wider dtype than they are.
Tensor cholesky_grad(const Tensor& factor, const Tensor& grad);

}  // namespace tapegrad::kernels
