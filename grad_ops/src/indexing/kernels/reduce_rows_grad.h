#pragma once

#include <tapegrad/indexing_grad.h>

#include "ops/src/indexing/kernels/reduce_rows.h"

namespace tapegrad::kernels {

/// The backward kernel of `reduce_rows`. x or values may be undefined as `RowReduction` allows.
WriteGrads reduce_rows_grad(const RowReduction& reduction, const Tensor& x, const Tensor& values,
                            const Tensor& out_grad);

}  // namespace tapegrad::kernels
