"""Ops as layers, for `Sequential`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tapegrad import _core
from tapegrad._core import Tensor
from tapegrad.nn._layer_base import Layer, get_options, set_options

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


class ReLU(Layer):
    """`relu` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return _core.relu(x)


class Tanh(Layer):
    """`tanh` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return _core.tanh(x)


class Sigmoid(Layer):
    """`sigmoid` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return _core.sigmoid(x)


class LogSigmoid(Layer):
    """`log_sigmoid` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return _core.log_sigmoid(x)


class SiLU(Layer):
    """`silu` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        return _core.silu(x)


class GELU(Layer):
    """`gelu` as a layer."""

    approximate: bool

    def __init__(self, approximate: bool = False) -> None:
        set_options(self, approximate=approximate)

    def forward(self, x: TensorLike) -> Tensor:
        return _core.gelu(x, *get_options(self, "approximate"))


class ELU(Layer):
    """`elu` as a layer."""

    alpha: float

    def __init__(self, alpha: float = 1) -> None:
        set_options(self, alpha=alpha)

    def forward(self, x: TensorLike) -> Tensor:
        return _core.elu(x, *get_options(self, "alpha"))


class LeakyReLU(Layer):
    """`leaky_relu` as a layer."""

    negative_slope: float

    def __init__(self, negative_slope: float = 0.01) -> None:
        set_options(self, negative_slope=negative_slope)

    def forward(self, x: TensorLike) -> Tensor:
        return _core.leaky_relu(x, *get_options(self, "negative_slope"))


class Flatten(Layer):
    """`flatten` as a layer."""

    start_dim: int
    end_dim: int

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        set_options(self, start_dim=start_dim, end_dim=end_dim)

    def forward(self, x: TensorLike) -> Tensor:
        return _core.flatten(x, *get_options(self, "start_dim", "end_dim"))


class MaxPool2d(Layer):
    """`max_pool2d` as a layer."""

    kernel_size: Integers
    stride: Integers | None
    padding: Integers

    def __init__(
        self, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0
    ) -> None:
        set_options(self, kernel_size=kernel_size, stride=stride, padding=padding)

    def forward(self, x: TensorLike) -> Tensor:
        return _core.max_pool2d(x, *get_options(self, "kernel_size", "stride", "padding"))


class AvgPool2d(Layer):
    """`avg_pool2d` as a layer."""

    kernel_size: Integers
    stride: Integers | None
    padding: Integers
    count_include_pad: bool

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        set_options(
            self,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            count_include_pad=count_include_pad,
        )

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "kernel_size", "stride", "padding", "count_include_pad")
        return _core.avg_pool2d(x, *options)
