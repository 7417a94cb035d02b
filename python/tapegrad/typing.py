"""What the annotations of tapegrad's functions stand for. Importing this imports NumPy."""

import os
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tapegrad._core import Tensor
from tapegrad._dtypes import DType

__all__ = [
    "CausalAlign",
    "DTypeLike",
    "FanMode",
    "GridIndexing",
    "Integers",
    "InterpolateMode",
    "JacobianMode",
    "KlReduction",
    "MatrixNorm",
    "Message",
    "Number",
    "PadMode",
    "Padding",
    "PathLike",
    "QrMode",
    "Reduce",
    "Reduction",
    "SearchSide",
    "Subscript",
    "TakeMode",
    "TensorLike",
]

Number: TypeAlias = bool | int | float | complex | np.number[Any] | np.bool_
TensorLike: TypeAlias = Tensor | NDArray[Any] | Sequence[Any] | Number
DTypeLike: TypeAlias = DType | str | np.dtype[Any] | type[np.generic]
Integers: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Padding: TypeAlias = Integers | Literal["same", "valid"]
PathLike: TypeAlias = str | os.PathLike[str]

_Item: TypeAlias = (
    SupportsIndex | slice | EllipsisType | np.bool_ | NDArray[Any] | Sequence[Any] | None
)
Subscript: TypeAlias = _Item | tuple[_Item, ...]

CausalAlign: TypeAlias = Literal["start", "end"]
FanMode: TypeAlias = Literal["fan_in", "fan_out"]
GridIndexing: TypeAlias = Literal["xy", "ij"]
InterpolateMode: TypeAlias = Literal["nearest", "linear", "bilinear"]
JacobianMode: TypeAlias = Literal["auto", "forward", "reverse"]
KlReduction: TypeAlias = Literal["mean", "sum", "none", "batchmean"]
MatrixNorm: TypeAlias = Literal["fro", "nuc"]
Message: TypeAlias = Literal["add", "sub", "mul", "div"]
PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]
QrMode: TypeAlias = Literal["reduced", "complete"]
Reduce: TypeAlias = Literal["assign", "add", "mul", "multiply", "mean", "amin", "amax"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]
SearchSide: TypeAlias = Literal["left", "right"]
TakeMode: TypeAlias = Literal["raise", "wrap", "clip"]
