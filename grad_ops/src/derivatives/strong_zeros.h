#pragma once

#include <tapegrad/tensor.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/forward/forward_step.h"
#include "tensor/src/loops/function_ref.h"

// Note [Strong zeros]
// In floating point, `0 * inf` and `0 * NaN` are NaN. A *strong* zero gives 0 instead. Only NaNs
// are ever replaced, and with recorded ops, so all other values and their derivatives stay the
// same.
//
// Under `strong_zero`, the zeros of an incoming gradient are strong. `send` clears whatever NaNs
// its node's coupling traces to zeros alone, which settles element-wise ops and reductions. A rule
// that sums products, such as matmul's, must look at each term, and calls `product` below.
//
// A forward sweep first runs plainly. If a NaN comes out, it runs again with care, and then the
// zeros of both factors are strong: a zero slope stops a NaN tangent, just as it would have made a
// zero gradient on the way back. That is what makes the two modes agree.
namespace tapegrad {

/// Set while a backward pass is recorded only for its derivative by the seeds. A rule must then be
/// linear in its gradient even where that meets a NaN, and leave the care to the later sweep.
inline constinit thread_local bool is_recording_transpose = false;

/// Which of two factors have strong zeros.
enum class Strong { Neither, First, Second, Both };

inline Strong strong_zeros(const ForwardStep& step) {
  return step.is_careful() ? Strong::Both : Strong::Neither;
}
/// `gradient` says which factor the incoming gradient is.
inline Strong strong_zeros(const BackwardStep& step, Strong gradient = Strong::First) {
  return step.strong_zero() ? gradient : Strong::Neither;
}

/// x, with zeros for the NaNs at which `factor`, which broadcasts to it, is zero.
Tensor cleared_by(const Tensor& factor, const Tensor& x);

/// `a * b`. It may overwrite an `a` that nothing else holds.
Tensor times(Tensor a, const Tensor& b, Strong strong);

/// A sum of products of an element of a and one of b, for floating or complex operands.
using Bilinear = FunctionRef<Tensor(const Tensor& a, const Tensor& b)>;
Tensor product(Bilinear sum_of_products, const Tensor& a, const Tensor& b, Strong strong);

/// `product` for `matmul`.
Tensor matrix_product(const Tensor& a, const Tensor& b, Strong strong);

/// Clears the NaNs in the tangents of a result that only zeros of `tangents` reach.
Tensor clear_unreached_tangents(const Tensor& result, const Tensor& tangents,
                                const Coupling& coupling);

}  // namespace tapegrad
