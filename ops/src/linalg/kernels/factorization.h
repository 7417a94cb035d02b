#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <optional>

// Each takes contiguous stacks of Float64 or Complex128 matrices that are not empty. Those that can
// fail return the row-major position of the first matrix that did.
namespace tapegrad::kernels {

/// Turns each matrix of b into the solution. The batch axes of `a` broadcast to b's.
std::optional<int64_t> solve_in_place(const Tensor& a, const Tensor& b);

/// Turns each matrix into the lower triangular factor of its Hermitian part.
std::optional<int64_t> cholesky_in_place(const Tensor& a);

/// `sign` has a's dtype, and `logabsdet` is Float64.
void slogdet(const Tensor& sign, const Tensor& logabsdet, const Tensor& a);

}  // namespace tapegrad::kernels
