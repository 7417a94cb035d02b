"""The framework's Tensor: PyTorch's names and argument order over a tapegrad tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

import tapegrad as tg


def _unwrap(value: Any) -> Any:
    """Lists and tuples keep their type, since it decides what a subscript means."""
    if isinstance(value, (list, tuple)):
        return type(value)(_unwrap(item) for item in value)
    return value.raw if isinstance(value, Tensor) else value


def _lift(op: Callable[..., tg.Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: Tensor(op(*_unwrap(operands)))


def _lift_reflected(op: Callable[..., tg.Tensor]) -> Callable[..., Tensor]:
    return lambda right, left: _lift(op)(left, right)


def _lift_in_place(op: Callable[..., tg.Tensor]) -> Callable[..., Tensor]:
    def update(x: Tensor, *operands: Any) -> Tensor:
        op(x.raw, *_unwrap(operands))
        return x

    return update


class Tensor:
    def __init__(self, raw: tg.Tensor) -> None:
        self.raw = raw

    def __repr__(self) -> str:
        return repr(self.raw)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def dtype(self) -> tg.DType:
        return self.raw.dtype

    @property
    def grad(self) -> Tensor | None:
        gradient = self.raw.grad
        return None if gradient is None else Tensor(gradient)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        self.raw.grad = _unwrap(gradient)

    def backward(self) -> None:
        self.raw.backward()

    def item(self) -> Any:
        return self.raw.item()

    def numpy(self) -> NDArray[Any]:
        return self.raw.numpy()

    def __bool__(self) -> bool:
        return bool(self.raw)

    __add__, __radd__ = _lift(tg.add), _lift_reflected(tg.add)
    __sub__, __rsub__ = _lift(tg.subtract), _lift_reflected(tg.subtract)
    __mul__, __rmul__ = _lift(tg.multiply), _lift_reflected(tg.multiply)
    __truediv__, __rtruediv__ = _lift(tg.divide), _lift_reflected(tg.divide)
    __iadd__ = add_ = _lift_in_place(tg.add_)
    __isub__ = sub_ = _lift_in_place(tg.subtract_)
    __imul__ = mul_ = _lift_in_place(tg.multiply_)
    copy_ = _lift_in_place(tg.copy_)
    __matmul__ = _lift(tg.matmul)
    __neg__ = _lift(tg.negative)
    __invert__ = _lift(tg.bitwise_not)
    __lt__ = _lift(tg.less)
    __gt__ = _lift(tg.greater)
    eq = _lift(tg.equal)
    sqrt = _lift(tg.sqrt)
    tanh = _lift(tg.tanh)
    relu = _lift(tg.relu)
    t = _lift(tg.transpose)
    to = _lift(tg.Tensor.to)
    clone = _lift(tg.Tensor.clone)
    detach = _lift(tg.Tensor.detach)
    unsqueeze = _lift(tg.unsqueeze)
    log_softmax = _lift(tg.log_softmax)

    def expand_as(self, other: Tensor) -> Tensor:
        return Tensor(self.raw.broadcast_to(other.shape))

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return Tensor(self.raw.sum(dim, keepdim))

    def mean(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return Tensor(self.raw.mean(dim, keepdim))

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return Tensor(self.raw.argmax(dim, keepdim))

    def __getitem__(self, subscript: Any) -> Tensor:
        return Tensor(self.raw[_unwrap(subscript)])

    def __setitem__(self, subscript: Any, value: Any) -> None:
        self.raw[_unwrap(subscript)] = _unwrap(value)

    def gather(self, dim: int, index: Tensor) -> Tensor:
        """PyTorch's index does not broadcast: where it is smaller, so is the result."""
        return Tensor(self.raw.take_along_axis(index.raw, dim, broadcast=False))

    def scatter_add_(self, dim: int, index: Tensor, src: Tensor) -> Tensor:
        """Not tapegrad's `scatter(overwrite=False)`, which would zero the old values first."""
        self.raw.put_along_axis_(index.raw, src.raw, dim, reduce="add", broadcast=False)
        return self

    def index_copy_(self, dim: int, index: Tensor, source: Tensor) -> Tensor:
        self.raw.index_copy_(index.raw, dim, source.raw)
        return self


def tensor(data: Any, dtype: tg.DType | None = None, requires_grad: bool = False) -> Tensor:
    return Tensor(tg.tensor(_unwrap(data), dtype, requires_grad))


def from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(tg.from_dlpack(array))


def zeros(*shape: int, dtype: tg.DType | None = None) -> Tensor:
    return Tensor(tg.zeros(shape, dtype))


def zeros_like(x: Tensor) -> Tensor:
    return Tensor(tg.zeros_like(x.raw))


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return Tensor(tg.concat([x.raw for x in tensors], dim))
