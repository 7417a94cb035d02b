// Element-wise ops and Python's operators.

#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <sstream>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

/// A bound of `clip`, or None.
struct Bound {
  std::optional<OperandValue> value;
};

template <>
inline constexpr const char* kTakes<Bound> = kTakes<Operand>;

Bound read(Argument argument, As<Bound>) {
  if (argument.value.is_none()) return {};
  return {read(argument, As<Operand>())};
}

namespace {

/// Calls `op` with the bounds as C++ spells them.
template <class Op>
Tensor with_bounds(const char* name, const Bound& low, const Bound& high, const Op& op) {
  if (low.value && high.value) return op(*low.value, *high.value);
  if (low.value) return op(*low.value, std::nullopt);
  if (high.value) return op(std::nullopt, *high.value);
  throw ValueError(std::string(name) + ": low and high are both None; pass at least one");
}

int kind_of(DType dtype) {
  if (is_complex(dtype)) return 3;
  if (is_floating(dtype)) return 2;
  return is_integer(dtype) ? 1 : 0;
}

/// `x op= other` for an op without an in-place twin. Left undefined, Python would rebind x.
template <class Other, auto Op>
Tensor updated(const Tensor& x, const Other& other, CallSite site) {
  // The op may save its operands, which the write would spoil.
  const auto snapshot = [](const Tensor& tensor) {
    return is_grad_enabled() && (is_floating(tensor.dtype()) || is_complex(tensor.dtype()))
               ? tensor.clone()
               : tensor;
  };
  const Operand& right = other;
  Tensor result;
  if constexpr (std::is_same_v<Other, Tensor>) {
    result = Op(snapshot(x), snapshot(other));
  } else {
    result = right.is_tensor() ? Op(snapshot(x), snapshot(right.tensor())) : Op(snapshot(x), right);
  }
  if (result.shape() == x.shape() && kind_of(result.dtype()) <= kind_of(x.dtype())) {
    return copy_(x, result, site);
  }
  std::ostringstream message;
  message << "in-place operator: the result is " << result.dtype() << result.shape()
          << ", which does not fit the destination's " << x.dtype() << x.shape();
  if (result.shape() != x.shape()) throw ShapeError(message.str());
  throw DTypeError(message.str());
}

void bind_operators(const Binder& bind) {
  bind.arithmetic_operator("add", add, add_);
  bind.arithmetic_operator("sub", subtract, subtract_);
  bind.arithmetic_operator("mul", multiply, multiply_);
  bind.arithmetic_operator("truediv", divide, divide_);
  bind.arithmetic_operator("floordiv", floor_divide, updated<Operand, floor_divide>);
  bind.arithmetic_operator("mod", remainder, updated<Operand, remainder>);
  bind.arithmetic_operator("pow", pow, updated<Operand, pow>);
  bind.arithmetic_operator("and", bitwise_and, updated<Operand, bitwise_and>);
  bind.arithmetic_operator("or", bitwise_or, updated<Operand, bitwise_or>);
  bind.arithmetic_operator("xor", bitwise_xor, updated<Operand, bitwise_xor>);
  bind.arithmetic_operator("lshift", bitwise_left_shift, updated<Operand, bitwise_left_shift>);
  bind.arithmetic_operator("rshift", bitwise_right_shift, updated<Operand, bitwise_right_shift>);
  bind.arithmetic_operator("matmul", matmul, updated<Tensor, matmul>);
  bind.binary_operator("eq", equal);
  bind.binary_operator("ne", not_equal);
  bind.binary_operator("lt", less);
  bind.binary_operator("le", less_equal);
  bind.binary_operator("gt", greater);
  bind.binary_operator("ge", greater_equal);
  bind.method("__neg__(x)", "", negative);
  bind.method("__pos__(x)", "", [](const Tensor& x) { return x.clone(); });
  bind.method("__abs__(x)", "", abs);
  bind.method("__invert__(x)", "", bitwise_not);
  bind.method("__contains__(x, value)", "", [](const Tensor& x, const Operand& value) {
    return any(equal(x, value)).item<bool>();
  });
}

void bind_binary(const Binder& bind) {
  bind.op("add(a, b)", "a + b. Integers wrap on overflow.", add);
  bind.op("subtract(a, b)", "a - b.", subtract);
  bind.op("multiply(a, b)", "a * b.", multiply);
  bind.op("divide(a, b)", "a / b. Integers give the default dtype.", divide);
  bind.op("floor_divide(a, b)", "a // b. An integer divisor of zero is a ValueError.",
          floor_divide);
  bind.op("remainder(a, b)", "a % b, which has the sign of b.", remainder);
  bind.op("pow(base, exponent)", "base ** exponent.", pow);
  bind.op("maximum(a, b)", "The larger of each pair, or NaN. Ties share the gradient.", maximum);
  bind.op("minimum(a, b)", "The smaller of each pair, or NaN. Ties share the gradient.", minimum);
  bind.op("atan2(y, x)", "The angle of the point (x, y), from -pi to pi.", atan2);
  bind.op("hypot(a, b)", "sqrt(a * a + b * b), without overflow.", hypot);
  bind.op("logaddexp(a, b)", "log(exp(a) + exp(b)), without overflow.", logaddexp);
  bind.op("xlogy(x, y)", "x * log(y), but 0 where x is 0 and y is not NaN.", xlogy);
  bind.op("copysign(a, b)", "The magnitude of a with the sign bit of b.", copysign);
  bind.op("nextafter(a, b)", "The number that follows a in the direction of b.", nextafter);
  bind.op("lerp(start, end, weight)", "start + weight * (end - start), exact at both ends.", lerp);
  bind.op("make_complex(real, imag)", "The complex numbers with exactly these parts.",
          make_complex);
  bind.op("equal(a, b)", "a == b, element by element.", equal);
  bind.op("not_equal(a, b)", "a != b.", not_equal);
  bind.op("less(a, b)", "a < b.", less);
  bind.op("less_equal(a, b)", "a <= b.", less_equal);
  bind.op("greater(a, b)", "a > b.", greater);
  bind.op("greater_equal(a, b)", "a >= b.", greater_equal);
  bind.op("logical_and(a, b)", "Whether neither is zero.", logical_and);
  bind.op("logical_or(a, b)", "Whether either is not zero.", logical_or);
  bind.op("logical_xor(a, b)", "Whether exactly one is zero.", logical_xor);
  bind.op("bitwise_and(a, b)", "a & b, for bool and integers.", bitwise_and);
  bind.op("bitwise_or(a, b)", "a | b, for bool and integers.", bitwise_or);
  bind.op("bitwise_xor(a, b)", "a ^ b, for bool and integers.", bitwise_xor);
  bind.op("bitwise_left_shift(x, count)",
          "x << count; 0 for a count that is negative or too large.", bitwise_left_shift);
  bind.op("bitwise_right_shift(x, count)",
          "x >> count; 0 or -1 for a count that is negative or too large.", bitwise_right_shift);
  bind.op("where(condition, a, b)", "a where the bool condition is true, else b.", where);
  bind.op("clip(x, low=None, high=None)", "x, but at least low and at most high. One may be None.",
          [](In x, const Bound& low, const Bound& high) {
            return with_bounds("clip", low, high,
                               [&](const auto& a, const auto& b) { return clip(x, a, b); });
          });
  bind.op("isclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=False)",
          "Where abs(a - b) <= atol + rtol * abs(b).",
          [](const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
            return isclose(a, b, {.rtol = rtol, .atol = atol, .equal_nan = equal_nan});
          });
  bind.op("allclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=False)",
          "Whether abs(a - b) <= atol + rtol * abs(b) everywhere.",
          [](const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
            return allclose(a, b, {.rtol = rtol, .atol = atol, .equal_nan = equal_nan});
          });
  bind.op("array_equal(a, b)", "Whether the shapes and all the elements are equal.", array_equal);
}

void bind_unary(const Binder& bind) {
  bind.op("negative(x)", "-x.", negative);
  bind.op("abs(x)", "The magnitude; real for a complex x.", abs);
  bind.op("sign(x)", "-1, 0, 1 or NaN; x / abs(x) for a complex x.", sign);
  bind.op("square(x)", "x * x.", square);
  bind.op("reciprocal(x)", "1 / x.", reciprocal);
  bind.op("sqrt(x)", "The square root.", sqrt);
  bind.op("rsqrt(x)", "1 / sqrt(x).", rsqrt);
  bind.op("exp(x)", "e to the power x.", exp);
  bind.op("expm1(x)", "exp(x) - 1, accurate near zero.", expm1);
  bind.op("log(x)", "The natural logarithm.", log);
  bind.op("log1p(x)", "log(1 + x), accurate near zero.", log1p);
  bind.op("log2(x)", "The logarithm to base 2.", log2);
  bind.op("log10(x)", "The logarithm to base 10.", log10);
  bind.op("sin(x)", "The sine.", sin);
  bind.op("cos(x)", "The cosine.", cos);
  bind.op("tan(x)", "The tangent.", tan);
  bind.op("sinh(x)", "The hyperbolic sine.", sinh);
  bind.op("cosh(x)", "The hyperbolic cosine.", cosh);
  bind.op("tanh(x)", "The hyperbolic tangent.", tanh);
  bind.op("asin(x)", "The inverse sine.", asin);
  bind.op("acos(x)", "The inverse cosine.", acos);
  bind.op("atan(x)", "The inverse tangent.", atan);
  bind.op("asinh(x)", "The inverse hyperbolic sine.", asinh);
  bind.op("acosh(x)", "The inverse hyperbolic cosine.", acosh);
  bind.op("atanh(x)", "The inverse hyperbolic tangent.", atanh);
  bind.op("erf(x)", "The error function.", erf);
  bind.op("erfc(x)", "1 - erf(x), accurate where that is tiny.", erfc);
  bind.op("erfinv(x)", "The inverse of erf.", erfinv);
  bind.op("lgamma(x)", "The logarithm of the magnitude of the gamma function.", lgamma);
  bind.op("digamma(x)", "The derivative of lgamma.", digamma);
  bind.op("floor(x)", "Rounds down.", floor);
  bind.op("ceil(x)", "Rounds up.", ceil);
  bind.op("round(x)", "Rounds to the nearest integer; halves go to the even one.", round);
  bind.op("trunc(x)", "Rounds towards zero.", trunc);
  bind.op("conj(x)", "The complex conjugate.", conj);
  bind.op("real(x)", "The real part.", real);
  bind.op("imag(x)", "The imaginary part; zeros for a real x.", imag);
  bind.op("angle(x)", "atan2(imag(x), real(x)).", angle);
  bind.op("nan_to_num(x, nan=0.0, posinf=None, neginf=None)",
          "Replaces NaN and the infinities; those by default with the dtype's finite extremes.",
          [](In x, double nan, std::optional<double> posinf, std::optional<double> neginf) {
            return nan_to_num(x, {.nan = nan, .posinf = posinf, .neginf = neginf});
          });
  bind.op("signbit(x)", "Whether the sign bit is set, as it is for -0.0.", signbit);
  bind.op("isnan(x)", "Whether each element is NaN.", isnan);
  bind.op("isinf(x)", "Whether each element is infinite.", isinf);
  bind.op("isfinite(x)", "Whether each element is neither NaN nor infinite.", isfinite);
  bind.op("logical_not(x)", "Whether each element is zero.", logical_not);
  bind.op("bitwise_not(x)", "~x, for bool and integers.", bitwise_not);
}

void bind_activations(const Binder& bind) {
  bind.op("sigmoid(x)", "1 / (1 + exp(-x)).", sigmoid);
  bind.op("log_sigmoid(x)", "log(sigmoid(x)), without underflow.", log_sigmoid);
  bind.op("softplus(x)", "log(1 + exp(x)), without overflow.", softplus);
  bind.op("relu(x)", "x where it is positive or NaN, else 0.", relu);
  bind.op("leaky_relu(x, negative_slope=0.01)", "x where it is positive, else negative_slope * x.",
          leaky_relu);
  bind.op("elu(x, alpha=1.0)", "x where it is positive, else alpha * expm1(x).", elu);
  bind.op("silu(x)", "x * sigmoid(x).", silu);
  bind.op("gelu(x, approximate=False)",
          "x times the normal distribution function at x. approximate uses the tanh form.",
          [](const Tensor& x, bool approximate) { return gelu(x, {.approximate = approximate}); });
}

void bind_in_place(const Binder& bind) {
  bind.op("add_(x, value)", "x += value.", add_);
  bind.op("subtract_(x, value)", "x -= value.", subtract_);
  bind.op("multiply_(x, value)", "x *= value.", multiply_);
  bind.op("divide_(x, value)", "x /= value.", divide_);
  bind.op("clip_(x, low=None, high=None)", "clip, in place.",
          [](In x, const Bound& low, const Bound& high, CallSite site) {
            return with_bounds("clip_", low, high,
                               [&](const auto& a, const auto& b) { return clip_(x, a, b, site); });
          });
  bind.op("relu_(x)", "relu, in place.", relu_);
  bind.op("fill_(x, value)", "Sets every element to one value.", fill_);
  bind.op("copy_(x, source)", "Copies source into x, broadcast and cast.", copy_);
}

}  // namespace

void bind_maths(const Binder& bind) {
  bind_operators(bind);
  bind_binary(bind);
  bind_unary(bind);
  bind_activations(bind);
  bind_in_place(bind);
}

}  // namespace tapegrad::python
