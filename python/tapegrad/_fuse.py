"""Element-wise functions that run as one op."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from tapegrad import _core, errors
from tapegrad._core import Tensor

__all__ = ["FusedFunction", "fuse"]


class FusedFunction:
    """What `fuse` returns. Call it with tensors, as separate arguments."""

    def __init__(self, f: Callable[..., Tensor]) -> None:
        if not callable(f):
            raise errors.DTypeError(f"fuse: f is a {type(f).__name__}; it needs a callable")
        functools.update_wrapper(self, f, updated=())
        self._f = f
        # The collector cannot see what the library holds, and f may well refer back to this.
        this: Callable[[], Any] = weakref.ref(self)
        self._traces = _core._fuse(lambda *inputs: this()._f(*inputs))

    def __call__(self, *inputs: Tensor) -> Tensor:
        return _core._call_fused(self._traces, inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedFunction, (self._f,)


def fuse(f: Callable[..., Tensor]) -> FusedFunction:
    """An element-wise `f(*tensors)` as one op, which passes over memory once, with the same bits.

    f itself runs only at the first call with each list of dtypes and shapes, on tensors without
    values, so the numbers that it captures are fixed then.
    """
    return FusedFunction(f)
