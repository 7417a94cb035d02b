"""PyTorch's spelling of each op that it has."""

import torch
from torch.nn import functional

from comparison import graph_ops
from comparison.decompositions import decompositions_in
from comparison.draw import Array
from comparison.in_numpy import order_or_reversed, writing
from comparison.spellings import spellings

REFUSALS = RuntimeError, TypeError, ValueError, IndexError, AssertionError, NotImplementedError
TRUSTS_INDICES = False
torch.set_num_threads(1)


def tensor(array, tracked):
    return torch.tensor(array.values, dtype=getattr(torch, array.dtype), requires_grad=tracked)


operand = torch.clone


def array(result):
    result = torch.as_tensor(result).detach()
    values = result.float() if result.dtype == torch.bfloat16 else result
    return Array(values.numpy(force=True).copy(), str(result.dtype).removeprefix("torch."))


def gradients(seeds, leaves):
    seeds = [(output, seed) for output, seed in seeds if output.requires_grad]
    if not seeds:
        return [None] * len(leaves)
    outputs, given = zip(*seeds, strict=True)
    return torch.autograd.grad(outputs, leaves, given, allow_unused=True)


def of_tensors(function):
    """For functions that take no numbers: a number becomes a tensor of the result's dtype."""

    def op(a, b):
        dtype = torch.result_type(a, b)
        return function(
            *(x if torch.is_tensor(x) else torch.tensor(x, dtype=dtype) for x in (a, b))
        )

    return op


def reducing(function):
    return lambda x, axes, keepdim: function(x, dim=axes, keepdim=keepdim)


def dtype_last(function):
    return lambda *args: function(*args[:-1], dtype=getattr(torch, args[-1]))


def every(x, axes):
    return tuple(range(x.ndim)) if axes is None else (axes,) if isinstance(axes, int) else axes


def like(x, value):
    return value if torch.is_tensor(value) else torch.tensor(value, dtype=x.dtype)


def prod(x, axis, keepdim):
    return x.prod().reshape([1] * x.ndim * keepdim) if axis is None else x.prod(axis, keepdim)


def median(x, axes, keepdim):
    axes = [axis % x.ndim for axis in every(x, axes)]
    out = middle(x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))
    return out.reshape([1 if i in axes else n for i, n in enumerate(x.shape)]) if keepdim else out


def middle(rows):
    """Its median is the lower of two. Two of those are quicker than its quantile."""
    rows = rows if rows.is_floating_point() or rows.is_complex() else rows.float()
    lower = rows.median(-1)[0]
    return lower if rows.shape[-1] % 2 == 1 else (lower - (-rows).median(-1)[0]) / 2


def unique_all(x, axis=None, equal_nan=False):
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True, dim=axis)
    items = inverse.flatten()
    places = torch.arange(len(items))
    firsts = torch.empty_like(counts).scatter_reduce_(0, items, places, "amin", include_self=False)
    return values, firsts, inverse, counts


def pad(x, widths, mode, value):
    ends = [end for width in reversed(widths) for end in width]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x[None], ends, mode, value if mode == "constant" else None)[0]


def spread(x, index, axis):
    shape = list(x.shape)
    shape[axis] = index.shape[axis]
    return index.expand(shape)


def take_along_axis(x, index, axis, broadcast):
    return x.take_along_dim(index.long(), axis) if broadcast else x.gather(axis, index)


def put_along_axis(x, index, values, axis, reduce, include_self, broadcast):
    index = spread(x, index, axis) if broadcast else index
    values = like(x, values).expand(index.shape)
    if reduce == "assign":
        return x.scatter(axis, index, values)
    reduce = {"add": "sum", "mul": "prod"}.get(reduce, reduce)
    return x.scatter_reduce(axis, index, values, reduce, include_self=include_self)


def scatter(x, index, updates, overwrite):
    if overwrite:
        return x.index_copy(0, index.long(), updates)
    return x.index_fill(0, index.long(), 0).index_add(0, index, updates)


def attention(query, key, value, mask, causal_align, **options):
    if key.shape[-2:-1] != value.shape[-2:-1]:
        raise ValueError("its fused kernel does not check this, and goes out of bounds")
    if causal_align == "end":
        queries, keys = query.shape[-2], key.shape[-2]
        seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        hidden = -torch.inf if mask is not None and mask.is_floating_point() else False
        mask, options["is_causal"] = seen if mask is None else mask.where(seen, hidden), False
    return functional.scaled_dot_product_attention(query, key, value, mask, **options)


def labelled(loss):
    return lambda x, y, **options: loss(x, y if y.is_floating_point() else y.long(), **options)


def along_rows(ids, x):
    return ids.long().view(-1, *[1] * (x.ndim - 1)).expand(-1, *x.shape[1:])


def rows(x, ids):
    return x.gather(0, along_rows(ids, x))


def reduced_rows(x, ids, count, reduce):
    zeros, index = x.new_zeros((count, *x.shape[1:])), along_rows(ids, x)
    if reduce == "add":
        return zeros.scatter_add_(0, index, x)
    if reduce == "mean" or not x.is_floating_point():
        return zeros.scatter_reduce(0, index, x, reduce, include_self=False)
    # An element that is left out still takes its share of the gradient of a tie.
    worst = zeros.fill_(-torch.inf if reduce == "amax" else torch.inf)
    is_reached = (torch.bincount(ids, minlength=count) > 0).view(-1, *[1] * (x.ndim - 1))
    return worst.scatter_reduce(0, index, x, reduce).where(is_reached, 0)


def embedding_bag(index, table, reduce, offsets, weights, padding_idx):
    if reduce == "amin":
        return -embedding_bag(index, -table, "amax", offsets, weights, padding_idx)
    mode = {"add": "sum", "amax": "max"}.get(reduce, reduce)
    return functional.embedding_bag(
        index, table, offsets, mode=mode, per_sample_weights=weights, padding_idx=padding_idx
    )


TAKE_NO_NUMBER = ["maximum", "minimum", "atan2", "logical_and", "logical_or", "logical_xor"]
TAKE_NO_NUMBER += ["hypot", "logaddexp", "copysign", "nextafter"]

WRITES = {
    "scatter": scatter,
    "index_add": lambda x, index, axis, value: x.index_add(axis, index, value),
    "index_copy": lambda x, index, axis, value: x.index_copy(axis, index.long(), value),
    "index_fill": lambda x, index, axis, value: x.index_fill(axis, index.long(), value),
    "index_put": lambda x, at, value, accumulate: x.index_put(at, like(x, value), accumulate),
    "put_along_axis": put_along_axis,
}
SPELLED_OTHERWISE = {
    **decompositions_in(torch),
    **{name: of_tensors(getattr(torch, name)) for name in TAKE_NO_NUMBER},
    **{n: reducing(getattr(torch, n)) for n in ["sum", "mean", "argmax", "argmin", "all", "any"]},
    **{
        n: dtype_last(getattr(torch, n))
        for n in ["zeros", "ones", "full", "eye", "arange", "linspace"]
    },
    **graph_ops.composed(rows, reduced_rows, torch.exp),
    "embedding_bag": embedding_bag,
    **WRITES,
    **{f"{name}_": write for name, write in WRITES.items()},
    "equal": lambda a, b: a == b,
    "not_equal": lambda a, b: a != b,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "sign": torch.sgn,
    "cumsum": lambda x, axis: x.flatten().cumsum(0) if axis is None else x.cumsum(axis),
    "cumprod": lambda x, axis=None: x.flatten().cumprod(0) if axis is None else x.cumprod(axis),
    "repeat": torch.repeat_interleave,
    "meshgrid": lambda tensors, indexing: [
        grid.contiguous() for grid in torch.meshgrid(tensors, indexing=indexing)
    ],
    "searchsorted": lambda table, values, side, sorter=None: torch.searchsorted(
        table, values, side=side, sorter=None if sorter is None else sorter.long()
    ),
    "median": median,
    "count_nonzero": lambda x, axes, keepdim: (
        x.ne(0).sum(axes, True) if keepdim else x.count_nonzero(axes)
    ),
    "unique_all": unique_all,
    "outer": lambda a, b: torch.outer(a.flatten(), b.flatten()),
    "solve": torch.linalg.solve,
    "cholesky": torch.linalg.cholesky,
    "array_equal": torch.equal,
    "to": dtype_last(torch.Tensor.to),
    "log_sigmoid": functional.logsigmoid,
    "gelu": lambda x, approximate: functional.gelu(
        x, approximate="tanh" if approximate else "none"
    ),
    "max": reducing(torch.amax),
    "min": reducing(torch.amin),
    "prod": prod,
    "logsumexp": lambda x, axes, keepdim: x.logsumexp(every(x, axes), keepdim),
    "var": lambda x, axes, keepdim, ddof: x.var(axes, correction=ddof, keepdim=keepdim),
    "stddev": lambda x, axes, keepdim, ddof: x.std(axes, correction=ddof, keepdim=keepdim),
    "norm": lambda x, axes, keepdim, ord: torch.linalg.vector_norm(x, ord, axes, keepdim),
    "sort": lambda x, axis, descending: x.sort(dim=axis, descending=descending, stable=True)[0],
    "argsort": lambda x, axis, descending: x.argsort(dim=axis, descending=descending, stable=True),
    "topk": torch.topk,
    "squeeze": lambda x, axes: x.squeeze(every(x, axes)),
    "flip": lambda x, axes: x.flip(every(x, axes)),
    "transpose": lambda x, order: x.permute(order_or_reversed(x, order)),
    "split": torch.tensor_split,
    "split_sizes": torch.split_with_sizes,
    "unfold": torch.Tensor.unfold,
    "normalize": lambda x, p, axis, eps: functional.normalize(x, p, axis, eps),
    "cosine_similarity": lambda x1, x2, axis, eps: functional.cosine_similarity(x1, x2, axis, eps),
    "pad": pad,
    "roll": lambda x, shift, axes: x.roll(shift, () if axes is None else axes),
    "one_hot": lambda labels, classes: functional.one_hot(labels.long(), classes),
    "index_select": lambda x, index, axis: x.index_select(axis, index),
    "index_sample": lambda x, index: x.gather(1, index),
    "take_along_axis": take_along_axis,
    "take": lambda x, index, mode: x.take(
        {"raise": index, "wrap": index % max(x.numel(), 1), "clip": index.clip(0, x.numel() - 1)}[
            mode
        ].long()
    ),
    "getitem": torch.Tensor.__getitem__,
    "setitem": writing(torch.Tensor.__setitem__),
    "scaled_dot_product_attention": attention,
    "nll_loss": labelled(functional.nll_loss),
    "cross_entropy": labelled(functional.cross_entropy),
}
NAMESPACES = [functional, torch, torch.linalg, torch.special, torch.Tensor]
OPS = spellings("torch", globals(), NAMESPACES, SPELLED_OTHERWISE)
