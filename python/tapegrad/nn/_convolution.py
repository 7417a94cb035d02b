"""Convolutions as layers. Parameters have PyTorch's names, shapes and initial distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tapegrad import _training
from tapegrad._core import Tensor
from tapegrad.nn._layer_base import Layer, get_options, set_options, set_tensors

if TYPE_CHECKING:
    from tapegrad.typing import Integers, Padding, TensorLike

__all__ = ["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"]


class _Convolution(Layer):
    _new_tensors: Callable[..., dict[str, Tensor]]
    _convolution_op: Callable[..., Tensor]
    weight: Tensor
    bias: Tensor | None
    in_channels: int
    out_channels: int
    kernel_size: Integers
    stride: Integers
    padding: Padding
    dilation: Integers
    groups: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Padding = 0,
        dilation: Integers = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        options = set_options(
            self,
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
        )
        set_tensors(self, self._new_tensors(*options, bias), ["weight", "bias"])

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "stride", "padding", "dilation", "groups")
        return self._convolution_op(x, self.weight, self.bias, *options)


class Conv1d(_Convolution):
    """`conv1d` of [N, in_channels, L]."""

    _new_tensors = staticmethod(_training.conv1d_layer)
    _convolution_op = staticmethod(_training._conv1d)


class Conv2d(_Convolution):
    """`conv2d` of [N, in_channels, H, W]."""

    _new_tensors = staticmethod(_training.conv2d_layer)
    _convolution_op = staticmethod(_training._conv2d)


class _TransposedConvolution(Layer):
    _new_tensors: Callable[..., dict[str, Tensor]]
    _convolution_op: Callable[..., Tensor]
    weight: Tensor
    bias: Tensor | None
    in_channels: int
    out_channels: int
    kernel_size: Integers
    stride: Integers
    padding: Integers
    output_padding: Integers
    dilation: Integers
    groups: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        output_padding: Integers = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Integers = 1,
    ) -> None:
        options = set_options(
            self,
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            groups=groups,
            dilation=dilation,
        )
        set_tensors(self, self._new_tensors(*options, bias), ["weight", "bias"])

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "stride", "padding", "output_padding", "groups", "dilation")
        return self._convolution_op(x, self.weight, self.bias, *options)


class ConvTranspose1d(_TransposedConvolution):
    """`conv_transpose1d` of [N, in_channels, L]."""

    _new_tensors = staticmethod(_training.conv_transpose1d_layer)
    _convolution_op = staticmethod(_training._conv_transpose1d)


class ConvTranspose2d(_TransposedConvolution):
    """`conv_transpose2d` of [N, in_channels, H, W]."""

    _new_tensors = staticmethod(_training.conv_transpose2d_layer)
    _convolution_op = staticmethod(_training._conv_transpose2d)
