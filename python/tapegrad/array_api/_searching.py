"""Sorting, searching and sets."""

from typing import Literal, NamedTuple

import tapegrad as tg
from tapegrad.array_api._array import Array, operand, unwrap

__all__ = [
    "argsort", "isin", "nonzero", "searchsorted", "sort", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The elements in order along an axis. The sort is always stable."""
    return Array(tg.sort(unwrap(x), axis, descending))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices with which `take_along_axis` gives `sort`."""
    return Array(tg.argsort(unwrap(x), axis, descending))


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """For each axis, the positions of the elements that are not zero."""
    tensor = unwrap(x)
    if tensor.ndim == 0:
        raise tg.ShapeError("nonzero: the array is 0-d; give it an axis with reshape(x, (1,))")
    return tuple(map(Array, tg.unbind(tg.nonzero(tensor), 1)))


def searchsorted(
    x1: Array,
    x2: Array | float,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where in the sorted vector x1 each element of x2 would go."""
    return Array(tg.searchsorted(unwrap(x1), operand(x2), side=side, sorter=operand(sorter)))


def isin(x1: Array | int, x2: Array | int, /, *, invert: bool = False) -> Array:
    """Whether each element of x1 is among those of x2."""
    return Array(tg.isin(operand(x1), operand(x2), invert=invert))


def unique_values(x: Array, /) -> Array:
    """The distinct elements, sorted. Each NaN is distinct."""
    return Array(tg.unique(unwrap(x), equal_nan=False))


def unique_all(x: Array, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs, which of them each element is, and their counts."""
    return UniqueAllResult(*map(Array, tg.unique_all(unwrap(x))))


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """`unique_values`, and which of them each element is."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)
