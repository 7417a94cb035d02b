"""Casts, and questions about dtypes."""

import dataclasses
from collections.abc import Sequence

import tapegrad as tg
from tapegrad import DType, Tensor
from tapegrad._core import _leaves_of
from tapegrad.array_api._array import Array, Device, check_device, result_dtype, unwrap

__all__ = [
    "astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type",
]  # fmt: skip

_SIGNED = (tg.int8, tg.int16, tg.int32, tg.int64)
_REAL = (tg.float16, tg.bfloat16, tg.float32, tg.float64)
_COMPLEX = (tg.complex64, tg.complex128)
_KINDS = {
    "bool": (tg.bool,),
    "signed integer": _SIGNED,
    "unsigned integer": (tg.uint8,),
    "integral": (*_SIGNED, tg.uint8),
    "real floating": _REAL,
    "complex floating": _COMPLEX,
    "numeric": (*_SIGNED, tg.uint8, *_REAL, *_COMPLEX),
}
_PARTS = {tg.complex64: tg.float32, tg.complex128: tg.float64}
_FRACTION_BITS = {tg.float16: 10, tg.bfloat16: 7, tg.float32: 23, tg.float64: 52}


@dataclasses.dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclasses.dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(op: str, value: object) -> DType:
    if isinstance(value, (Array, Tensor)):
        return value.dtype
    if isinstance(value, DType):
        return value
    raise tg.DTypeError(f"{op}: got {value!r}; it needs an array or a dtype of this namespace")


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: Device | None = None) -> Array:
    """x in another dtype. Without `copy`, x itself if it has that dtype."""
    check_device("astype", device)
    tensor = unwrap(x)
    converted = tensor.to(dtype)
    if converted.dtype is not tensor.dtype:
        return Array(converted)
    if copy:
        return Array(tensor.clone())
    return x if isinstance(x, Array) else Array(tensor)


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether the standard's rules promote one dtype to the other. They do not mix kinds."""
    source, target = _dtype_of("can_cast", from_), _dtype_of("can_cast", to)
    kinds = (_KINDS["bool"], _KINDS["integral"], _REAL + _COMPLEX)
    same_kind = any(source in kind and target in kind for kind in kinds)
    return same_kind and tg.promote_types(source, target) is target


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a floating dtype, or of the parts of a complex one."""
    given = _dtype_of("finfo", type)
    dtype = _PARTS.get(given, given)
    if dtype not in _REAL:
        raise tg.DTypeError(f"finfo: {given} is not floating or complex; use iinfo for integers")
    bits, fraction_bits = 8 * tg.element_size(dtype), _FRACTION_BITS[dtype]
    top_exponent = 2 ** (bits - fraction_bits - 2) - 1
    eps = 2.0**-fraction_bits
    largest = (2 - eps) * 2.0**top_exponent
    return FloatInfo(bits, eps, largest, -largest, 2.0 ** (1 - top_exponent), dtype)


def iinfo(type: DType | Array, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of("iinfo", type)
    if dtype not in _KINDS["integral"]:
        raise tg.DTypeError(f"iinfo: {dtype} is not an integer dtype; use finfo for floating ones")
    bits = 8 * tg.element_size(dtype)
    lowest = -(2 ** (bits - 1)) if dtype in _SIGNED else 0
    return IntegerInfo(bits, lowest + 2**bits - 1, lowest, dtype)


def isdtype(dtype: DType, kind: DType | str | Sequence[DType | str]) -> bool:
    """Whether the dtype is this one, or of this kind, or any of these."""
    if isinstance(kind, (tuple, list)):
        return True in [isdtype(dtype, each) for each in kind]
    if not isinstance(dtype, DType):
        raise tg.DTypeError(f"isdtype: dtype is {dtype!r}; it needs a dtype of this namespace")
    if isinstance(kind, DType):
        return dtype is kind
    if not isinstance(kind, str) or kind not in _KINDS:
        raise tg.ValueError(f"isdtype: kind is {kind!r}; it needs a dtype or one of {list(_KINDS)}")
    return dtype in _KINDS[kind]


def result_type(*arrays_and_dtypes: Array | DType | complex) -> DType:
    """The dtype to which these operands are promoted."""
    number_kinds, others = _leaves_of(arrays_and_dtypes)
    if not others:
        raise tg.ValueError(
            f"result_type: got {arrays_and_dtypes}; it needs at least one array or dtype"
        )
    return result_dtype([_dtype_of("result_type", each) for each in others], number_kinds)
