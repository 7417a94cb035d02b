"""NumPy's spelling of each op that it has."""

import numpy as np

from comparison.decompositions import decompositions_in
from comparison.draw import Array
from comparison.spellings import spellings

REFUSALS = TypeError, ValueError, IndexError, OverflowError, ZeroDivisionError
gradients = None


def tensor(array, tracked):
    return array.values


operand = np.copy


def array(result):
    values = np.asarray(result)
    return Array(values, values.dtype.name)


def writing(write):
    def op(x, *args, **options):
        write(x, *args, **options)
        return x

    return op


def reducing(function):
    return lambda x, axes, keepdim, **options: function(x, axes, keepdims=keepdim, **options)


def updating(function):
    return lambda x, *operands: function(x, *operands, out=x)


def dtype_last(function):
    return lambda *args: function(*args[:-1], dtype=args[-1].replace("bfloat16", "float32"))


def pad(x, widths, mode, value):
    return np.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))


def order_or_reversed(x, permutation):
    return tuple(reversed(range(x.ndim))) if permutation is None else permutation


def argsort(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def index_put(x, indices, value, accumulate):
    indices = tuple(indices)
    if accumulate:
        # Left to broadcast a 1-D value itself, `add.at` reads past the end of it.
        np.add.at(x, indices, np.broadcast_to(value, x[indices].shape))
    else:
        x[indices] = value


REDUCTIONS = ["sum", "mean", "prod", "max", "min", "argmax", "argmin", "all", "any", "var"]

SPELLED_OTHERWISE = {
    **decompositions_in(np),
    **{name: reducing(getattr(np, name)) for name in REDUCTIONS},
    **{
        f"{n}_": updating(getattr(np, n)) for n in ["add", "subtract", "multiply", "divide", "clip"]
    },
    **{
        n: dtype_last(getattr(np, n))
        for n in ["zeros", "ones", "full", "eye", "arange", "linspace"]
    },
    "to": dtype_last(np.ndarray.astype),
    "reciprocal": lambda x: 1 / x,
    "stddev": reducing(np.std),
    "median": reducing(np.median),
    "count_nonzero": reducing(np.count_nonzero),
    "meshgrid": lambda tensors, indexing: np.meshgrid(*tensors, indexing=indexing),
    "diff": lambda x, n, axis, **ends: np.diff(
        x, n, axis, **{name: end for name, end in ends.items() if end is not None}
    ),
    "unique_all": lambda x, **options: np.unique(x, True, True, True, **options),
    "norm": lambda x, axes, keepdim, ord: np.linalg.vector_norm(
        x, axis=axes, keepdims=keepdim, ord=ord
    ),
    "fill_": writing(lambda x, value: x.fill(np.asarray(value).item())),
    "copy_": writing(np.copyto),
    "unsqueeze": np.expand_dims,
    "unbind": lambda x, axis: np.unstack(x, axis=axis),
    "pad": pad,
    "sort": lambda x, axis, descending: np.flip(np.sort(x, axis), axis if descending else ()),
    "argsort": argsort,
    "nonzero": np.argwhere,
    "take": lambda x, index, mode: np.take(x, index, mode=mode),
    "index_select": np.take,
    "getitem": np.ndarray.__getitem__,
    "setitem": writing(np.ndarray.__setitem__),
    "index_put": writing(index_put),
    "index_put_": writing(index_put),
}
OPS = spellings(
    "numpy", globals(), [np, np.linalg], SPELLED_OTHERWISE, unlike="take_along_axis put_along_axis"
)
