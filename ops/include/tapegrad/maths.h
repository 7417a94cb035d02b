#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <optional>
#include <type_traits>

// Element-wise ops. An `Operand` is a tensor or a number. Operands broadcast, and their dtypes are
// promoted by PyTorch's rules: a number or a 0-d tensor never widens a tensor of its own kind.
namespace tapegrad {

// Arithmetic. Integers wrap on overflow.

TAPEGRAD_NOT_IN_PLACE
Tensor add(const Operand& a, const Operand& b);
TAPEGRAD_NOT_IN_PLACE
Tensor subtract(const Operand& a, const Operand& b);
TAPEGRAD_NOT_IN_PLACE
Tensor multiply(const Operand& a, const Operand& b);
/// True division: integers give the default dtype.
TAPEGRAD_NOT_IN_PLACE
Tensor divide(const Operand& a, const Operand& b);
/// Rounds the quotient down. An integer divisor of zero is a ValueError.
Tensor floor_divide(const Operand& a, const Operand& b);
/// The remainder of `floor_divide`, with the sign of b.
Tensor remainder(const Operand& a, const Operand& b);
Tensor pow(const Operand& base, const Operand& exponent);
/// NaN propagates. Tied operands share the gradient evenly.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
/// The angle of the point (x, y), from -pi to pi.
Tensor atan2(const Operand& y, const Operand& x);
/// `sqrt(a^2 + b^2)`, without overflow. Its gradient at the origin is zero.
Tensor hypot(const Operand& a, const Operand& b);
/// `log(exp(a) + exp(b))`, without overflow. Where both are -inf its gradient is zero.
Tensor logaddexp(const Operand& a, const Operand& b);
/// `x * log(y)`, but 0 where x is 0 and y is not NaN.
Tensor xlogy(const Operand& x, const Operand& y);
/// The magnitude of a with the sign bit of b.
Tensor copysign(const Operand& a, const Operand& b);
/// The number of the result's dtype that follows a in the direction of b. a gets the gradient.
Tensor nextafter(const Operand& a, const Operand& b);
/// `start + weight * (end - start)`, exact at the weights 0 and 1.
TAPEGRAD_NOT_IN_PLACE
Tensor lerp(const Operand& start, const Operand& end, const Operand& weight);

Tensor negative(const Tensor& x);
/// Real for a complex x.
Tensor abs(const Tensor& x);
/// -1, 0, 1 or NaN; `x / abs(x)` for a complex x.
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);

// Functions with floating or complex results. Integers and Bool give the default dtype.

Tensor reciprocal(const Tensor& x);
Tensor sqrt(const Tensor& x);
/// `1 / sqrt(x)`.
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
/// `exp(x) - 1`, accurate near zero.
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
/// `log(1 + x)`, accurate near zero.
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor erf(const Tensor& x);
/// `1 - erf(x)`, accurate where that is tiny.
Tensor erfc(const Tensor& x);
/// The inverse of `erf`.
Tensor erfinv(const Tensor& x);
/// The logarithm of the magnitude of the gamma function.
Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`.
Tensor digamma(const Tensor& x);

// Activations.

/// `1 / (1 + exp(-x))`.
Tensor sigmoid(const Tensor& x);
/// `log(sigmoid(x))`, without underflow.
Tensor log_sigmoid(const Tensor& x);
/// `log(1 + exp(x))`, without overflow.
Tensor softplus(const Tensor& x);
/// x where it is positive or NaN, else 0.
TAPEGRAD_NOT_IN_PLACE
Tensor relu(const Tensor& x);
/// x where it is positive, else `negative_slope * x`.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// x where it is positive, else `alpha * expm1(x)`.
Tensor elu(const Tensor& x, double alpha = 1);
/// `x * sigmoid(x)`.
Tensor silu(const Tensor& x);

struct GeluOptions {
  /// Uses the tanh form, as GPT-2 does.
  bool approximate = false;
};

/// x times the standard normal distribution function at x.
Tensor gelu(const Tensor& x, const GeluOptions& options = {});

// Rounding keeps the dtype, and its gradient is zero.

Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Halves go to the even neighbour. It rounds each part of a complex x.
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);

/// A copy for a complex x; otherwise x itself.
Tensor conj(const Tensor& x);
Tensor real(const Tensor& x);
/// Zeros for a real x.
Tensor imag(const Tensor& x);
/// `atan2(imag(x), real(x))`. Its gradient at 0 is zero.
Tensor angle(const Tensor& x);
/// The complex numbers with exactly these parts, which are real.
Tensor make_complex(const Operand& real, const Operand& imag);

struct NanToNumOptions {
  double nan = 0;
  /// By default, the largest and the lowest finite number of x's dtype.
  std::optional<double> posinf = std::nullopt;
  std::optional<double> neginf = std::nullopt;
};

/// Replaces NaN and the infinities, in each part of a complex x. Those get a zero gradient.
TAPEGRAD_NOT_IN_PLACE
Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

// Tests and comparisons give Bool. Integers compare exactly, even with a number out of their range.

Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
/// Whether the sign bit is set, as it is for -0.
Tensor signbit(const Tensor& x);
Tensor equal(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor less(const Operand& a, const Operand& b);
Tensor less_equal(const Operand& a, const Operand& b);
Tensor greater(const Operand& a, const Operand& b);
Tensor greater_equal(const Operand& a, const Operand& b);

/// Any value but zero counts as true.
Tensor logical_and(const Operand& a, const Operand& b);
Tensor logical_or(const Operand& a, const Operand& b);
Tensor logical_xor(const Operand& a, const Operand& b);
Tensor logical_not(const Tensor& x);

/// For Bool and integers.
Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor bitwise_not(const Tensor& x);
/// For integers. A count that is negative, or at least the dtype's width, shifts every bit out.
Tensor bitwise_left_shift(const Operand& x, const Operand& count);
/// Keeps the sign, so a negative x ends as -1.
Tensor bitwise_right_shift(const Operand& x, const Operand& count);

/// a where the Bool `condition` is true, else b.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// `minimum(maximum(x, low), high)`, except that x keeps the whole gradient when it equals a bound.
TAPEGRAD_NOT_IN_PLACE
Tensor clip(const Tensor& x, const Operand& low, const Operand& high);
/// Either bound may be `std::nullopt`, here and in `clip_`.
TAPEGRAD_NOT_IN_PLACE
Tensor clip(const Tensor& x, const Operand& low, std::nullopt_t high);
TAPEGRAD_NOT_IN_PLACE
Tensor clip(const Tensor& x, std::nullopt_t low, const Operand& high);

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  /// Counts a NaN as close to a NaN.
  bool equal_nan = false;
};

/// Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.
Tensor isclose(const Operand& a, const Operand& b, const AllcloseOptions& options = {});
/// Whether `isclose` holds everywhere.
bool allclose(const Operand& a, const Operand& b, const AllcloseOptions& options = {});

/// Whether the shapes and all the elements are equal. The dtypes may differ.
bool array_equal(const Tensor& a, const Tensor& b);

// In place: each writes to x and returns it. The other operands broadcast to x's shape, and the
// result must be of a kind that x holds: an integer x refuses a floating result.

Tensor add_(const Tensor& x, const Operand& value, CallSite site = CallSite::here());
Tensor subtract_(const Tensor& x, const Operand& value, CallSite site = CallSite::here());
Tensor multiply_(const Tensor& x, const Operand& value, CallSite site = CallSite::here());
Tensor divide_(const Tensor& x, const Operand& value, CallSite site = CallSite::here());
Tensor clip_(const Tensor& x, const Operand& low, const Operand& high,
             CallSite site = CallSite::here());
Tensor clip_(const Tensor& x, const Operand& low, std::nullopt_t high,
             CallSite site = CallSite::here());
Tensor clip_(const Tensor& x, std::nullopt_t low, const Operand& high,
             CallSite site = CallSite::here());
Tensor relu_(const Tensor& x, CallSite site = CallSite::here());
/// Sets every element to a number, or to the value of a tensor of one element.
Tensor fill_(const Tensor& x, const Operand& value, CallSite site = CallSite::here());
/// Copies `source`, cast to x's dtype whatever its kind.
Tensor copy_(const Tensor& x, const Tensor& source, CallSite site = CallSite::here());

namespace detail {

/// Operators need a tensor on one side, so that they leave Float16 and Scalar arithmetic alone.
template <class B, class A>
concept OperandBeside = (std::is_base_of_v<Tensor, A> || std::is_base_of_v<Tensor, B> ||
                         std::is_base_of_v<Operand, A> || std::is_base_of_v<Operand, B> ||
                         std::is_same_v<Subscripted, A> || std::is_same_v<Subscripted, B>)&&std::
    is_convertible_v<const A&, const Operand&>&& std::is_convertible_v<const B&, const Operand&>;

}  // namespace detail

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }

template <class A, detail::OperandBeside<A> B>
Tensor operator+(const A& a, const B& b) {
  return add(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator-(const A& a, const B& b) {
  return subtract(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator*(const A& a, const B& b) {
  return multiply(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator/(const A& a, const B& b) {
  return divide(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator%(const A& a, const B& b) {
  return remainder(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator==(const A& a, const B& b) {
  return equal(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator!=(const A& a, const B& b) {
  return not_equal(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator<(const A& a, const B& b) {
  return less(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator<=(const A& a, const B& b) {
  return less_equal(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator>(const A& a, const B& b) {
  return greater(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator>=(const A& a, const B& b) {
  return greater_equal(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator&(const A& a, const B& b) {
  return bitwise_and(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator|(const A& a, const B& b) {
  return bitwise_or(a, b);
}
template <class A, detail::OperandBeside<A> B>
Tensor operator^(const A& a, const B& b) {
  return bitwise_xor(a, b);
}

}  // namespace tapegrad
