"""A Gaussian process's negative log likelihood, and its gradient for the three scales."""

import math
from typing import Any

import numpy as np

from .dialects import Dialect, Function, Parameters


def likelihood(d: Dialect, points: int, inputs: int, length: float) -> Function:
    """An RBF kernel in the cube [-1, 1]. With a short `length`, some values are subnormal."""

    def loss(p: Parameters, x: Any, y: Any, identity: Any) -> Any:
        length, amplitude, noise = d.lib.exp(p["logarithms"])
        apart = (x[:, None] - x[None]) / length
        kernel = amplitude**2 * d.lib.exp(-0.5 * (apart * apart).sum(-1)) + noise**2 * identity
        factor = d.cholesky(kernel)
        fit = (y * d.cholesky_solve(factor, y)).sum()
        return 0.5 * (fit + points * math.log(2 * math.pi)) + d.lib.log(factor.diagonal()).sum()

    logarithms = d.library.tensor(np.log([length, 1, 0.3]), d.dtype)
    identity = d.library.tensor(np.eye(points), d.dtype)
    data = [d.numbers(points, inputs), d.numbers(points, 1), identity]
    return d.step(loss, {"logarithms": logarithms}, data)
