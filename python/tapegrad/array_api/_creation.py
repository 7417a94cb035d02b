"""Functions that make an array."""

from typing import Any, Literal

import tapegrad as tg
from tapegrad import DType, Tensor
from tapegrad.array_api._array import (
    Array,
    Device,
    Integers,
    check_device,
    operands,
    untracked,
    unwrap,
)

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like",
    "linspace", "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> Array:
    """An array of `obj`. A tensor keeps its memory and history, and another array its memory."""
    check_device("asarray", device)
    shared = _shared(obj)
    if shared is not None and not copy and dtype in (None, shared.dtype):
        return obj if isinstance(obj, Array) else Array(shared)
    if copy is not None and not copy:
        wanted = "" if dtype is None else f" as {dtype}"
        raise tg.ValueError(
            f"asarray: this {type(obj).__name__} cannot be used{wanted} without a copy; "
            "pass copy=None"
        )
    if shared is None:
        return Array(unwrap(obj, dtype))
    converted = shared.to(dtype or shared.dtype)
    return Array(shared.clone() if converted.dtype is shared.dtype else converted)


def _shared(obj: Any) -> Tensor | None:
    """A tensor over the memory of `obj`, if it has any that a tensor can use."""
    if isinstance(obj, (Array, Tensor)):
        return unwrap(obj)
    if isinstance(obj, (int, float, complex, list, tuple)):
        return None
    import numpy as np

    try:
        has_dlpack = hasattr(obj, "__dlpack__")
        return tg.from_dlpack(obj if has_dlpack else np.asarray(obj, copy=False))
    except (BufferError, TypeError, ValueError):
        return None


def from_dlpack(x: object, /, *, device: Device | None = None, copy: bool | None = None) -> Array:
    """An array over the memory of another library's. Our own arrays keep their history."""
    check_device("from_dlpack", device)
    tensor = unwrap(x) if isinstance(x, (Array, Tensor)) else tg.from_dlpack(x)
    return Array(tensor.clone() if copy else tensor)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """start, start + step, ... short of stop."""
    check_device("arange", device)
    return Array(tg.arange(_number(start), _number(stop), _number(step), dtype))


def _number(bound: Any) -> Any:
    return untracked("arange", bound).item() if isinstance(bound, Array) else bound


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced values from start to stop. An end that is an array gets a gradient."""
    check_device("linspace", device)
    count = num if endpoint or num <= 0 else num + 1
    if not isinstance(start, Array) and not isinstance(stop, Array):
        return Array(tg.linspace(start, stop, count, dtype)[:num])
    first, last = operands(start, stop)
    ends_dtype = tg.divide(first, last).dtype
    wide = tg.promote_types(ends_dtype, tg.float64)
    first, last = (unwrap(end, wide).to(wide) for end in (first, last))
    steps = tg.reshape(tg.arange(num), (num, *[1] * max(first.ndim, last.ndim)))
    # Dividing last keeps whole numbers whole.
    values = (
        (first * (count - 1 - steps) + last * steps) / (count - 1) if count > 1 else first + steps
    )
    if dtype is not None and tg.is_integer(dtype):
        values = tg.floor(values)
    return Array(values.to(dtype or ends_dtype))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """Ones at [i, i + k], else zeros."""
    check_device("eye", device)
    matrix = tg.zeros((n_rows, n_rows if n_cols is None else n_cols), dtype)
    tg.diagonal(matrix, k).fill_(True)
    return Array(matrix)


def empty(shape: Integers, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """An array whose elements are not set."""
    check_device("empty", device)
    return Array(tg.empty(shape, dtype))


def empty_like(x: Array, /, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """An array whose elements are not set, with x's shape and dtype."""
    check_device("empty_like", device)
    return Array(tg.empty_like(unwrap(x), dtype))


def zeros(shape: Integers, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """Zeros."""
    check_device("zeros", device)
    return Array(tg.zeros(shape, dtype))


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """Zeros, with x's shape and dtype."""
    check_device("zeros_like", device)
    return Array(tg.zeros_like(unwrap(x), dtype))


def ones(shape: Integers, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """Ones."""
    check_device("ones", device)
    return Array(tg.ones(shape, dtype))


def ones_like(x: Array, /, *, dtype: DType | None = None, device: Device | None = None) -> Array:
    """Ones, with x's shape and dtype."""
    check_device("ones_like", device)
    return Array(tg.ones_like(unwrap(x), dtype))


def full(
    shape: Integers,
    fill_value: complex,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Array:
    """One value throughout. If that is an array, it gets a gradient."""
    check_device("full", device)
    if isinstance(fill_value, (Array, Tensor)):
        value = unwrap(fill_value)
        return Array(tg.broadcast_to(value.to(dtype or value.dtype), shape).clone())
    return Array(tg.full(shape, fill_value, dtype))


def full_like(
    x: Array, /, fill_value: complex, *, dtype: DType | None = None, device: Device | None = None
) -> Array:
    """One value throughout, with x's shape and dtype."""
    check_device("full_like", device)
    like = unwrap(x)
    return full(like.shape, fill_value, dtype=dtype or like.dtype)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """The coordinates of a grid, from a vector for each axis."""
    return tuple(map(Array, tg.meshgrid(*map(unwrap, arrays), indexing=indexing)))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Zeros above the diagonal [i, i + k] of each matrix."""
    return Array(tg.tril(unwrap(x), k))


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Zeros below the diagonal [i, i + k] of each matrix."""
    return Array(tg.triu(unwrap(x), k))
