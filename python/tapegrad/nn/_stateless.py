"""Ops as layers, for `Sequential`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tapegrad import _core
from tapegrad._core import Tensor
from tapegrad.nn._module import Module

if TYPE_CHECKING:
    from tapegrad.typing import Integers, TensorLike

__all__ = [
    "ELU",
    "GELU",
    "AvgPool2d",
    "Flatten",
    "LeakyReLU",
    "LogSigmoid",
    "MaxPool2d",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Tanh",
]


class _Stateless(Module):
    def __init__(self, op: str, *options: Any) -> None:
        self._op = op  # A name, since compiled functions cannot be pickled.
        self._options = options

    def forward(self, x: TensorLike) -> Tensor:
        result: Tensor = getattr(_core, self._op)(x, *self._options)
        return result


class ReLU(_Stateless):
    """`relu` as a layer."""

    def __init__(self) -> None:
        super().__init__("relu")


class Tanh(_Stateless):
    """`tanh` as a layer."""

    def __init__(self) -> None:
        super().__init__("tanh")


class Sigmoid(_Stateless):
    """`sigmoid` as a layer."""

    def __init__(self) -> None:
        super().__init__("sigmoid")


class LogSigmoid(_Stateless):
    """`log_sigmoid` as a layer."""

    def __init__(self) -> None:
        super().__init__("log_sigmoid")


class SiLU(_Stateless):
    """`silu` as a layer."""

    def __init__(self) -> None:
        super().__init__("silu")


class GELU(_Stateless):
    """`gelu` as a layer."""

    def __init__(self, approximate: bool = False) -> None:
        super().__init__("gelu", approximate)


class ELU(_Stateless):
    """`elu` as a layer."""

    def __init__(self, alpha: float = 1) -> None:
        super().__init__("elu", alpha)


class LeakyReLU(_Stateless):
    """`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__("leaky_relu", negative_slope)


class Flatten(_Stateless):
    """`flatten` as a layer."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__("flatten", start_dim, end_dim)


class MaxPool2d(_Stateless):
    """`max_pool2d` as a layer."""

    def __init__(
        self, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0
    ) -> None:
        super().__init__("max_pool2d", kernel_size, stride, padding)


class AvgPool2d(_Stateless):
    """`avg_pool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__("avg_pool2d", kernel_size, stride, padding, count_include_pad)
