"""The layers that have state. Parameters have PyTorch's names, shapes and initial distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from tapegrad import _training
from tapegrad._core import Tensor, default_generator
from tapegrad.nn._module import Module

if TYPE_CHECKING:
    from tapegrad.typing import Integers, TensorLike

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "MultiheadAttention",
]

_Self = TypeVar("_Self", bound="_Builtin")


class _Builtin(Module):
    """A layer that lives in C++. Its attributes are handles to that layer's tensors."""

    _native: _training.NativeModule

    def _build(self, constructor: str, *arguments: Any) -> None:
        self._adopt(getattr(_training, constructor)(*arguments), (constructor, *arguments))

    def _adopt(self, native: _training.NativeModule, recipe: tuple[Any, ...]) -> None:
        vars(self).update(native.slots() | _own_tensors(native), _native=native, _recipe=recipe)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Builds the C++ layer again, without using up random numbers."""
        vars(self).update(state)
        constructor, *arguments = state["_recipe"]
        random_state = default_generator().state()
        native = getattr(_training, constructor)(*arguments)
        default_generator().set_state(random_state)
        self._move_into(native)

    def _move_into(self, native: _training.NativeModule) -> None:
        for name, fresh in (native.slots() | _own_tensors(native)).items():
            held = vars(self)[name]
            if fresh is not None and name not in native.slots():
                native.to(held.dtype)
                fresh.detach().copy_(held.detach())
                vars(self)[name] = fresh.requires_grad_(held.requires_grad)
            elif held is not None:
                native.fill_slot(name, held)
        native.train(self.training)
        vars(self)["_native"] = native

    def __setattr__(self, name: str, value: Any) -> None:
        native = vars(self).get("_native")
        if native is not None and name in native.slots():
            native.fill_slot(name, value)
        elif isinstance(vars(self).get(name), (Tensor, Module)) or _would_register(value):
            raise AttributeError(
                f"{type(self).__name__}: {name} cannot be added or replaced; copy values in with "
                "load_state_dict, or make this layer the child of a Module of your own"
            )
        vars(self)[name] = value

    def train(self: _Self, on: bool = True) -> _Self:
        self._native.train(on)
        return super().train(on)

    def _native_tree(self) -> _training.NativeModule:
        return self._native


def _own_tensors(native: _training.NativeModule) -> dict[str, Tensor]:
    named = native.named_parameters() + native.named_buffers()
    return {name: x for name, x in named if "." not in name}


def _would_register(value: Any) -> bool:
    is_parameter = isinstance(value, Tensor) and value.requires_grad and value.is_leaf
    return is_parameter or isinstance(value, Module)


class _Layer(_Builtin):
    def forward(self, x: TensorLike) -> Tensor:
        return self._native.forward(x)


class Linear(_Layer):
    """From [..., in_features] to [..., out_features]."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self._build("linear_layer", in_features, out_features, bias)


class Embedding(_Layer):
    """From ids of any shape to their rows of `weight`. `padding_idx` gives zeros."""

    weight: Tensor

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None
    ) -> None:
        self._build("embedding_layer", num_embeddings, embedding_dim, padding_idx)


class Conv2d(_Layer):
    """`conv2d` of [N, in_channels, H, W]."""

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        dilation: Integers = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self._build(
            "conv2d_layer",
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
        )


class Dropout(_Layer):
    """`dropout` in training mode."""

    def __init__(self, p: float = 0.5) -> None:
        self._build("dropout_layer", p)


class LayerNorm(_Layer):
    """`layer_norm` over the last axes, whose sizes are `normalized_shape`."""

    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        normalized_shape: Integers,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self._build("layer_norm_layer", normalized_shape, eps, elementwise_affine, bias)


class BatchNorm(_Layer):
    """`batch_norm` of [N, num_features, ...], with the batch's statistics in training mode."""

    weight: Tensor | None
    bias: Tensor | None
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self._build("batch_norm_layer", num_features, eps, momentum, affine, track_running_stats)


BatchNorm1d = BatchNorm
BatchNorm2d = BatchNorm


class MultiheadAttention(_Builtin):
    """Attention in several heads, over sequences [L, N, E], or [N, L, E] with `batch_first`."""

    in_proj_weight: Tensor
    in_proj_bias: Tensor | None
    out_proj: Linear

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        bias: bool = True,
        batch_first: bool = False,
        is_causal: bool = False,
    ) -> None:
        self._build("attention_layer", embed_dim, num_heads, bias, batch_first, is_causal)
        out_proj = vars(self)["out_proj"] = Linear.__new__(Linear)
        out_proj._adopt(self._native.out_proj(), ("linear_layer", embed_dim, embed_dim, bias))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.out_proj._move_into(self._native.out_proj())

    def forward(
        self,
        query: TensorLike,
        key: TensorLike | None = None,
        value: TensorLike | None = None,
        *,
        attn_mask: TensorLike | None = None,
        key_padding_mask: TensorLike | None = None,
    ) -> Tensor:
        """Self-attention unless keys are given. A bool mask is true where a key is hidden."""
        key = query if key is None else key
        value = key if value is None else value
        return self._native.attend(query, key, value, attn_mask, key_padding_mask)


class _Recurrent(_Builtin):
    _constructor: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        self._build(self._constructor, input_size, hidden_size, *options)


class GRU(_Recurrent):
    """Gated recurrent units over [T, N, input_size]."""

    _constructor = "gru_layer"

    def forward(self, x: TensorLike, h_0: TensorLike | None = None) -> tuple[Tensor, Tensor]:
        """Returns `output, h_n`."""
        output, h_n = self._native.run_gru(x, h_0)
        return output, h_n


class LSTM(_Recurrent):
    """Long short-term memory over [T, N, input_size]."""

    _constructor = "lstm_layer"

    def forward(
        self, x: TensorLike, h_0: TensorLike | None = None, c_0: TensorLike | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns `output, h_n, c_n`."""
        output, h_n, c_n = self._native.run_lstm(x, h_0, c_0)
        return output, h_n, c_n
