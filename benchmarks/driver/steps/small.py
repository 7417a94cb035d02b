"""Steps that a compiler can take whole."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from .dialects import Dialect, Function, Parameters
from .layers import affine, pair


def mlp(d: Dialect, batch: int, widths: Sequence[int]) -> Function:
    p: Parameters = {}
    for n, (inputs, outputs) in enumerate(pairwise(widths)):
        p |= affine(d, str(n), outputs, inputs)

    def loss(p: Parameters, x: Any, labels: Any) -> Any:
        for n in range(len(widths) - 1):
            x = d.f.linear(d.f.relu(x) if n else x, *pair(p, str(n)))
        return d.f.cross_entropy(x, labels)

    data = [d.numbers(batch, widths[0]), d.labels(batch, count=widths[-1])]
    return d.step(d.compiled(loss), p, data, "SGD")


def recurrence(d: Dialect, length: int, batch: int, width: int) -> Function:
    """A tanh cell, written as a loop."""

    def loss(p: Parameters, x: Any, start: Any, target: Any) -> Any:
        def cell(h: Any, drive: Any) -> Any:
            return d.lib.tanh(h @ p["state"] + drive)

        errors = d.scan(cell, start, d.f.linear(x, *pair(p, "input"))) - target
        return (errors * errors).mean()

    p = {"state": d.numbers(width, width, bound=width**-0.5)} | affine(d, "input", width, width)
    data = [
        d.numbers(length, batch, width),
        d.numbers(batch, width),
        d.numbers(length, batch, width),
    ]
    return d.step(d.compiled(loss), p, data, "SGD")


def formula(d: Dialect, count: int) -> Function:
    """The sum of 13 element-wise ops on two vectors, and both gradients."""

    def terms(x: Any, y: Any) -> Any:
        squares = x * x + y * y
        return d.lib.exp(-0.5 * squares) * d.lib.tanh(x * y + 1) + d.lib.sqrt(squares + 1) * x

    def loss(p: Parameters) -> Any:
        return fused(p["x"], p["y"]).sum()

    fused = d.fused(terms)
    return d.step(d.compiled(loss), {name: d.numbers(count) for name in "xy"}, [])


def stencil(d: Dialect, side: int, count: int) -> Function:
    """Heat spreads over a plate with a cold edge. The gradient is that of the first state."""

    def mixed(centre: Any, up: Any, down: Any, left: Any, right: Any) -> Any:
        return centre + 0.2 * (up + down + left + right - 4 * centre)

    def spread(u: Any) -> Any:
        return d.border(fused(u[1:-1, 1:-1], u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:]))

    def loss(p: Parameters) -> Any:
        u = d.repeat(advance, p["u"], count)
        return (u * u).sum()

    # torch.compile would unroll the loop, which takes it many minutes, so it gets the body.
    fused, advance = d.fused(mixed), d.compiled(spread)
    return d.step(loss, {"u": d.numbers(side, side, centre=1)}, [])
