"""Jacobians, Hessians and per-sample gradients. Each is timed from the function to the result."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from . import gpt
from .dialects import Dialect, Function, Parameters
from .layers import affine, pair


def curve_fit(d: Dialect, points: int) -> Function:
    """The residuals of a damped wave with four parameters."""
    t, measured = d.numbers(points, bound=2, centre=2), d.numbers(points)

    def residuals(p: Any) -> Any:
        return p[0] * d.lib.exp(-p[1] * t) * d.lib.cos(p[2] * t + p[3]) - measured

    return d.jacobian(residuals, d.numbers(4, bound=0.5, centre=1))


def tanh_net(d: Dialect, widths: Sequence[int]) -> tuple[Parameters, Function]:
    weights: Parameters = {}
    for n, (inputs, outputs) in enumerate(pairwise(widths)):
        weights |= affine(d, str(n), outputs, inputs)

    def net(p: Parameters, x: Any) -> Any:
        for n in range(len(widths) - 1):
            x = d.f.linear(d.lib.tanh(x) if n else x, *pair(p, str(n)))
        return x

    return weights, net


def net_jacobian(d: Dialect, widths: Sequence[int]) -> Function:
    weights, net = tanh_net(d, widths)
    return d.jacobian(lambda x: net(weights, x), d.numbers(widths[0]))


def time_steps(d: Dialect, size: int, steps: int) -> Function:
    """The last state of a reaction with diffusion on a ring, by the first."""

    def evolved(u: Any) -> Any:
        for _ in range(steps):
            u = u + 0.1 * (d.lib.roll(u, 1) + d.lib.roll(u, -1) - 2 * u + d.lib.sin(u))
        return u

    return d.jacobian(evolved, d.numbers(size))


def regression(d: Dialect, samples: int, inputs: int) -> Function:
    """A logistic loss with a penalty."""
    features = d.numbers(samples, inputs, bound=inputs**-0.5)

    def loss(w: Any) -> Any:
        return d.lib.log1p(d.lib.exp(-(features @ w))).sum() + 0.5 * (w * w).sum()

    return d.hessian(loss, d.numbers(inputs))


def rosenbrock(d: Dialect, inputs: int) -> Function:
    def loss(x: Any) -> Any:
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return d.hessian(loss, d.numbers(inputs))


def mlp_samples(d: Dialect, batch: int, widths: Sequence[int]) -> Function:
    weights, net = tanh_net(d, widths)

    def losses(p: Parameters, x: Any, labels: Any) -> Any:
        return d.f.cross_entropy(net(p, x), labels, reduction="none")

    data = [d.numbers(batch, widths[0]), d.labels(batch, count=widths[-1])]
    return d.per_sample(losses, weights, data)


def transformer_samples(d: Dialect, model: gpt.Gpt, batch: int, length: int) -> Function:
    def attend(_: int, *heads: Any) -> Any:
        return d.f.scaled_dot_product_attention(*heads, is_causal=True)

    def losses(p: Parameters, ids: Any, following: Any) -> Any:
        logits = model.logits(d, p, ids, 0, attend).reshape((-1, model.symbols))
        each = d.f.cross_entropy(logits, following.reshape((-1,)), reduction="none")
        return each.reshape(ids.shape).mean(1)

    data = [d.labels(batch, length, count=model.symbols) for _ in range(2)]
    return d.per_sample(losses, model.weights(d), data)
