#pragma once

#include <tapegrad/indexing_grad.h>

#include "ops/src/indexing/kernels/reduce_rows.h"

namespace tapegrad {

/// The gradients of a row reduction, differentiable to any order. x or values may be undefined if
/// the gradient that is wanted does not use it; the other gradient then means nothing.
WriteGrads differentiate_rows(const kernels::RowReduction& reduction, const Tensor& x,
                              const Tensor& values, const Tensor& out_grad);

}  // namespace tapegrad
