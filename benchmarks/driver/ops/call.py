"""A timed call: Python source for each library, as a user would write it."""

import functools
import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..contest import Digest, Makers, Step, folded
from ..library import Library, flattened
from .operands import Operand, draw

SIZES = ("cached", "large")
# What a call's source sees, beside its operands and `dtype`. Later names hide earlier ones.
NAMESPACES = {
    "tapegrad": ["", ".nn", ".nn.init", ".optim"],
    "torch": [".nn", ".nn.init", ".nn.utils", ".optim", ""],
}


@dataclass(frozen=True)
class Source:
    expression: str
    # Statements that run once. If they make a `layer`, it gets the same weights in each library.
    setup: str = ""

    def __str__(self) -> str:
        return f"{self.setup}; {self.expression}" if self.setup else self.expression


def spread(x: NDArray[Any]) -> Digest:
    """Of random numbers, their mean size."""
    return Digest(x.shape, np.array([np.abs(x).mean(dtype=np.float64)]), least_tolerance=0.2)


def in_any_order(x: NDArray[Any]) -> Digest:
    return folded(np.sort(x, axis=None).reshape(x.shape))


def shape_alone(x: NDArray[Any]) -> Digest:
    return Digest(x.shape, np.zeros(0))


@dataclass(frozen=True)
class Call:
    op: str
    family: str
    title: str
    size: str
    dtypes: tuple[str, ...]
    operands: Mapping[str, Operand]
    ours: Source
    # All are timed, and the fastest counts.
    in_torch: tuple[Source, ...]
    # Statements that undo a run before the next, and are not timed. They see `original`, a list of
    # the operands.
    before: str = ""
    digest: Callable[[NDArray[Any]], Digest] = folded
    has_backward: bool = True

    @property
    def label(self) -> str:
        return f"{self.title} on {' '.join(map(str, self.operands.values()))}"

    def makers(self, dtype: str, backward: bool, library: Library) -> Makers:
        sources = [self.ours] if library.is_ours else self.in_torch
        return [functools.partial(self.step, s, dtype, backward, library) for s in sources]

    def step(self, source: Source, dtype: str, backward: bool, library: Library) -> Step:
        tensors = {
            name: tensor_of(library, operand, place, dtype, backward)
            for place, (name, operand) in enumerate(self.operands.items())
        }
        scope = names_in(library.name) | tensors
        scope |= {"dtype": getattr(library.module, dtype), "original": list(tensors.values())}
        exec(source.setup, scope)
        inputs = [x for x in tensors.values() if x.requires_grad]
        if "layer" in scope:
            inputs += with_known_weights(library, scope["layer"], dtype, backward)
        before = functools.partial(exec, compile(self.before, self.title, "exec"), scope)
        run = eval(f"lambda: {source.expression}", scope)
        if backward:
            run = with_backward(library, before, run, inputs)
        return Step(str(source), run, before, self.digest)


@functools.cache
def names_in(library: str) -> dict[str, Any]:
    names: dict[str, Any] = {"inf": math.inf, library: importlib.import_module(library)}
    for path in NAMESPACES[library]:
        names |= vars(importlib.import_module(library + path))
    if library == "torch":
        names["F"] = importlib.import_module("torch.nn.functional")
        names["spelled"] = importlib.import_module("comparison.in_torch").OPS
    return {name: value for name, value in names.items() if not name.startswith("_")}


def tensor_of(library: Library, operand: Operand, place: int, dtype: str, tracked: bool) -> Any:
    x = library.tensor(draw(operand, place, "complex" in dtype), dtype)
    x = x.T if operand.pattern == "transposed" else x
    return x.requires_grad_() if tracked and operand.role == "numbers" else x


def with_known_weights(library: Library, layer: Any, dtype: str, tracked: bool) -> list[Any]:
    """Returns the layer's parameters."""
    layer.to(getattr(library.module, dtype)).requires_grad_(False)
    parameters = list(layer.parameters())
    for place, x in enumerate(parameters):
        bound = math.prod(x.shape[1:]) ** -0.5
        x.copy_(library.tensor(draw(Operand(tuple(x.shape), -bound, bound), 100 + place), dtype))
    layer.requires_grad_(tracked)
    return parameters


def with_backward(
    library: Library, before: Callable[[], object], forward: Callable[[], Any], inputs: list[Any]
) -> Any:
    """Gives the gradients in place of the results, or nothing if no result has one."""
    before()
    results = flattened(forward())
    places = [place for place, x in enumerate(results) if getattr(x, "requires_grad", False)]
    if not places:
        return list
    seeds = []
    for place in places:
        dtype = str(results[place].dtype).rpartition(".")[2]
        weights = Operand(tuple(results[place].shape), -0.5, 1)
        seeds.append(library.tensor(draw(weights, 200 + place, "complex" in dtype), dtype))

    def run() -> Any:
        outputs = flattened(forward())
        return library.gradients([outputs[place] for place in places], inputs, seeds)

    # PyTorch may leave a view of the seed in `.grad`, where the next backward would overwrite it.
    before()
    borrowed = [library.lacks_own_memory(gradient, seeds) for gradient in run()]
    if not any(borrowed):
        return run
    return lambda: [x.clone() if copies else x for x, copies in zip(run(), borrowed, strict=True)]
