"""What NumPy's functions, and the operators of its arrays, do with a tensor. Imports no NumPy."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Collection
from typing import Any

from tapegrad import _core
from tapegrad._call_site import warn
from tapegrad._core import Tensor

# The method that takes over `array OP tensor`, by the name of the operator's ufunc.
REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "matmul": "__rmatmul__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__",
    "right_shift": "__rrshift__",
    "equal": "__eq__",
    "not_equal": "__ne__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
}

# These would take the tensor's method of the same name for that of an array.
_NEED_AN_ARRAY = {
    "all",
    "amax",
    "amin",
    "any",
    "imag",
    "max",
    "mean",
    "min",
    "nonzero",
    "prod",
    "real",
    "repeat",
    "searchsorted",
    "sum",
    "var",
}
_READ_NO_VALUES = {"empty_like", "full_like", "ones_like", "size", "zeros_like"}


class _UfuncHook(threading.local):
    """`Tensor.__array_ufunc__`, which also tells `array + x` from `numpy.add(array, x)`.

    The first gives a tensor and the second an array, but the hook gets the same arguments for both.
    Only an operator looks it up twice in one instruction: first to see whether it is None.
    """

    lookups = 0
    instruction: object = None

    def __get__(self, instance: Tensor | None, owner: type) -> Callable[..., Any]:
        if instance is not None:
            # Masked arrays ask the instance, and then defer by `__array_priority__`.
            raise AttributeError("__array_ufunc__")
        caller = getattr(inspect.currentframe(), "f_back", None)
        instruction = caller and (id(caller), caller.f_lasti)
        self.lookups = self.lookups + 1 if instruction == self.instruction else 1
        self.instruction = instruction
        return _run_ufunc


_hook = _UfuncHook()


def _run_ufunc(x: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    from_operator, _hook.lookups = _hook.lookups > 1, 0
    reflected = REFLECTED.get(ufunc.__name__) if from_operator and method == "__call__" else None
    if reflected and inputs[1] is x and not isinstance(inputs[0], Tensor):
        if not options:
            return getattr(x, reflected)(inputs[0])
        if options.get("out", [None])[0] is inputs[0]:
            return _update(inputs[0], x, ufunc, reflected, options)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(target, Tensor) for target in written):
        return NotImplemented
    options = {name: _as_array(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_as_array, inputs), **options)


def _update(array: Any, x: Tensor, ufunc: Any, reflected: str, options: dict[str, Any]) -> Any:
    """`array OP= x`. If the array cannot hold the result, its name is bound to a tensor."""
    if x.requires_grad and _core.is_grad_enabled():
        reason, cure = "an array cannot hold a gradient", "use the tensor's detach()"
    else:
        try:
            return ufunc(array, x.__array__(), **options)
        except (TypeError, ValueError):
            reason, cure = "the array cannot take the result", "convert it first"
    result = getattr(x, reflected)(array)
    warn(
        f"in-place {ufunc.__name__}: {reason}, so it is unchanged and its name now means a new "
        f"tensor; write `a = a + x` or the like for that, or {cure} to change the array"
    )
    return result


def _run_function(
    x: Tensor, function: Any, types: Collection[type], args: Any, kwargs: dict[str, Any]
) -> Any:
    """`Tensor.__array_function__`: NumPy's own code, given an array where a tensor misleads it."""
    import numpy as np

    own = getattr(function, "_implementation", None)
    if own is None or not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    name = function.__name__ if function.__module__ == "numpy" else None
    if name in _NEED_AN_ARRAY or name in _READ_NO_VALUES:
        key = "val" if "val" in kwargs else "a"
        first = args[0] if args else kwargs.get(key)
        if isinstance(first, Tensor):
            array = (first if name in _NEED_AN_ARRAY else first.detach()).__array__()
            args, kwargs = ((array, *args[1:]), kwargs) if args else (args, kwargs | {key: array})
    return own(*args, **kwargs)


def _as_array(value: Any) -> Any:
    return value.__array__() if isinstance(value, Tensor) else value


def add_hooks() -> None:
    for name, hook in ("__array_ufunc__", _hook), ("__array_function__", _run_function):
        setattr(Tensor, name, hook)
