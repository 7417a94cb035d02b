// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include "ops/src/maths/kernels/element_loop.h"
#include "tensor/src/threads/once.h"

// Every element-wise function's forward kernel, and its derivative rule.
namespace tapegrad::kernels {

struct MathsGradKernels;

/// The forward kernels of the element-wise ops: see Note [Element-wise kernels].
struct MathsKernels {
  ElementKernel add, subtract, multiply, divide, floor_divide, remainder, pow, atan2;
  /// The powers 3, -2 and -1/2. The last is real, and unlike `rsqrt` positive at -0 and -inf.
  ElementKernel cube, inverse_square, inverse_root;
  /// Takes an exponent, and the logarithm of a positive base as the sum of two numbers.
  ElementKernel power_of_base;
  ElementKernel maximum, minimum, clip, where;
  ElementKernel negative, abs, sign, floor, ceil, round, trunc, conj, imag;
  ElementKernel sqrt, rsqrt, exp, expm1, log, log1p, log2, log10, erf;
  ElementKernel sin, cos, tan, sinh, cosh, tanh, asin, acos, atan;
  ElementKernel sigmoid, log_sigmoid, softplus, relu, silu, gelu, gelu_tanh;
  /// The second input is the slope, or alpha.
  ElementKernel leaky_relu, elu;
  ElementKernel isnan, isinf, isfinite, equal, not_equal, less, less_equal;
  /// Whether `clip` returns its first input.
  ElementKernel is_unclipped;
  /// On Bool these are the logical ops.
  ElementKernel bitwise_and, bitwise_or, bitwise_xor, bitwise_not;
  ElementKernel left_shift, right_shift, signbit, copysign, nextafter;
  ElementKernel asinh, acosh, atanh, erfc, erfinv, lgamma, digamma;
  ElementKernel hypot, logaddexp, xlogy, lerp, angle, make_complex, huber, smooth_l1;
  /// Takes x and two numbers: what replaces NaN, and a complex one whose parts replace +inf and
  /// -inf.
  ElementKernel nan_to_num;
};

/// The loops that are written for the instruction set in use.
void add_vector_loops(MathsKernels& kernels);
void add_special_vector_loops(MathsKernels& kernels);
/// The portable loops of the functions with floating or complex results.
void add_function_loops(MathsKernels& kernels);
void add_special_loops(MathsKernels& kernels);
/// `signbit` and `nextafter`.
void add_bit_loops(MathsKernels& kernels);
/// All the rest.
void add_arithmetic_loops(MathsKernels& kernels);

/// A kernel without its vector loops, to which those hand the complex numbers that they doubt.
const ElementKernel& portable_kernel(ElementKernel MathsKernels::*name);

/// A kernel keeps the first loop that it is given for a dtype.
MathsKernels make_maths_kernels(bool with_vector_loops);

inline const MathsKernels& maths() {
  return once([] { return make_maths_kernels(/*with_vector_loops=*/true); });
}

/// The tanh form of gelu is `x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x))`.
inline constexpr double kGeluLinear = 1.5957691216057308;  // sqrt(8 / pi)
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

/// Beyond this magnitude the gate in silu and gelu, the factor that multiplies x, is exactly 0 or
/// 1. Clamping x here avoids `inf * 0`.
inline constexpr double kGateSaturation = 1000;

}  // namespace tapegrad::kernels

namespace tapegrad {

/// The derivative of a function of one operand.
struct UnaryRule {
  /// What `formula` takes besides the gradient, and so what the op saves.
  enum class Saves { Input, Result };

  Saves saves;
  /// The VJP, g times the derivative, in recorded ops. A complex `saved` arrives conjugated, which
  /// is all that the complex gradient convention needs for a holomorphic function.
  Tensor (*formula)(const Tensor& g, const Tensor& saved, double parameter);
  /// The same in one pass, if there is such a kernel.
  kernels::ElementKernel kernels::MathsGradKernels::*fused = nullptr;
  bool takes_parameter = false;
};

/// The gradient of each of two operands, in recorded ops. Complex operands arrive conjugated.
struct BinaryRule {
  /// Null for a gradient that is zero.
  Tensor (*formulas[2])(const Tensor& g, const Tensor& a, const Tensor& b);
};

// Defined in grad_ops/.
extern const UnaryRule kAbsRule, kComplexSignRule, kSquareRule, kPowerRule, kPowerOfBaseRule,
    kReciprocalRule, kSqrtRule, kRsqrtRule, kExpRule, kExpm1Rule, kLogRule, kLog1pRule, kLog2Rule,
    kLog10Rule, kSinRule, kCosRule, kTanRule, kSinhRule, kCoshRule, kTanhRule, kAsinRule, kAcosRule,
    kAtanRule, kErfRule, kSigmoidRule, kLogSigmoidRule, kSoftplusRule, kReluRule, kLeakyReluRule,
    kEluRule, kSiluRule, kGeluRule, kGeluTanhRule, kAsinhRule, kAcoshRule, kAtanhRule, kErfcRule,
    kErfinvRule, kLgammaRule, kDigammaRule, kAngleRule, kNanToNumRule;

extern const BinaryRule kDivideRule, kRemainderRule, kPowRule, kMaximumRule, kMinimumRule,
    kAtan2Rule, kHypotRule, kLogaddexpRule, kXlogyRule, kCopysignRule, kNextafterRule, kHuberRule,
    kSmoothL1Rule;

}  // namespace tapegrad
