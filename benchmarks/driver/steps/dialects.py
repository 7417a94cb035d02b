"""Each library's quickest words for the same model, so that a workload is written once."""

import importlib
import math
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..library import Library

Function = Callable[..., Any]
Parameters = dict[str, Any]
LEARNING_RATE = 1e-3


class Dialect:
    """tapegrad's, which PyTorch mostly shares."""

    def __init__(self, library: Library, dtype: str) -> None:
        self.library, self.dtype = library, dtype
        self.random = np.random.default_rng(0)
        # Where the functions are that need no translation: relu, tanh, exp, linear and so on.
        self.f = self.lib = library.module

    def numbers(self, *shape: int, bound: float = 1, centre: float = 0) -> Any:
        values = self.random.random(shape, np.float32)
        values *= 2 * bound
        values += centre - bound
        return self.library.tensor(values, self.dtype)

    def labels(self, *shape: int, count: int) -> Any:
        return self.library.tensor(self.random.integers(count, size=shape))

    def gelu(self, x: Any) -> Any:
        return self.f.gelu(x, approximate=True)

    def split(self, x: Any, count: int) -> Any:
        return self.lib.split(x, count, -1)

    def border(self, x: Any) -> Any:
        """A matrix with zeros all round."""
        return self.lib.pad(x, ((1, 1), (1, 1)))

    def cholesky(self, a: Any) -> Any:
        return self.lib.cholesky(a)

    def cholesky_solve(self, factor: Any, b: Any) -> Any:
        return self.lib.cholesky_solve(factor, b)

    def fused(self, element_wise: Function) -> Any:
        return self.lib.fuse(element_wise)

    def compiled(self, function: Function) -> Any:
        return function

    def repeat(self, function: Function, state: Any, count: int) -> Any:
        for _ in range(count):
            state = function(state)
        return state

    def scan(self, cell: Function, state: Any, inputs: Any) -> Any:
        """The states after each of the inputs, stacked."""
        states = []
        for x in inputs.unbind(0):
            state = cell(state, x)
            states.append(state)
        return self.lib.stack(states)

    def optimizer(self, name: str, parameters: list[Any]) -> Any:
        return getattr(self.lib.optim, name)(parameters, LEARNING_RATE)

    def step(
        self, loss: Function, parameters: Parameters, data: Sequence[Any], optimizer: str = ""
    ) -> Function:
        """Runs `loss(parameters, *data)`, its backward and the optimizer, if there is one.

        Returns the loss and the first parameter's gradient, which should have come the longest way.
        """
        leaves = [x.requires_grad_() for x in parameters.values()]
        update = self.optimizer(optimizer, leaves).step if optimizer else lambda: None

        def run() -> Any:
            for x in leaves:
                x.grad = None
            value = loss(parameters, *data)
            value.backward()
            update()
            return value.detach(), leaves[0].grad

        return run

    def jacobian(self, f: Function, x: Any) -> Function:
        return lambda: self.lib.jacobian(f, x)

    def hessian(self, f: Function, x: Any) -> Function:
        return lambda: self.lib.hessian(f, x)

    def per_sample(self, losses: Function, parameters: Parameters, data: Sequence[Any]) -> Function:
        """The gradients of each of `losses(parameters, *data)`, for data with a row a sample."""
        leaves = [x.requires_grad_() for x in parameters.values()]
        return lambda: self.lib.per_sample_grad(losses(parameters, *data), leaves)


class Transforms(Dialect):
    """For torch.func and JAX, which get whichever of their modes proves quicker."""

    transforms: Any

    def ready(self, function: Function, *arguments: Any) -> Function:
        return lambda: function(*arguments)

    def quickest(self, functions: Sequence[Function], x: Any) -> Function:
        runs = [self.ready(function, x) for function in functions]
        return min(runs, key=lambda run: min(timeit.repeat(run, number=1, repeat=40)))

    def jacobian(self, f: Function, x: Any) -> Function:
        t = self.transforms
        # A square identity for the longer side would take gigabytes.
        outputs, inputs = math.prod(f(x).shape), math.prod(x.shape)
        modes = [t.jacfwd] * (inputs <= 4 * outputs) + [t.jacrev] * (outputs <= 4 * inputs)
        return self.quickest([mode(f) for mode in modes], x)

    def hessian(self, f: Function, x: Any) -> Function:
        t = self.transforms
        return self.quickest([mode(t.grad(f)) for mode in (t.jacfwd, t.jacrev)], x)

    def per_sample(self, losses: Function, parameters: Parameters, data: Sequence[Any]) -> Function:
        def gradients(p: Parameters, *rows: Any) -> Any:
            found = self.transforms.grad(lambda p: losses(p, *(x[None] for x in rows))[0])(p)
            return [found[name] for name in parameters]

        each = self.transforms.vmap(gradients, (None, *[0] * len(data)))
        return self.ready(each, parameters, *data)


class Torch(Dialect):
    def __init__(self, library: Library, dtype: str) -> None:
        super().__init__(library, dtype)
        self.f = self.lib.nn.functional

    def gelu(self, x: Any) -> Any:
        return self.f.gelu(x, approximate="tanh")

    def split(self, x: Any, count: int) -> Any:
        return x.chunk(count, -1)

    def border(self, x: Any) -> Any:
        return self.f.pad(x, (1, 1, 1, 1))

    def cholesky(self, a: Any) -> Any:
        return self.lib.linalg.cholesky(a)

    def cholesky_solve(self, factor: Any, b: Any) -> Any:
        """Two solves, since the backward of torch.cholesky_solve multiplies square matrices."""
        solve = self.lib.linalg.solve_triangular
        return solve(factor.mT, solve(factor, b, upper=False), upper=True)

    def fused(self, element_wise: Function) -> Any:
        return element_wise

    def optimizer(self, name: str, parameters: list[Any]) -> Any:
        return getattr(self.lib.optim, name)(parameters, LEARNING_RATE, fused=True)


class TorchChannelsLast(Torch):
    def numbers(self, *shape: int, bound: float = 1, centre: float = 0) -> Any:
        x = super().numbers(*shape, bound=bound, centre=centre)
        return x.contiguous(memory_format=self.lib.channels_last) if len(shape) == 4 else x


class TorchSparse(Torch):
    """The CSR product for graphs, and sparse gradients for tables, which the fused SGD refuses."""

    def optimizer(self, name: str, parameters: list[Any]) -> Any:
        return getattr(self.lib.optim, name)(parameters, LEARNING_RATE)


class TorchCompile(Torch):
    def compiled(self, function: Function) -> Any:
        return self.lib.compile(function, fullgraph=True, dynamic=False)


class TorchFunc(Transforms, Torch):
    def __init__(self, library: Library, dtype: str) -> None:
        super().__init__(library, dtype)
        self.transforms = self.lib.func


class JaxFunctions:
    """Those of torch.nn.functional that the whole steps call."""

    def __init__(self, jax: Any) -> None:
        self.nn, self.relu, self.leaky_relu = jax.nn, jax.nn.relu, jax.nn.leaky_relu
        self.take_along_axis = jax.numpy.take_along_axis

    def linear(self, x: Any, weight: Any, bias: Any = None) -> Any:
        return x @ weight.T if bias is None else x @ weight.T + bias

    def embedding(self, ids: Any, table: Any) -> Any:
        return table[ids]

    def layer_norm(self, x: Any, shape: object, weight: Any, bias: Any) -> Any:
        return self.nn.standardize(x) * weight + bias

    def scaled_dot_product_attention(self, *heads: Any, is_causal: bool) -> Any:
        swapped = (x.swapaxes(1, 2) for x in heads)
        return self.nn.dot_product_attention(*swapped, is_causal=is_causal).swapaxes(1, 2)

    def cross_entropy(self, logits: Any, labels: Any, reduction: str = "mean") -> Any:
        losses = -self.take_along_axis(self.nn.log_softmax(logits), labels[:, None], 1)[:, 0]
        return losses.mean() if reduction == "mean" else losses


class Jax(Transforms):
    """The whole step, with its update, is one program."""

    def __init__(self, library: Library, dtype: str) -> None:
        super().__init__(library, dtype)
        self.jax, self.lib = library.module, importlib.import_module("jax.numpy")
        self.f, self.transforms = JaxFunctions(self.jax), self.jax

    def ready(self, function: Function, *arguments: Any) -> Function:
        program = self.jax.jit(function)
        return lambda: self.jax.block_until_ready(program(*arguments))

    def gelu(self, x: Any) -> Any:
        return self.jax.nn.gelu(x, approximate=True)

    def fused(self, element_wise: Function) -> Any:
        return element_wise

    def repeat(self, function: Function, state: Any, count: int) -> Any:
        return self.jax.lax.fori_loop(0, count, lambda _, x: function(x), state)

    def scan(self, cell: Function, state: Any, inputs: Any) -> Any:
        return self.jax.lax.scan(lambda h, x: (cell(h, x),) * 2, state, inputs)[1]

    def step(
        self, loss: Function, parameters: Parameters, data: Sequence[Any], optimizer: str = ""
    ) -> Function:
        assert optimizer in ("", "SGD")
        first = next(iter(parameters))

        def trained(old: Parameters, *data: Any) -> Any:
            value, gradients = self.jax.value_and_grad(loss)(old, *data)
            if not optimizer:
                return {}, value, gradients
            new = {name: x - LEARNING_RATE * gradients[name] for name, x in old.items()}
            return new, value, {first: gradients[first]}

        program = self.jax.jit(trained, donate_argnums=(0,) if optimizer else ())

        def run() -> Any:
            new, value, gradients = self.jax.block_until_ready(program(parameters, *data))
            parameters.update(new)
            return value, gradients[first]

        return run


# The library and the dialect of each contestant.
DIALECTS: dict[str, tuple[str, type[Dialect]]] = {
    "ours": ("tapegrad", Dialect),
    "PyTorch": ("torch", Torch),
    "channels last": ("torch", TorchChannelsLast),
    "torch.sparse": ("torch", TorchSparse),
    "torch.compile": ("torch", TorchCompile),
    "torch.func": ("torch", TorchFunc),
    "jax.jit": ("jax", Jax),
}
