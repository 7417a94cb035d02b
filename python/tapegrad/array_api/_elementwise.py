"""Element-wise functions."""

from collections.abc import Callable
from typing import Any

import tapegrad as tg
from tapegrad import Tensor
from tapegrad.array_api import _array
from tapegrad.array_api._array import Array, Operand, operand, operands, unwrap
from tapegrad.array_api._data_types import iinfo

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "equal", "exp", "expm1", "floor",
    "floor_divide", "greater", "greater_equal", "hypot", "imag", "isfinite", "isinf", "isnan",
    "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative",
    "nextafter", "not_equal", "positive", "pow", "real", "reciprocal", "remainder", "round", "sign",
    "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip


def _describe(function: Callable[..., Array], name: str, op: Callable[..., Tensor]) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Element by element, as `tapegrad.{op.__name__}`."


def _unary(op: Callable[[Tensor], Tensor], name: str = "") -> Callable[[Array], Array]:
    def function(x: Array, /) -> Array:
        return Array(op(unwrap(x)))

    _describe(function, name or op.__name__, op)
    return function


def _binary(op: Callable[[Any, Any], Tensor]) -> Callable[[Operand, Operand], Array]:
    def function(x1: Operand, x2: Operand, /) -> Array:
        return Array(op(*operands(x1, x2)))

    _describe(function, op.__name__, op)
    return function


abs = _unary(tg.abs)
acos = _unary(tg.acos)
acosh = _unary(tg.acosh)
asin = _unary(tg.asin)
asinh = _unary(tg.asinh)
atan = _unary(tg.atan)
atanh = _unary(tg.atanh)
bitwise_invert = _unary(tg.bitwise_not, "bitwise_invert")
ceil = _unary(tg.ceil)
cos = _unary(tg.cos)
cosh = _unary(tg.cosh)
exp = _unary(tg.exp)
expm1 = _unary(tg.expm1)
floor = _unary(tg.floor)
imag = _unary(tg.imag)
isfinite = _unary(tg.isfinite)
isinf = _unary(tg.isinf)
isnan = _unary(tg.isnan)
log = _unary(tg.log)
log10 = _unary(tg.log10)
log1p = _unary(tg.log1p)
log2 = _unary(tg.log2)
logical_not = _unary(tg.logical_not)
negative = _unary(tg.negative)
real = _unary(tg.real)
reciprocal = _unary(tg.reciprocal)
round = _unary(tg.round)
sign = _unary(tg.sign)
signbit = _unary(tg.signbit)
sin = _unary(tg.sin)
sinh = _unary(tg.sinh)
sqrt = _unary(tg.sqrt)
square = _unary(tg.square)
tan = _unary(tg.tan)
tanh = _unary(tg.tanh)
trunc = _unary(tg.trunc)

add = _binary(tg.add)
atan2 = _binary(tg.atan2)
bitwise_and = _binary(tg.bitwise_and)
bitwise_left_shift = _binary(tg.bitwise_left_shift)
bitwise_or = _binary(tg.bitwise_or)
bitwise_right_shift = _binary(tg.bitwise_right_shift)
bitwise_xor = _binary(tg.bitwise_xor)
copysign = _binary(tg.copysign)
divide = _binary(tg.divide)
equal = _binary(tg.equal)
floor_divide = _binary(_array.floor_divide)
greater = _binary(tg.greater)
greater_equal = _binary(tg.greater_equal)
hypot = _binary(tg.hypot)
less = _binary(tg.less)
less_equal = _binary(tg.less_equal)
logaddexp = _binary(tg.logaddexp)
logical_and = _binary(tg.logical_and)
logical_or = _binary(tg.logical_or)
logical_xor = _binary(tg.logical_xor)
maximum = _binary(tg.maximum)
minimum = _binary(tg.minimum)
multiply = _binary(tg.multiply)
nextafter = _binary(tg.nextafter)
not_equal = _binary(tg.not_equal)
pow = _binary(tg.pow)
remainder = _binary(tg.remainder)
subtract = _binary(tg.subtract)


def conj(x: Array, /) -> Array:
    """The complex conjugate, which for a real x is a copy."""
    tensor = unwrap(x)
    return Array(tg.conj(tensor) if tg.is_complex(tensor.dtype) else tensor.clone())


def positive(x: Array, /) -> Array:
    """A copy."""
    return Array(unwrap(x).clone())


def clip(x: Array, /, min: Array | float | None = None, max: Array | float | None = None) -> Array:
    """Each element moved into [min, max]. Bounds of x's kind leave its dtype as it is."""
    tensor = unwrap(x)
    if min is None and max is None:
        return positive(x)
    clipped = tg.clip(tensor, operand(min), operand(max))
    if (
        tg.is_integer(clipped.dtype)
        and tg.is_integer(tensor.dtype)
        and clipped.dtype is not tensor.dtype
    ):
        limits = iinfo(tensor.dtype)
        return Array(tg.clip(clipped, limits.min, limits.max).to(tensor.dtype))
    return Array(clipped.to(tensor.dtype) if tg.is_floating(tensor.dtype) else clipped)


def where(condition: Array, x1: Operand, x2: Operand, /) -> Array:
    """x1 where the condition is true, else x2."""
    return Array(tg.where(unwrap(condition).to(tg.bool), *operands(x1, x2)))
