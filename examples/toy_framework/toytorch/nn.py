"""The framework's own modules. They use nothing of tapegrad.nn."""

from collections.abc import Iterator
from typing import Any

import tapegrad as tg
from toytorch._tensor import Tensor


class Parameter(Tensor):
    def __init__(self, data: Tensor) -> None:
        super().__init__(data.raw.detach().requires_grad_())


class Module:
    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        for name, value in vars(self).items():
            if isinstance(value, Parameter):
                yield prefix + name, value
            elif isinstance(value, Module):
                yield from value.named_parameters(f"{prefix}{name}.")

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, dtype: tg.DType | None = None) -> None:
        def uniform(*shape: int) -> Parameter:
            return Parameter(Tensor((2 * tg.rand(shape, dtype) - 1) / in_features**0.5))

        self.weight = uniform(out_features, in_features)
        self.bias = uniform(out_features)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.t() + self.bias
