"""Every step, its sizes and its peers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..contest import Digest, Makers, Step, folded
from ..library import Library
from . import derivatives, gaussian_process, gpt, graphs, resnet, small
from .dialects import DIALECTS, Dialect, Function


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[Dialect], Function]
    peers: tuple[str, ...] = ("PyTorch",)
    dtype: str = "float32"
    gradient_tolerance: float = 0

    def in_bfloat16(self, peers: tuple[str, ...]) -> "Workload":
        return replace(self, name=f"{self.name}, BFloat16", dtype="bfloat16", peers=peers)

    def makers(self, contestant: str, library: Library) -> Makers:
        return [partial(self.step, contestant, library)]

    def step(self, contestant: str, library: Library) -> Step:
        """Runs once, so that what is compared is the second step, which follows an update."""
        run = self.build(DIALECTS[contestant][1](library, self.dtype))
        run()
        return Step(contestant, run, digest=self.digest)

    def digest(self, x: NDArray[Any]) -> Digest:
        return replace(folded(x), least_tolerance=self.gradient_tolerance if x.ndim else 0)


@dataclass(frozen=True)
class Group:
    title: str
    workloads: list[Workload]


ALL_PEERS = ("PyTorch", "torch.compile", "jax.jit")
WITH_SPARSE = (*ALL_PEERS, "torch.sparse")
FUNCTIONAL = ("torch.func", "jax.jit")
GRAPH: dict[str, Any] = {"nodes": 20_000, "edges": 200_000, "width": 64, "classes": 16}
NETS: dict[str, Callable[..., Function]] = {
    "convolution": graphs.convolution,
    "attention": partial(graphs.attention, heads=8),
}
TRANSFORMER = gpt.Gpt(layers=2, width=128, heads=4, symbols=256, positions=64)

# fmt: off
training = Workload("GPT-2 step", partial(
    gpt.training_step, model=gpt.Gpt(layers=6), batch=2, length=128, optimizer="AdamW"))
decoding = Workload("GPT-2 token", partial(gpt.decoded_token, model=gpt.Gpt(layers=12), cached=256))

DERIVATIVES: list[tuple[str, Callable[..., Function], dict[str, Any]]] = [
    ("tall Jacobian", derivatives.curve_fit, {"points": 8000}),
    ("square Jacobian, net", derivatives.net_jacobian, {"widths": (300, 500, 300)}),
    ("square Jacobian, steps", derivatives.time_steps, {"size": 500, "steps": 10}),
    ("wide Jacobian", derivatives.net_jacobian, {"widths": (784, 256, 10)}),
    ("Hessian, regression", derivatives.regression, {"samples": 1000, "inputs": 200}),
    ("Hessian, Rosenbrock", derivatives.rosenbrock, {"inputs": 200}),
    ("per-sample, MLP", derivatives.mlp_samples, {"batch": 64, "widths": (256, 128, 128, 10)}),
    ("per-sample, transformer", derivatives.transformer_samples,
     {"model": TRANSFORMER, "batch": 16, "length": 32}),
]

GROUPS = {
    "models": Group("Models of real size", [
        # Without BFloat16 instructions, PyTorch takes minutes for one such step.
        training, training.in_bfloat16(peers=()),
        decoding, decoding.in_bfloat16(decoding.peers),
        # Rounding flips some ReLUs: PyTorch's own two layouts give gradients 1% apart.
        Workload("ResNet-18 step", partial(resnet.training_step, batch=8, side=224),
                 ("PyTorch", "channels last"), gradient_tolerance=0.05),
    ]),
    "whole": Group("Whole steps", [
        Workload("MLP", partial(small.mlp, batch=128, widths=(784, 256, 128, 10)), ALL_PEERS),
        Workload("transformer", partial(
            gpt.training_step, model=TRANSFORMER, batch=16, length=64, optimizer="SGD"), ALL_PEERS),
        Workload("recurrence", partial(small.recurrence, length=50, batch=32, width=64), ALL_PEERS),
        Workload("13-op formula", partial(small.formula, count=1_000_000), ALL_PEERS),
        Workload("300 stencil steps", partial(small.stencil, side=128, count=300), ALL_PEERS),
    ]),
    "graphs": Group("Graphs and bags", [
        Workload("graph convolution", partial(graphs.convolution, **GRAPH), WITH_SPARSE),
        Workload("graph attention", partial(graphs.attention, **GRAPH, heads=8), ALL_PEERS),
        Workload("embedding bags", partial(
            graphs.bags, rows=20_000, ids=200_000, count=5000, width=64, classes=16), WITH_SPARSE),
    ]),
    "derivatives": Group("Derivatives of functions", [
        Workload(name, partial(build, **sizes), FUNCTIONAL) for name, build, sizes in DERIVATIVES
    ]),
    "gaussian": Group("Gaussian processes", [
        Workload(f"likelihood, {reach} scale, {dtype.title()}", partial(
            gaussian_process.likelihood, points=500, inputs=2, length=length), dtype=dtype)
        for dtype in ("float64", "float32") for reach, length in (("long", 0.5), ("short", 0.05))
    ]),
    "scale": Group("Many edges", [
        Workload(f"{name}, {millions}M edges", partial(
            build, **GRAPH | {"nodes": millions * 100_000, "edges": millions * 1_000_000}), ())
        for name, build in NETS.items() for millions in (1, 10)
    ]),
}
# fmt: on
