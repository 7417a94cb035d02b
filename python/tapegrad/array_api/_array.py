"""The standard's array object, and the reading of operands."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Literal, TypeAlias, cast

import tapegrad as tg
from tapegrad import DType, Tensor
from tapegrad._core import _leaves_of
from tapegrad._numpy_calls import REFLECTED

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

Device: TypeAlias = Literal["cpu"]
Integers: TypeAlias = int | Sequence[int]
Operand: TypeAlias = "Array | complex"
_Operator: TypeAlias = Callable[["Array", Operand], "Array"]

_NOT_IMPLEMENTED = cast("Array", NotImplemented)


class _ExportError(tg.AutogradError, BufferError):
    """DLPack's consumers expect a BufferError from an array that cannot be shared."""


def check_device(op: str, device: Device | None) -> None:
    if device is not None and device != "cpu":
        raise tg.ValueError(f"{op}: device is {device!r}; the only device is 'cpu'")


def unwrap(value: Any, dtype: DType | None = None) -> Tensor:
    """The tensor in an array, or a copy of anything else. A list keeps its arrays' gradients."""
    if isinstance(value, Array):
        return value._tensor
    if isinstance(value, Tensor):
        return value
    if not _holds_arrays(value):
        return tg.tensor(value, dtype)
    number_kinds, arrays = _leaves_of(value)
    dtype = dtype or result_dtype([unwrap(each).dtype for each in arrays], number_kinds)
    return tg.stack([unwrap(item, dtype).to(dtype) for item in value])


def _holds_arrays(nested: Any) -> bool:
    return any(isinstance(leaf, (Array, Tensor)) for leaf in _leaves_of(nested)[1])


def untracked(op: str, x: Array) -> Tensor:
    """The tensor in x, for a use that passes on no gradient."""
    if x._tensor.requires_grad and tg.is_grad_enabled():
        raise _ExportError(
            f"{op}: the array is tracked, and would lose its gradient here, as it does in NumPy; "
            "pass its detach() if none is needed, or its .tensor to tapegrad's own ops"
        )
    return x._tensor


def result_dtype(dtypes: list[DType], number_kinds: str) -> DType:
    """Python's numbers, as NumPy's letters for their kinds, count only if of a higher kind."""
    dtype = DType.bool
    for each in dtypes:
        dtype = tg.promote_types(dtype, each)
    if not tg.is_floating(dtype) and not tg.is_complex(dtype):
        if "f" in number_kinds or "c" in number_kinds:
            dtype = tg.get_default_dtype()
        elif "i" in number_kinds and dtype is DType.bool:
            dtype = DType.int64
    return tg.promote_types(dtype, DType.complex64) if "c" in number_kinds else dtype


def operands(x1: Any, x2: Any) -> tuple[Any, Any]:
    """Two tensors or numbers that tapegrad's ops promote by the standard's rules."""
    a, b = operand(x1), operand(x2)
    if isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype is not b.dtype:
        # In tapegrad a 0-d tensor never widens the other operand. Here it does.
        if a.ndim == 0 and b.ndim > 0:
            return a[None], b
        if b.ndim == 0 and a.ndim > 0:
            return a, b[None]
    return a, b


def operand(value: Any) -> Any:
    """Numbers, lists of them and NumPy's arrays are left for the op, which knows the dtype."""
    if isinstance(value, Array):
        return value._tensor
    return unwrap(value) if isinstance(value, (list, tuple)) and _holds_arrays(value) else value


def floor_divide(a: Any, b: Any) -> Tensor:
    """With an infinite operand the standard wants `floor(a / b)`, and tapegrad follows Python."""
    quotient = tg.floor_divide(a, b)
    if not tg.is_floating(quotient.dtype):
        return quotient
    with tg.no_grad():
        plain = tg.floor(tg.divide(a, b))
        has_infinity = tg.isinf(plain) | tg.isinf(tg.add(tg.zeros_like(plain), b))
    return tg.where(has_infinity, plain, quotient)


def _is_operand(value: Any) -> bool:
    return isinstance(value, (int, float, complex, list, tuple)) or hasattr(value, "__array__")


def _operators(op: Callable[[Any, Any], Tensor]) -> tuple[_Operator, _Operator]:
    """The operator that calls `op`, and its reflection."""

    def forward(self: Array, other: Operand, /) -> Array:
        return Array(op(*operands(self, other))) if _is_operand(other) else _NOT_IMPLEMENTED

    def reflected(self: Array, other: Operand, /) -> Array:
        return Array(op(*operands(other, self))) if _is_operand(other) else _NOT_IMPLEMENTED

    return forward, reflected


def _in_place(update: Callable[[Any, Any], Any]) -> _Operator:
    def write(self: Array, other: Operand, /) -> Array:
        if not _is_operand(other):
            return _NOT_IMPLEMENTED
        with tg.preserve_saved():
            update(self._tensor, operand(other))
        return self

    return write


def _floor_divide_in_place(x: Tensor, divisor: Any) -> None:
    quotient = floor_divide(x, divisor)
    if tg.is_floating(x.dtype) and quotient.shape == x.shape:
        x.copy_(quotient)
    else:
        x //= divisor


def _subscript(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(item._tensor if isinstance(item, Array) else item for item in key)
    return key._tensor if isinstance(key, Array) else key


def _has_ellipsis(key: Any) -> bool:
    return any(item is ... for item in key) if isinstance(key, tuple) else key is ...


class Array:
    """A tensor that behaves as the standard says. Make one with `asarray`.

    Code written for NumPy overwrites its arrays freely, so a write keeps whatever backward needs.
    """

    __slots__ = ("__weakref__", "_tensor")
    __module__ = "tapegrad.array_api"

    def __init__(self, tensor: Tensor, /) -> None:
        self._tensor = tensor

    @property
    def tensor(self) -> Tensor:
        """The tensor, with the same memory and history."""
        return self._tensor

    def detach(self) -> Array:
        """The same memory without history, which NumPy may take."""
        return Array(self._tensor.detach())

    @property
    def dtype(self) -> DType:
        return self._tensor.dtype

    @property
    def device(self) -> Device:
        return "cpu"

    @property
    def ndim(self) -> int:
        return self._tensor.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def size(self) -> int:
        return self._tensor.numel()

    @property
    def T(self) -> Array:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise tg.ShapeError(f"T: the shape is {self.shape}; use mT or permute_dims for a batch")
        return Array(self._tensor.T)

    @property
    def mT(self) -> Array:
        """The transpose of each matrix of a batch."""
        if self.ndim < 2:
            raise tg.ShapeError(f"mT: the shape is {self.shape}; it needs at least two axes")
        return Array(tg.swapaxes(self._tensor, -1, -2))

    def to_device(self, device: Device, /, *, stream: Any = None) -> Array:
        check_device("to_device", device)
        if stream is not None:
            raise tg.ValueError(f"to_device: stream is {stream!r}; a CPU has none, so pass None")
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise tg.ValueError(
                f"__array_namespace__: api_version is {api_version!r}; use one of {API_VERSIONS}"
            )
        return sys.modules["tapegrad.array_api"]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return untracked("__array__", self).__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's result, but `ndarray + array` and the like give an Array, with its gradient."""
        reflected = REFLECTED.get(ufunc.__name__) if method == "__call__" and not options else None
        if reflected and inputs[1] is self:
            return getattr(self, reflected)(inputs[0])

        def exported(value: Any) -> Any:
            return value.__array__() if isinstance(value, Array) else value

        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(target, Array) for target in written):
            return NotImplemented
        options = {name: exported(value) for name, value in options.items()}
        return getattr(ufunc, method)(*map(exported, inputs), **options)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[Any, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return untracked("__dlpack__", self).__dlpack__(stream, max_version, dl_device, copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __getitem__(self, key: Any, /) -> Array:
        picked = self._tensor[_subscript(key)]
        if picked.ndim == 0 and not _has_ellipsis(key):
            # A copy, like NumPy's scalars, so that `total = x[0]; total += x[1]` leaves x alone.
            picked = picked.clone()
        return Array(picked)

    def __setitem__(self, key: Any, value: Operand, /) -> None:
        source = unwrap(value, self.dtype) if isinstance(value, (list, tuple)) else operand(value)
        with tg.preserve_saved():
            self._tensor[_subscript(key)] = source

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(tg.any(tg.equal(*operands(self, value))))

    def __copy__(self) -> Array:
        return Array(self._tensor.clone())

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self._tensor,)

    def __repr__(self) -> str:
        return f"Array({self._tensor!r})"

    def __format__(self, spec: str) -> str:
        return format(self._tensor, spec) if spec else repr(self)

    def __bool__(self, /) -> bool:
        return bool(self._tensor)

    def __int__(self, /) -> int:
        return int(self._tensor)

    def __index__(self, /) -> int:
        return operator.index(self._tensor)

    def __float__(self, /) -> float:
        return float(self._tensor)

    def __complex__(self, /) -> complex:
        return complex(self._tensor)

    def __abs__(self, /) -> Array:
        return Array(tg.abs(self._tensor))

    def __neg__(self, /) -> Array:
        return Array(tg.negative(self._tensor))

    def __pos__(self, /) -> Array:
        return Array(self._tensor.clone())

    def __invert__(self, /) -> Array:
        return Array(tg.bitwise_not(self._tensor))

    def __matmul__(self, other: Array, /) -> Array:
        return Array(self._tensor @ operand(other)) if _is_operand(other) else _NOT_IMPLEMENTED

    def __rmatmul__(self, other: Array, /) -> Array:
        return Array(operand(other) @ self._tensor) if _is_operand(other) else _NOT_IMPLEMENTED

    __add__, __radd__ = _operators(tg.add)
    __sub__, __rsub__ = _operators(tg.subtract)
    __mul__, __rmul__ = _operators(tg.multiply)
    __truediv__, __rtruediv__ = _operators(tg.divide)
    __floordiv__, __rfloordiv__ = _operators(floor_divide)
    __mod__, __rmod__ = _operators(tg.remainder)
    __pow__, __rpow__ = _operators(tg.pow)
    __and__, __rand__ = _operators(tg.bitwise_and)
    __or__, __ror__ = _operators(tg.bitwise_or)
    __xor__, __rxor__ = _operators(tg.bitwise_xor)
    __lshift__, __rlshift__ = _operators(tg.bitwise_left_shift)
    __rshift__, __rrshift__ = _operators(tg.bitwise_right_shift)
    __lt__, __gt__ = _operators(tg.less)
    __le__, __ge__ = _operators(tg.less_equal)
    __eq__ = _operators(tg.equal)[0]  # type: ignore[assignment]
    __ne__ = _operators(tg.not_equal)[0]  # type: ignore[assignment]

    __iadd__ = _in_place(operator.iadd)
    __isub__ = _in_place(operator.isub)
    __imul__ = _in_place(operator.imul)
    __itruediv__ = _in_place(operator.itruediv)
    __ifloordiv__ = _in_place(_floor_divide_in_place)
    __imod__ = _in_place(operator.imod)
    __ipow__ = _in_place(operator.ipow)
    __imatmul__ = _in_place(operator.imatmul)
    __iand__ = _in_place(operator.iand)
    __ior__ = _in_place(operator.ior)
    __ixor__ = _in_place(operator.ixor)
    __ilshift__ = _in_place(operator.ilshift)
    __irshift__ = _in_place(operator.irshift)
