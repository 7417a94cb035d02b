"""The one array function that takes any number of tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tapegrad import _core
from tapegrad._core import Tensor

if TYPE_CHECKING:
    from tapegrad.typing import GridIndexing, TensorLike

__all__ = ["meshgrid"]


def meshgrid(*tensors: TensorLike, indexing: GridIndexing = "xy") -> list[Tensor]:
    """A grid for each flattened tensor, which runs along one axis and repeats along the others.

    The tensors are separate arguments, or one list. "xy" swaps the first two axes; "ij" does not.
    """
    is_one_list = len(tensors) == 1 and _holds_tensors(tensors[0])
    given: Any = tensors[0] if is_one_list else tensors
    return _core._meshgrid(given, indexing)


def _holds_tensors(value: object) -> bool:
    """False for a list of numbers, which is itself one tensor."""
    return isinstance(value, list | tuple) and all(
        isinstance(x, Tensor | list | tuple) or getattr(x, "ndim", 0) for x in value
    )
