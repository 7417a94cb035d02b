"""Reductions, running totals and differences."""

import math
from collections.abc import Callable

import tapegrad as tg
from tapegrad import DType, Tensor
from tapegrad.array_api._array import Array, Integers, operand, unwrap

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumulative_prod", "cumulative_sum", "diff",
    "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def all(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return Array(tg.all(unwrap(x), axis, keepdims))


def any(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return Array(tg.any(unwrap(x), axis, keepdims))


def count_nonzero(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return Array(tg.count_nonzero(unwrap(x), axis, keepdims))


def max(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return Array(tg.max(unwrap(x), axis, keepdims))


def min(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return Array(tg.min(unwrap(x), axis, keepdims))


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element."""
    return Array(tg.argmax(unwrap(x), axis, keepdims))


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first smallest element."""
    return Array(tg.argmin(unwrap(x), axis, keepdims))


def mean(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False) -> Array:
    """The mean."""
    return Array(tg.mean(unwrap(x), axis, keepdims))


def accumulated(total: Callable[[Tensor], Tensor], x: Tensor, dtype: DType | None) -> Array:
    """`total(x)`, in `dtype` if there is one. tapegrad widens integers, so they are cast back."""
    return Array(total(x) if dtype is None else total(x.to(dtype)).to(dtype))


def sum(
    x: Array, /, *, axis: Integers | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The sum. Integers give int64, unless a dtype is given."""
    return accumulated(lambda cast: tg.sum(cast, axis, keepdims), unwrap(x), dtype)


def prod(
    x: Array, /, *, axis: Integers | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The product. Integers give int64, unless a dtype is given."""
    return accumulated(lambda cast: tg.prod(cast, axis, keepdims), unwrap(x), dtype)


def _spread(
    op: Callable[..., Tensor],
    power: float,
    x: Tensor,
    axis: Integers | None,
    correction: float,
    keepdims: bool,
) -> Array:
    """`var`, or `stddev` for a power of a half. Their `ddof` cannot be a fraction."""
    plain = op(x, axis, ddof=0, keepdim=keepdims)
    if correction == 0 or plain.numel() == 0:
        return Array(plain)
    count = x.numel() // plain.numel()
    divisor = count - float(correction)
    return Array(plain * ((count / divisor) ** power if divisor > 0 else math.nan))


def var(
    x: Array, /, *, axis: Integers | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The sum of squared distances from the mean, over the count less the correction."""
    return _spread(tg.var, 1, unwrap(x), axis, correction, keepdims)


def std(
    x: Array, /, *, axis: Integers | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of `var`."""
    return _spread(tg.stddev, 0.5, unwrap(x), axis, correction, keepdims)


def _running(
    name: str,
    op: Callable[[Tensor, int], Tensor],
    initial: int | None,
    x: Tensor,
    axis: int | None,
    dtype: DType | None,
) -> Array:
    if axis is None and x.ndim > 1:
        raise tg.ValueError(f"{name}: the shape is {x.shape}; name an axis, or flatten the array")
    along = axis or 0

    def total(cast: Tensor) -> Tensor:
        result = op(cast[None] if cast.ndim == 0 else cast, along)
        if initial is None:
            return result
        widths = [(0, 0)] * result.ndim
        widths[along] = (1, 0)
        return tg.pad(result, widths, value=initial)

    return accumulated(total, x, dtype)


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running sums along an axis, which only a vector may leave out."""
    initial = 0 if include_initial else None
    return _running("cumulative_sum", tg.cumsum, initial, unwrap(x), axis, dtype)


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running products along an axis, which only a vector may leave out."""
    initial = 1 if include_initial else None
    return _running("cumulative_prod", tg.cumprod, initial, unwrap(x), axis, dtype)


def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """The differences between neighbours along an axis, taken n times."""
    tensor = unwrap(x)
    for end in (prepend, append):
        if isinstance(end, Array):
            tensor = tensor.to(tg.promote_types(tensor.dtype, end.dtype))
    return Array(tg.diff(tensor, n, axis, prepend=operand(prepend), append=operand(append)))
