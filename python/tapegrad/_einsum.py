"""Sums of products, in index notation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tapegrad import _core
from tapegrad._core import Tensor

if TYPE_CHECKING:
    from tapegrad.typing import TensorLike

__all__ = ["einsum"]


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """The product of the operands, summed over the labels that the output lacks, as numpy.einsum.

    It chooses the order of contraction itself. `einsum("ij,jk->ik", a, b)` is `a @ b`.
    """
    return _core._einsum(subscripts, operands)
