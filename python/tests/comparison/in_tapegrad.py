"""Runs calls in tapegrad, on operands with all sorts of strides."""

import copy
import zlib

import numpy as np

import tapegrad as tg
from comparison.draw import Array
from comparison.outcome import tracked_arrays

REFUSALS, Graph = tg.Error, tg.Graph


def setitem(x, subscript, value):
    x[subscript] = value
    return x


class Ops(dict):
    def __missing__(self, name):
        return next(getattr(home, name) for home in (tg.nn, tg, tg.Tensor) if hasattr(home, name))


OPS = Ops(setitem=setitem)


def tensor(array, tracked):
    return tg.tensor(array.values, array.dtype, tracked)


def operand(leaf):
    layout = zlib.crc32(repr(leaf.shape).encode() + np.array(leaf).tobytes()[:16]) % 6
    if layout == 0:
        return leaf.T.clone().T
    if layout == 1:
        return leaf.flip().clone().flip()
    return tg.stack([leaf, leaf], -1)[..., 1] if layout == 2 else leaf.clone()


def array(result):
    result = result if isinstance(result, tg.Tensor) else tg.tensor(result)
    return Array(np.array(result.detach()), result.dtype.name)


def gradients(seeds, leaves):
    seeds = [(output, seed) for output, seed in seeds if output.requires_grad]
    if not seeds:
        return [None] * len(leaves)
    return tg.grad(
        [output for output, _ in seeds], leaves, [s for _, s in seeds], allow_unused=True
    )


def widest(dtype):
    return "complex128" if "complex" in dtype else "float64" if "float" in dtype else dtype


def widened(call):
    """The same call, with floating and complex numbers in 64 bits."""
    wide = {a: Array(a.values.astype(widest(a.dtype)), widest(a.dtype)) for a in call.arrays}
    result = copy.copy(call)
    result.args, result.options = call.map(wide.get)
    if call.op == "to":
        result.args = result.args[0], widest(call.args[1])
    return result


def finite_differences(call):
    """gradcheck's verdict on the call."""
    call = widened(call)
    tracked = tracked_arrays(call)

    def function(*inputs):
        given = dict(zip(tracked, inputs, strict=True))
        args, options = call.map(
            lambda a: given[a].clone() if a in given else tensor(a, False), Graph
        )
        return OPS[call.op](*args, **options)

    inputs = [tensor(array, False) for array in tracked]
    # Where three values tie, or at a jump, both one-sided slopes can agree without a derivative.
    if call.op in ("sort", "topk", "clip", "clip_", "floor_divide"):
        inputs = [x + tg.rand_like(x, generator=tg.Generator(n)) / 8 for n, x in enumerate(inputs)]
    # A random projection is quick, but may take a tie for a mistake.
    return (tg.gradcheck(function, inputs, fast=True) or tg.gradcheck(function, inputs)).verdict
