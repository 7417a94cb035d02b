"""The value of every op, from NumPy in 64 bits: its own function, or else a plain formula."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from comparison import graph_ops, in_numpy
from comparison.in_numpy import writing

REFUSALS, array, gradients = in_numpy.REFUSALS, in_numpy.array, None
operand = np.copy


def tensor(array, tracked):
    return array.values.astype({"f": "float64", "c": "complex128"}.get(array.kind, array.dtype))


def fractional(formula):
    """NumPy would compute small integers in float16."""

    def op(*args, **options):
        return formula(*(a + 0.0 if isinstance(a, np.ndarray) else a for a in args), **options)

    return op


erf = np.vectorize(math.erf, otypes=[float])


def gated(x, gate):
    """With the limit at -inf."""
    return np.where(gate == 0, 0, x * gate)


def gelu(x, approximate):
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return gated(x, (1 + (np.tanh(inner) if approximate else erf(x / math.sqrt(2)))) / 2)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def flatten(x, first, last):
    shape = x.shape or (1,)
    first, last = first % len(shape), last % len(shape) + 1
    return x.reshape(*shape[:first], math.prod(shape[first:last]), *shape[last:])


def or_0d(op):
    return lambda x, axis, **options: op(np.atleast_1d(x), axis, **options).reshape(x.shape)


def integer_power(base, exponent):
    """A negative power of an integer is rounded towards zero; that of 0 is 0."""
    if np.result_type(base, exponent).kind in "fc":
        return np.pow(base, exponent)
    return np.pow(base + np.int64(0), abs(exponent + np.int64(0))) * (
        (exponent >= 0) | (abs(base) == 1)
    )


def bincount(x, weights, minlength):
    counts = np.zeros(len(np.bincount(x, minlength=minlength)), "complex128")
    np.add.at(counts, x, 1 if weights is None else weights)
    return counts


def topk(x, k, axis, largest):
    if x.ndim == 0 and k == 1:
        return x, np.int64(0)
    x = np.atleast_1d(x)
    index = in_numpy.argsort(x, axis, largest).take(np.arange(k), axis)
    return np.take_along_axis(x, index, axis), index


def at(x, index, axis):
    return (*[slice(None)] * (axis % x.ndim), index)


def scatter(x, index, updates, overwrite):
    x[index] = updates if overwrite else 0
    if not overwrite:
        np.add.at(x, index, updates)


def places_of(index):
    return [(place, tuple(index[place])) for place in np.ndindex(index.shape[:-1])]


def gather_nd(x, index):
    rows = np.array([x[source] for _, source in places_of(index)], x.dtype)
    return rows.reshape(index.shape[:-1] + x.shape[index.shape[-1] :])


@writing
def scatter_nd_add(x, index, updates):
    for place, target in places_of(index):
        x[target] += updates[place]


def take_along_axis(x, index, axis, broadcast):
    crop = [slice(None if broadcast else size) for size in index.shape]
    crop[axis] = slice(None)
    return np.take_along_axis(x[tuple(crop)], index, axis)


@writing
def put_along_axis(x, index, values, axis, reduce, include_self, broadcast):
    shape = list(x.shape if broadcast else index.shape)
    shape[axis] = index.shape[axis]
    index, values, groups = np.broadcast_to(index, shape), np.broadcast_to(values, shape), {}
    for place in np.ndindex(*shape):
        target = list(place)
        target[axis] = index[place] % x.shape[axis]
        target = tuple(target)
        groups.setdefault(target, [x[target]] * include_self).append(values[place])
    mean = np.mean if x.dtype.kind in "fc" else lambda group: sum(map(int, group)) // len(group)
    combine = {"add": np.sum, "mul": np.prod, "mean": mean, "amin": np.min, "amax": np.max}
    for target, group in groups.items():
        x[target] = np.array(combine.get(reduce, lambda g: g[-1])(group)).astype(x.dtype)


def embedding(index, table, padding_idx):
    if padding_idx is not None:
        table[padding_idx] = 0
    return table[index]


def masked_scatter(x, mask, values):
    x, mask = (np.array(each) for each in np.broadcast_arrays(x, mask))
    x[mask] = values.ravel()[: mask.sum()]
    return x


def windows(x, kernel, stride, padding, fill=0, dilation=(1, 1)):
    """[..., rows, columns, kernel height, kernel width]"""
    widths = [(0, 0)] * (x.ndim - 2) + [(size, size) for size in padding]
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    view = sliding_window_view(np.pad(x + 0.0, widths, constant_values=fill), spans, (-2, -1))
    return view[..., :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, weight, bias, stride, padding, dilation, groups):
    seen = np.split(windows(x, weight.shape[2:], stride, padding, 0, dilation), groups, -5)
    pairs = zip(seen, np.split(weight, groups), strict=True)
    y = np.concat([np.einsum("...chwij,ocij->...ohw", *pair) for pair in pairs], -3)
    return y if bias is None else y + bias[:, None, None]


def max_pool2d(x, kernel, stride, padding):
    return windows(x, kernel, stride or kernel, padding, -np.inf).max((-2, -1))


def avg_pool2d(x, kernel, stride, padding, count_include_pad):
    counts = windows(np.ones(x.shape), kernel, stride or kernel, padding, count_include_pad)
    return windows(x, kernel, stride or kernel, padding).sum((-2, -1)) / counts.sum((-2, -1))


def scaled(y, weight, bias):
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def layer_norm(x, shape, weight, bias, eps):
    axes = tuple(range(-len(shape), 0))
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    return scaled(y, weight, bias)


def rms_norm(x, shape, weight, eps):
    squares = np.mean(x * 1.0 * x, tuple(range(-len(shape), 0)), keepdims=True)
    return scaled(x / np.sqrt(squares + (eps or 2**-52)), weight, None)


def group_norm(x, groups, weight, bias, eps):
    rows = x.reshape(len(x), groups, np.prod(x.shape[1:]) // groups)
    y = layer_norm(rows, rows.shape[2:], None, None, eps).reshape(x.shape)
    return np.moveaxis(scaled(np.moveaxis(y, 1, -1), weight, bias), -1, 1)


def normalize(x, p, axis, eps):
    return x / np.maximum(np.sum(abs(x * 1.0) ** p, axis, keepdims=True) ** (1 / p), eps)


def cosine_similarity(x1, x2, axis, eps):
    a, b = (normalize(x, 2, axis, eps) for x in np.broadcast_arrays(x1, x2))
    return np.sum(a * b, axis)


def batch_norm(x, mean, variance, weight, bias, training, eps):
    x, others = np.moveaxis(x, 1, -1), tuple(range(x.ndim - 1))
    mean, variance = (x.mean(others), x.var(others)) if training else (mean, variance)
    return np.moveaxis(scaled((x - mean) / np.sqrt(variance + eps), weight, bias), -1, 1)


def attention(query, key, value, is_causal, mask, scale, enable_gqa, causal_align):
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // max(x.shape[-3], 1), -3) for x in (key, value))
    ahead = key.shape[-2] - query.shape[-2] if causal_align == "end" else 0
    scores = (query + 0.0) @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    mask = np.tri(*scores.shape[-2:], ahead, dtype=bool) if is_causal else mask
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    return np.nan_to_num(np.exp(log_softmax(scores, -1))) @ value


def reduced(losses, reduction, count=None):
    if reduction == "none":
        return losses
    if reduction == "batchmean":
        count = np.float64(len(losses) if losses.ndim else 1)
    return losses.sum() / (1 if reduction == "sum" else losses.size if count is None else count)


def nll_loss(x, labels, reduction, ignore_index, weight, label_smoothing=0):
    x = np.moveaxis(x, min(1, x.ndim - 1), -1)
    weight = np.ones(x.shape[-1]) if weight is None else weight
    kept = (labels != ignore_index)[..., None]
    hits = (labels[..., None] == np.arange(x.shape[-1])) * kept
    targets = hits * (1 - label_smoothing) + kept * label_smoothing / max(x.shape[-1], 1)
    return reduced(-(x * targets * weight).sum(-1), reduction, (hits * weight).sum())


def cross_entropy(x, labels, reduction, ignore_index, weight, label_smoothing):
    axis = min(1, x.ndim - 1)
    logs = log_softmax(x, axis)
    if labels.dtype.kind != "f":
        return nll_loss(logs, labels, reduction, ignore_index, weight, label_smoothing)
    shares = labels * (1 - label_smoothing) + label_smoothing / max(x.shape[axis], 1)
    return reduced(-scaled(np.moveaxis(logs * shares, axis, -1), weight, None).sum(-1), reduction)


def loss(formula):
    return fractional(lambda *args, reduction, **rest: reduced(formula(*args, **rest), reduction))


def smooth_l1(x, y, beta):
    return np.where(abs(x - y) < beta, (x - y) ** 2 / (2 * beta or 1), abs(x - y) - beta / 2)


def binary_cross_entropy(p, y, weight, pos_weight=None):
    return scaled(-scaled(y * np.log(p), pos_weight, None) - (1 - y) * np.log1p(-p), weight, None)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lacks_integer_loops(function):
    return isinstance(function, np.ufunc) and not any(loop[0] == "b" for loop in function.types)


def reduced_rows(x, ids, count, reduce):
    out = np.zeros((count, *x.shape[1:]), x.dtype)
    for segment in np.unique(ids):
        rows = x[ids == segment]
        if reduce == "mean":
            out[segment] = rows.mean(0) if x.dtype.kind in "fc" else rows.sum(0) // len(rows)
        else:
            out[segment] = {"add": np.sum, "amax": np.max, "amin": np.min}[reduce](rows, 0)
    return out


def embedding_bag(index, table, reduce, offsets, weights, padding_idx):
    starts = np.arange(len(index)) * index.shape[-1] if offsets is None else offsets
    index = index.ravel()
    bags = np.searchsorted(starts, np.arange(len(index)), "right") - 1
    rows = table[index] if weights is None else table[index] * weights.reshape(-1, 1)
    kept = index != (-1 if padding_idx is None else padding_idx % len(table))
    return reduced_rows(rows[kept], bags[kept], len(starts), reduce)


FORMULAS = {
    **graph_ops.composed(np.ndarray.__getitem__, reduced_rows, np.exp),
    "embedding_bag": embedding_bag,
    "rsqrt": fractional(lambda x: 1 / np.sqrt(x)),
    "erf": erf,
    "sigmoid": fractional(sigmoid),
    "log_sigmoid": fractional(lambda x: -np.logaddexp(0, -x)),
    "softplus": fractional(lambda x: np.logaddexp(0, x)),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "elu": fractional(lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x))),
    "silu": fractional(lambda x: gated(x, sigmoid(x))),
    "gelu": fractional(gelu),
    "logsumexp": fractional(lambda x, axes, keepdim: np.log(np.exp(x).sum(axes, keepdims=keepdim))),
    "softmax": fractional(lambda x, axis: np.exp(log_softmax(x, axis))),
    "log_softmax": fractional(log_softmax),
    "flatten": flatten,
    "topk": topk,
    "one_hot": lambda labels, classes: np.eye(classes)[labels],
    "gather": lambda x, index, axis: x.take(index[:, 0] if index.ndim == 2 else index, axis),
    "gather_nd": gather_nd,
    "take_along_axis": take_along_axis,
    "index_sample": lambda x, index: np.take_along_axis(x, index, 1),
    "masked_select": lambda x, mask: np.extract(*np.broadcast_arrays(mask, x)),
    "embedding": embedding,
    "scatter": writing(scatter),
    "scatter_nd_add": scatter_nd_add,
    "scatter_nd": lambda index, new, shape: scatter_nd_add(np.zeros(shape, new.dtype), index, new),
    "index_add": writing(lambda x, index, axis, value: np.add.at(x, at(x, index, axis), value)),
    "index_copy": writing(lambda x, index, axis, value: x.__setitem__(at(x, index, axis), value)),
    "index_fill": writing(lambda x, index, axis, value: x.__setitem__(at(x, index, axis), value)),
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "masked_scatter": masked_scatter,
    "put_along_axis": put_along_axis,
    "linear": lambda x, weight, bias: scaled(x @ weight.T, None, bias),
    "conv2d": conv2d,
    "max_pool2d": max_pool2d,
    "avg_pool2d": avg_pool2d,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    **{op.__name__: op for op in (rms_norm, group_norm, normalize, cosine_similarity)},
    "scaled_dot_product_attention": attention,
    "nll_loss": nll_loss,
    "cross_entropy": cross_entropy,
    "mse_loss": loss(lambda x, y: abs(x - y) ** 2),
    "l1_loss": loss(lambda x, y: abs(x - y)),
    "smooth_l1_loss": loss(smooth_l1),
    "huber_loss": loss(lambda x, y, delta: delta * smooth_l1(x, y, delta)),
    "binary_cross_entropy": loss(binary_cross_entropy),
    "binary_cross_entropy_with_logits": loss(
        lambda x, y, **weights: binary_cross_entropy(sigmoid(x), y, **weights)
    ),
    "kl_div": loss(
        lambda x, y, log_target: np.exp(y) * (y - x) if log_target else y * (np.log(y) - x)
    ),
}
OPS = {
    **{f"{name}_": formula for name, formula in FORMULAS.items()},
    **FORMULAS,
    **in_numpy.OPS,
    "sign": lambda x: np.sign(x + 0),
    "pow": integer_power,
    "bincount": bincount,
    "sort": or_0d(in_numpy.OPS["sort"]),
    "argsort": or_0d(in_numpy.argsort),
    **{name: fractional(f) for name, f in in_numpy.OPS.items() if lacks_integer_loops(f)},
}
