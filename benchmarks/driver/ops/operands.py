"""The operands of a timed call. Each library's process draws the same values from the recipe."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Operand:
    """As `Input` in tests/ops/table/op_table.h. The range of indices includes `high`."""

    shape: tuple[int, ...]
    low: float = -3
    high: float = 3
    # "numbers", "constants" (which get no gradient), "indices" or "mask".
    role: str = "numbers"
    # "distinct", "positive definite", "ascending", "transposed" or nothing.
    pattern: str = ""

    def __str__(self) -> str:
        return f"{list(self.shape)}{'.T' if self.pattern == 'transposed' else ''}"


@functools.lru_cache(maxsize=16)
def draw(operand: Operand, place: int, is_complex: bool = False) -> NDArray[Any]:
    random = np.random.default_rng(place)
    shape, low, high = operand.shape, operand.low, operand.high
    if operand.role == "mask":
        return np.asarray(random.integers(2, size=shape, dtype=bool))
    if operand.pattern == "distinct":
        count = int(high) + 1
        first = random.permutation(count)[: shape[0]]
        return np.asarray(np.add.outer(first, random.integers(count, size=shape[1:])) % count)
    if operand.role == "indices":
        return np.asarray(random.integers(int(low), int(high) + 1, shape))
    parts = low + (high - low) * random.random((1 + is_complex, *shape), np.float32)
    x = np.asarray(parts[0] + 1j * (parts[1] - (low + high) / 2) if is_complex else parts[0])
    if operand.pattern == "ascending":
        x.sort()
    if operand.pattern == "positive definite":
        size = shape[-1]
        x = (x + x.conj().swapaxes(-1, -2)) / (4 * size**0.5) + 2 * np.eye(size, dtype=np.float32)
    return x
