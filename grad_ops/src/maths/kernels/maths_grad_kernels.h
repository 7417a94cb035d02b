#pragma once

#include "ops/src/maths/kernels/element_loop.h"
#include "tensor/src/threads/once.h"

namespace tapegrad::kernels {

/// One-pass backward kernels for floating dtypes. Each takes the incoming gradient, what the op
/// saved, and the op's parameter if it has one.
struct MathsGradKernels {
  explicit MathsGradKernels(bool with_vector_loops);

  ElementKernel abs, square, sqrt, exp, log, tanh;
  ElementKernel sigmoid, log_sigmoid, softplus, relu, leaky_relu, elu, silu, gelu, gelu_tanh;
  /// Those of slopes.h, which take complex numbers too, and no parameter.
  ElementKernel reciprocal, rsqrt, arcsine, divisor, angle, base;
  /// The real ones of slopes.h. The order of `polygamma` is the same for every element.
  ElementKernel leg, share, ratio, polygamma;
};

/// The loops that are not written for an instruction set.
void add_scalar_slopes(MathsGradKernels& kernels);

inline const MathsGradKernels& maths_grad() {
  return once([] { return MathsGradKernels(/*with_vector_loops=*/true); });
}

const ElementKernel& portable_kernel(ElementKernel MathsGradKernels::*name);

/// The standard normal density at zero.
inline constexpr double kNormalPeak = 0.3989422804014327;

}  // namespace tapegrad::kernels
