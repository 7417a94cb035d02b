#pragma once

#include <tapegrad/tensor.h>

// Gradients for which a chain of ordinary ops is slow or loses results that fit. Each is one
// kernel, and is recorded like an op. The operands have one dtype, and broadcast to g.
namespace tapegrad {

/// `-g y^2`.
Tensor reciprocal_slope(const Tensor& g, const Tensor& y);

/// `-g y^3 / 2`.
Tensor rsqrt_slope(const Tensor& g, const Tensor& y);

/// `g / sqrt(1 - x^2)`, for a complex x.
Tensor complex_arcsine_slope(const Tensor& g, const Tensor& x);

/// `-g a / b^2`.
Tensor divisor_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g a / (a^2 + b^2)`, and zero at the origin and at infinity.
Tensor angle_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g b a^(b - 1)`, and zero where b is.
Tensor base_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g a^b log(a)`, and zero where a power of zero or infinity is level. Made of ordinary ops.
Tensor exponent_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g a / hypot(a, b)`, and zero at the origin. Two infinities count as equally large.
Tensor leg_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g exp(a) / (exp(a) + exp(b))`, and zero where both are -inf.
Tensor share_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g a / b`, and zero where both are.
Tensor ratio_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// g times the derivative of `digamma` of that order.
Tensor polygamma_slope(const Tensor& g, const Tensor& x, int order);

/// g times the derivative of `gelu`, of its tanh form, and of `silu`.
Tensor gelu_slope(const Tensor& g, const Tensor& x);
Tensor gelu_tanh_slope(const Tensor& g, const Tensor& x);
Tensor silu_slope(const Tensor& g, const Tensor& x);

}  // namespace tapegrad
