"""The layers that have state. Parameters have PyTorch's names, shapes and initial distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tapegrad import _training
from tapegrad._core import Tensor, embedding_bag
from tapegrad.nn._convolution import Conv2d  # Older pickles look for it here.
from tapegrad.nn._layer_base import Layer, get_options, set_options, set_tensors

if TYPE_CHECKING:
    from tapegrad.typing import Integers, Reduce, TensorLike

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "EmbeddingBag",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
]


class Linear(Layer):
    """From [..., in_features] to [..., out_features]."""

    weight: Tensor
    bias: Tensor | None
    in_features: int
    out_features: int

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        set_options(self, in_features=in_features, out_features=out_features)
        tensors = _training.linear_layer(in_features, out_features, bias)
        set_tensors(self, tensors, ["weight", "bias"])

    def forward(self, x: TensorLike) -> Tensor:
        return _training._linear(x, self.weight, self.bias)


class Embedding(Layer):
    """From ids of any shape to their rows of `weight`. `padding_idx` gives zeros."""

    weight: Tensor
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None
    ) -> None:
        options = set_options(
            self,
            num_embeddings=num_embeddings,
            embedding_dim=embedding_dim,
            padding_idx=padding_idx,
        )
        set_tensors(self, _training.embedding_layer(*options), ["weight"])

    def forward(self, x: TensorLike) -> Tensor:
        return _training._embedding(x, self.weight, *get_options(self, "padding_idx"))


class EmbeddingBag(Layer):
    """From bags of ids to [bags, embedding_dim]: see `embedding_bag`."""

    weight: Tensor
    num_embeddings: int
    embedding_dim: int
    reduce: Reduce
    padding_idx: int | None

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        reduce: Reduce = "mean",
        padding_idx: int | None = None,
    ) -> None:
        options = set_options(
            self,
            num_embeddings=num_embeddings,
            embedding_dim=embedding_dim,
            reduce=reduce,
            padding_idx=padding_idx,
        )
        set_tensors(self, _training.embedding_bag_layer(*options), ["weight"])

    def forward(
        self, x: TensorLike, offsets: TensorLike | None = None, weights: TensorLike | None = None
    ) -> Tensor:
        reduce, padding_idx = get_options(self, "reduce", "padding_idx")
        return embedding_bag(x, self.weight, reduce, offsets, weights, padding_idx)


class Dropout(Layer):
    """`dropout` in training mode."""

    p: float

    def __init__(self, p: float = 0.5) -> None:
        set_tensors(self, _training.dropout_layer(*set_options(self, p=p)), [])

    def forward(self, x: TensorLike) -> Tensor:
        return _training._dropout(x, self.training, *get_options(self, "p"))


class LayerNorm(Layer):
    """`layer_norm` over the last axes, whose sizes are `normalized_shape`."""

    weight: Tensor | None
    bias: Tensor | None
    normalized_shape: Integers
    eps: float
    elementwise_affine: bool

    def __init__(
        self,
        normalized_shape: Integers,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        options = set_options(
            self, normalized_shape=normalized_shape, eps=eps, elementwise_affine=elementwise_affine
        )
        arguments = [*options, bias]
        set_tensors(self, _training.layer_norm_layer(*arguments), ["weight", "bias"])

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "normalized_shape", "eps")
        return _training._layer_norm(x, self.weight, self.bias, *options)


class RMSNorm(Layer):
    """`rms_norm` over the last axes, whose sizes are `normalized_shape`."""

    weight: Tensor | None
    normalized_shape: Integers
    eps: float | None
    elementwise_affine: bool

    def __init__(
        self, normalized_shape: Integers, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        options = set_options(
            self, normalized_shape=normalized_shape, eps=eps, elementwise_affine=elementwise_affine
        )
        set_tensors(self, _training.rms_norm_layer(*options), ["weight"])

    def forward(self, x: TensorLike) -> Tensor:
        return _training._rms_norm(x, self.weight, *get_options(self, "normalized_shape", "eps"))


class GroupNorm(Layer):
    """`group_norm` of [N, num_channels, ...]."""

    weight: Tensor | None
    bias: Tensor | None
    num_groups: int
    num_channels: int
    eps: float
    affine: bool

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        set_options(self, num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        tensors = _training.group_norm_layer(num_groups, num_channels, eps, affine, bias)
        set_tensors(self, tensors, ["weight", "bias"])

    def forward(self, x: TensorLike) -> Tensor:
        options = get_options(self, "num_groups", "eps")
        return _training._group_norm(x, self.weight, self.bias, *options)


class BatchNorm(Layer):
    """`batch_norm` of [N, num_features, ...], with the batch's statistics in training mode."""

    weight: Tensor | None
    bias: Tensor | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    num_features: int
    eps: float
    momentum: float
    affine: bool
    track_running_stats: bool

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        options = set_options(
            self,
            num_features=num_features,
            eps=eps,
            momentum=momentum,
            affine=affine,
            track_running_stats=track_running_stats,
        )
        buffers = ["running_mean", "running_var", "num_batches_tracked"]
        set_tensors(self, _training.batch_norm_layer(*options), ["weight", "bias"], buffers)

    def forward(self, x: TensorLike) -> Tensor:
        buffers = self.running_mean, self.running_var, self.num_batches_tracked
        options = get_options(self, "eps", "momentum", "track_running_stats")
        return _training._batch_norm(x, (self.weight, self.bias, *buffers), self.training, *options)


BatchNorm1d = BatchNorm
BatchNorm2d = BatchNorm


class MultiheadAttention(Layer):
    """Attention in several heads, over sequences [L, N, E], or [N, L, E] with `batch_first`."""

    in_proj_weight: Tensor
    in_proj_bias: Tensor | None
    out_proj: Linear
    embed_dim: int
    num_heads: int
    batch_first: bool
    is_causal: bool

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        bias: bool = True,
        batch_first: bool = False,
        is_causal: bool = False,
    ) -> None:
        set_options(
            self,
            embed_dim=embed_dim,
            num_heads=num_heads,
            batch_first=batch_first,
            is_causal=is_causal,
        )
        tensors = _training.attention_layer(embed_dim, num_heads, bias, batch_first, is_causal)
        set_tensors(self, tensors, ["in_proj_weight", "in_proj_bias"])
        # Linear's constructor would draw its weights a second time.
        out_proj = vars(self)["out_proj"] = Linear.__new__(Linear)
        set_options(out_proj, in_features=embed_dim, out_features=embed_dim)
        tensors = {name.removeprefix("out_proj."): x for name, x in tensors.items()}
        set_tensors(out_proj, tensors, ["weight", "bias"])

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
        tensors = [self.in_proj_weight, self.in_proj_bias]
        # A plain Linear runs inside the op, as in C++. Any other module is called afterwards.
        is_fused = type(self.out_proj) is Linear
        if is_fused:
            tensors += [self.out_proj.weight, self.out_proj.bias]
        options = get_options(self, "num_heads", "batch_first", "is_causal")
        y = _training._attend(query, key, value, attn_mask, key_padding_mask, tensors, *options)
        return y if is_fused else self.out_proj(y)


class _Recurrent(Layer):
    _initial_tensors: Callable[..., dict[str, Tensor]]
    input_size: int
    hidden_size: int
    num_layers: int
    batch_first: bool
    dropout: float
    bidirectional: bool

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
        tensors = self._initial_tensors(input_size, hidden_size, *options)
        set_tensors(self, tensors, parameters=tensors)
        set_options(
            self,
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
        )


def _recurrent_arguments(layer: _Recurrent) -> list[Any]:
    """What follows the input and the initial states in a call."""
    weights = {name: x for name, x in vars(layer).items() if isinstance(x, Tensor)}
    options = get_options(layer, "num_layers", "batch_first", "dropout", "bidirectional")
    return [weights, layer.training, *options]


class GRU(_Recurrent):
    """Gated recurrent units over [T, N, input_size]."""

    _initial_tensors = staticmethod(_training.gru_layer)

    def forward(self, x: TensorLike, h_0: TensorLike | None = None) -> tuple[Tensor, Tensor]:
        """Returns `output, h_n`."""
        output, h_n = _training._run_gru(x, h_0, *_recurrent_arguments(self))
        return output, h_n


class LSTM(_Recurrent):
    """Long short-term memory over [T, N, input_size]."""

    _initial_tensors = staticmethod(_training.lstm_layer)

    def forward(
        self, x: TensorLike, h_0: TensorLike | None = None, c_0: TensorLike | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns `output, h_n, c_n`."""
        output, h_n, c_n = _training._run_lstm(x, h_0, c_0, *_recurrent_arguments(self))
        return output, h_n, c_n
