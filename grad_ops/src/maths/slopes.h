#pragma once

#include <tapegrad/tensor.h>

// Gradients for which every chain of ordinary ops loses some result that fits. Each is one kernel,
// and is recorded like an op. The operands have one dtype, and broadcast to g.
namespace tapegrad {

/// `-g a / b^2`.
Tensor divisor_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g a / (a^2 + b^2)`, and zero at the origin and at infinity.
Tensor angle_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g b a^(b - 1)`, and zero where b is.
Tensor base_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// `g a^b log(a)`, and zero where a power of zero or infinity is level. Made of ordinary ops.
Tensor exponent_slope(const Tensor& g, const Tensor& a, const Tensor& b);

/// g times the derivative of `gelu`.
Tensor gelu_slope(const Tensor& g, const Tensor& x);

}  // namespace tapegrad
