#pragma once

#include "ops/src/maths/kernels/element_loop.h"

namespace tapegrad::kernels {

/// The forward kernels of the element-wise ops: see Note [Element-wise kernels].
struct MathsKernels {
  MathsKernels();

  ElementKernel add, subtract, multiply, divide, floor_divide, remainder, pow, cube, atan2;
  ElementKernel maximum, minimum, clip, where;
  ElementKernel negative, abs, sign, floor, ceil, round, trunc, conj, imag;
  ElementKernel sqrt, rsqrt, exp, expm1, log, log1p, log2, erf;
  ElementKernel sin, cos, tan, sinh, cosh, tanh, asin, acos, atan;
  ElementKernel sigmoid, log_sigmoid, softplus, relu, silu, gelu, gelu_tanh;
  /// The second input is the slope, or alpha.
  ElementKernel leaky_relu, elu;
  ElementKernel isnan, isinf, isfinite, equal, not_equal, less, less_equal;
  /// Whether `clip` returns its first input.
  ElementKernel is_unclipped;
  /// On Bool these are the logical ops.
  ElementKernel bitwise_and, bitwise_or, bitwise_xor, bitwise_not;
};

/// The Float32 and Float64 loops that are written for the instruction set in use.
void add_vector_loops(MathsKernels& kernels);
/// The other loops of the functions with fractional results.
void add_function_loops(MathsKernels& kernels);
/// All the rest.
void add_arithmetic_loops(MathsKernels& kernels);

inline MathsKernels::MathsKernels() {
  add_vector_loops(*this);
  add_function_loops(*this);
  add_arithmetic_loops(*this);
}

inline const MathsKernels& maths() {
  static const MathsKernels kernels;
  return kernels;
}

/// The tanh form of gelu is `x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x))`.
inline constexpr double kGeluLinear = 1.5957691216057308;  // sqrt(8 / pi)
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

/// Beyond this the gates of silu and gelu are exactly 0 or 1. Stopping x here avoids `inf * 0`.
inline constexpr double kGateFlat = 1000;

}  // namespace tapegrad::kernels
