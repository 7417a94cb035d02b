"""Checks of derivatives that are written on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tapegrad import _core
from tapegrad._dtypes import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tapegrad._results import GradcheckReport
    from tapegrad.typing import DTypeLike

__all__ = ["check_gradient", "check_jacobian"]


def _no_floating_warnings() -> AbstractContextManager[Any]:
    """The check steps outside a function's domain on purpose."""
    import numpy as np  # Importing tapegrad does not load it.

    return np.errstate(all="ignore")


def check_gradient(
    value: Callable[[NDArray[Any]], Any],
    gradient: Callable[[NDArray[Any]], Any],
    x: ArrayLike,
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
    fast: bool = False,
    seed: int = 0,
    adaptive: bool = True,
    dtype: DTypeLike = DType.float64,
) -> GradcheckReport:
    """Compares `gradient(x)` with finite differences of `value(x)`, which is one number.

    Both get a NumPy array of x's shape in `dtype`, which they may change. The gradient has that
    shape too, or is flat. The keywords are those of `gradcheck`.
    """
    options = eps, atol, rtol, fast, seed, adaptive, dtype
    with _no_floating_warnings():
        return _core._check_gradient(value, gradient, x, options)


def check_jacobian(
    function: Callable[[NDArray[Any]], Any],
    jacobian: Callable[[NDArray[Any]], Any],
    x: ArrayLike,
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
    fast: bool = False,
    seed: int = 0,
    adaptive: bool = True,
    dtype: DTypeLike = DType.float64,
) -> GradcheckReport:
    """The same for a function that returns an array.

    The Jacobian has the axes of the output and then those of x, or is a dense or sparse matrix
    with a row for each element of the output.
    """
    options = eps, atol, rtol, fast, seed, adaptive, dtype
    with _no_floating_warnings():
        return _core._check_jacobian(function, jacobian, x, options)
