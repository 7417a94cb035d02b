"""Random arguments. A few of each kind are wrong on purpose, so that refusals are compared too."""

import math
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

KINDS = {
    "b": ["bool"],
    "i": ["uint8", "int8", "int16", "int32", "int64", "int64"],
    "f": ["float16", "bfloat16", *["float32", "float64"] * 5],
    "c": ["complex64", "complex128"],
}


@dataclass(eq=False)
class Array:
    """A tensor of no library in particular. Float32 holds the values of bfloat16."""

    values: np.ndarray
    dtype: str

    @property
    def shape(self):
        return self.values.shape

    @property
    def ndim(self):
        return self.values.ndim

    @property
    def kind(self):
        return self.values.dtype.kind.replace("u", "i")

    def __repr__(self):
        shown = self.values.tolist() if self.values.size <= 12 else "..."
        return f"{self.dtype}{list(self.shape)}({shown})"


class Graph(tuple):
    """A graph of no library in particular. It prints as a plain tuple."""

    def __new__(cls, source, destination, sources, destinations):
        return super().__new__(cls, (source, destination, sources, destinations))

    source, destination, sources, destinations = (property(itemgetter(n)) for n in range(4))
    edges = property(lambda self: self.source.shape[0])


class Call:
    def __init__(self, *args, **options):
        self.op, self.args, self.options = "", args, options
        # For a row's call: the results of its reference.
        self.expected = []

    def has(self, dtype):
        return any(array.dtype == dtype for array in self.arrays)

    def map(self, convert, graph=Graph):
        """The arguments and options, with each Array converted."""

        def visit(value):
            if isinstance(value, Graph):
                return graph(*map(visit, value))
            if isinstance(value, (list, tuple)):
                return type(value)(map(visit, value))
            return convert(value) if isinstance(value, Array) else value

        return visit(self.args), {name: visit(value) for name, value in self.options.items()}

    @property
    def arrays(self):
        found = []
        self.map(found.append)
        return found

    def __repr__(self):
        return f"{self.op}{self.args} {self.options}"


class Draw:
    def __init__(self, seed, bfloat16):
        self.random = np.random.default_rng(seed)
        self.bfloat16 = bfloat16
        # Coarse values have ties and zeros, and are exact in every dtype, so only they are mixed.
        self.coarse = self.chance(0.5)
        self.not_finite = self.chance(0.1)

    def chance(self, probability):
        return self.random.random() < probability

    def flag(self):
        return self.chance(0.5)

    def integer(self, low, high):
        """Both bounds are included."""
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def dtype(self, kinds="bifc"):
        kinds = "bifc" if self.chance(0.08) else kinds
        name = self.pick(*(name for kind in kinds for name in KINDS[kind]))
        return "float32" if name == "bfloat16" and not self.bfloat16 else name

    def beside(self, dtype):
        """The dtype of a further operand."""
        return self.dtype() if self.coarse and self.chance(0.4) else dtype

    def size(self):
        return 0 if self.chance(0.03) else self.pick(1, 2, 2, 3, 3, 4, 5, 7, 19, 37)

    def shape(self, min_rank=0, max_rank=3):
        rank = max(self.integer(min_rank, max_rank), self.integer(min_rank, max_rank))
        shape = tuple(self.size() for _ in range(rank))
        return shape if math.prod(shape) <= 1500 else self.shape(min_rank, max_rank)

    def spoil(self, shape):
        if not shape or not self.chance(0.04):
            return tuple(shape)
        wrong = self.integer(0, len(shape) - 1)
        return tuple(size + (axis == wrong) for axis, size in enumerate(shape))

    def broadcastable(self, shape):
        if self.flag():
            return self.spoil(shape)
        return tuple(self.pick(size, size, 1) for size in shape[self.integer(0, len(shape)) :])

    def axis(self, rank):
        return rank + 1 if self.chance(0.03) else self.integer(-max(rank, 1), max(rank, 1) - 1)

    def axes(self, rank):
        if self.chance(0.7):
            return self.pick(None, self.axis(rank), self.axis(rank))
        return tuple(axis - rank * self.flag() for axis in range(rank) if self.chance(0.7))

    def wrap(self, values, dtype):
        values = np.asarray(values)
        values = values.real if "complex" not in dtype else values
        if dtype == "bfloat16":
            bits = values.astype("float32").view("uint32") & np.uint32(0xFFFF0000)
            return Array(np.asarray(bits).view("float32"), dtype)
        return Array(values.astype(dtype), dtype)

    def array(self, shape, dtype=None, positive=False, wide=False, finite=False):
        """With `wide`, integers may use all their bits."""
        dtype = dtype or self.dtype()
        if dtype == "bool":
            return self.mask(shape)
        if "int" in dtype:
            if wide and not self.coarse:
                limits = np.iinfo(dtype)
                return self.wrap(self.random.integers(limits.min, limits.max, shape), dtype)
            low = 1 if positive else 0 if dtype == "uint8" else -5
            return self.wrap(self.random.integers(low, 6, shape), dtype)
        parts = self.random.normal(size=(2, *shape))
        parts = np.round(parts * 4) / 4 + 0.0 if self.coarse else parts
        parts = np.abs(parts) + 0.25 if positive else parts
        if "complex" in dtype:
            return self.wrap(parts[0] + 1j * parts[1], dtype)
        if self.not_finite and not finite:
            special = self.random.choice([np.nan, np.inf, -np.inf], shape)
            parts[0] = np.where(parts[1] > 1, special, parts[0])
        return self.wrap(parts[0], dtype)

    def fractions(self, shape, dtype):
        """Inside (0, 1)."""
        return self.wrap(self.random.integers(1, 64, shape) / 64, dtype)

    def mask(self, shape):
        return self.wrap(self.random.random(shape) < 0.5, "bool")

    def number(self, dtype):
        if dtype == "bool":
            return self.flag()
        return self.integer(0, 3) if "int" in dtype else self.pick(-1.5, -1.0, 0.5, 1.0, 2.0, 3)

    def operand(self, shape, dtype, **how):
        """A number, or an array that broadcasts to `shape`."""
        dtype = self.beside(dtype)
        if self.chance(0.25):
            return self.number(dtype)
        return self.array(self.broadcastable(shape), dtype, **how)

    def index(self, count, shape, negative=True):
        """Positions along an axis of `count`; `count` may also be a size for each last position."""
        count = np.asarray(count, "int64")
        low = -count if negative and self.chance(0.2) else 0
        positions = np.array(self.random.integers(low, np.maximum(count, 1), shape))
        if positions.size and self.chance(0.04):
            positions.flat[-1] = count.max()
        return self.wrap(positions, "int32" if self.chance(0.2) else "int64")
