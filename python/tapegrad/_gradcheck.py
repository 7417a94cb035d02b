"""Checks of backward against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tapegrad import _core, _training
from tapegrad._dtypes import DType

if TYPE_CHECKING:
    from tapegrad._core import Tensor
    from tapegrad._results import CheckOpReport, GradcheckReport
    from tapegrad.typing import DTypeLike

__all__ = ["check_op", "gradcheck", "gradgradcheck"]


def gradcheck(
    function: Callable[..., Any],
    inputs: Tensor | Iterable[Tensor],
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
    fast: bool = False,
    seed: int = 0,
    module: Any = None,
    adaptive: bool = True,
    dtype: DTypeLike = DType.float64,
) -> GradcheckReport:
    """Compares backward of `function(*inputs)` with finite differences, on copies in `dtype`.

    `fast` compares random projections instead of every derivative. The parameters of `module` are
    checked too; if `function` is itself an `nn.Module`, it is the default.
    """
    options = eps, atol, rtol, fast, seed, adaptive, dtype
    owner = function if module is None and hasattr(function, "_tensor_slots") else module
    if owner is None:
        return _core._gradcheck(function, inputs, options)
    return _training.gradcheck(owner._tensor_slots(), function, inputs, options)


def gradgradcheck(
    function: Callable[..., Any],
    inputs: Tensor | Iterable[Tensor],
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
    fast: bool = False,
    seed: int = 0,
    adaptive: bool = True,
    dtype: DTypeLike = DType.float64,
) -> GradcheckReport:
    """The same for second derivatives: `gradcheck` of the function's backward."""
    options = eps, atol, rtol, fast, seed, adaptive, dtype
    return _core._gradgradcheck(function, inputs, options)


def check_op(
    function: Callable[..., Any],
    inputs: Tensor | Iterable[Tensor],
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
    fast: bool = False,
    seed: int = 0,
    adaptive: bool = True,
    dtype: DTypeLike = DType.float64,
) -> CheckOpReport:
    """Checks that `function(*inputs)`, such as a CustomOp, keeps the promises of tapegrad's ops.

    Those are right first, second and forward derivatives, any strides, empty inputs, inputs left
    unchanged, and the same bits at any thread count. The keywords are those of `gradcheck`.
    """
    options = eps, atol, rtol, fast, seed, adaptive, dtype
    return _core._check_op(function, inputs, options)
