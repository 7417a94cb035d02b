#pragma once

#include <tapegrad/tensor.h>

#include <vector>

namespace tapegrad::kernels {

/// Sees each tensor as a matrix whose rows are its first `leading_axes` axes, and copies them side
/// by side into the contiguous `out`.
void join_columns(const Tensor& out, const std::vector<Tensor>& parts, int64_t leading_axes);

}  // namespace tapegrad::kernels
