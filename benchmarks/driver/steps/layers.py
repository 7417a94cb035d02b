"""Random weights, kept by name in a dictionary that each library can differentiate."""

import math
from typing import Any

from .dialects import Dialect, Parameters


def affine(d: Dialect, name: str, *shape: int) -> Parameters:
    bound = math.prod(shape[1:]) ** -0.5
    return {name: d.numbers(*shape, bound=bound), f"{name} bias": d.numbers(shape[0], bound=bound)}


def scale_and_shift(d: Dialect, name: str, width: int) -> Parameters:
    return {
        name: d.numbers(width, bound=0.1, centre=1),
        f"{name} bias": d.numbers(width, bound=0.1),
    }


def pair(p: Parameters, name: str) -> tuple[Any, Any]:
    return p[name], p[f"{name} bias"]
