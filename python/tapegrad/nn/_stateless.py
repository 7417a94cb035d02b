"""Ops as layers, for `Sequential`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsIndex

from tapegrad import _core
from tapegrad._core import Tensor
from tapegrad.nn._layer_base import Layer, get_options, set_options

if TYPE_CHECKING:
    from tapegrad.typing import Integers, InterpolateMode, TensorLike

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "Flatten",
    "LeakyReLU",
    "LogSigmoid",
    "MaxPool1d",
    "MaxPool2d",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "Upsample",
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


class _MaxPool(Layer):
    kernel_size: Integers
    stride: Integers | None
    padding: Integers
    dilation: Integers
    ceil_mode: bool

    _later_options = (("dilation", 1), ("ceil_mode", False))

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        dilation: Integers = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        set_options(
            self,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")
        return _core.max_pool1d(x, *options)


class MaxPool2d(_MaxPool):
    """`max_pool2d` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")
        return _core.max_pool2d(x, *options)


class _AvgPool(Layer):
    kernel_size: Integers
    stride: Integers | None
    padding: Integers
    count_include_pad: bool
    ceil_mode: bool

    _later_options = (("ceil_mode", False),)

    def __init__(
        self,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        *,
        count_include_pad: bool = True,
        ceil_mode: bool = False,
    ) -> None:
        set_options(
            self,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            count_include_pad=count_include_pad,
            ceil_mode=ceil_mode,
        )


class AvgPool1d(_AvgPool):
    """`avg_pool1d` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(
            self, "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad"
        )
        return _core.avg_pool1d(x, *options)


class AvgPool2d(_AvgPool):
    """`avg_pool2d` as a layer."""

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(
            self, "kernel_size", "stride", "padding", "count_include_pad", "ceil_mode"
        )
        return _core.avg_pool2d(x, *options)


class AdaptiveAvgPool2d(Layer):
    """`adaptive_avg_pool2d` as a layer."""

    output_size: SupportsIndex | Iterable[SupportsIndex | None]

    def __init__(self, output_size: SupportsIndex | Iterable[SupportsIndex | None]) -> None:
        set_options(self, output_size=output_size)

    def forward(self, x: TensorLike) -> Tensor:
        return _core.adaptive_avg_pool2d(x, *get_options(self, "output_size"))


class Upsample(Layer):
    """`interpolate` as a layer."""

    size: Integers | None
    scale_factor: float | Iterable[float] | None
    mode: InterpolateMode
    align_corners: bool | None

    def __init__(
        self,
        size: Integers | None = None,
        scale_factor: float | Iterable[float] | None = None,
        mode: InterpolateMode = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        set_options(
            self, size=size, scale_factor=scale_factor, mode=mode, align_corners=align_corners
        )

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "size", "scale_factor", "mode", "align_corners")
        return _core.interpolate(x, *options)
