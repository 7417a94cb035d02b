"""PaddlePaddle's spelling of each op that it has."""

import operator

import paddle
from paddle import geometric
from paddle.nn import functional

from comparison import graph_ops
from comparison.draw import Array
from comparison.in_numpy import order_or_reversed, writing
from comparison.spellings import spellings

REFUSALS = Exception
TRUSTS_INDICES = True
paddle.disable_signal_handler()


def tensor(array, tracked):
    x = paddle.to_tensor(array.values).astype(array.dtype).detach()
    x.stop_gradient = not tracked
    return x


operand = paddle.clone


def array(result):
    result = (result if paddle.is_tensor(result) else paddle.to_tensor(result)).detach()
    values = result.astype("float32") if result.dtype == paddle.bfloat16 else result
    return Array(values.numpy().copy(), str(result.dtype).removeprefix("paddle."))


def gradients(seeds, leaves):
    seeds = [(output, seed) for output, seed in seeds if not output.stop_gradient]
    if not seeds:
        return [None] * len(leaves)
    paddle.autograd.backward(*map(list, zip(*seeds, strict=True)))
    return [leaf.grad for leaf in leaves]


def like(x, value):
    return value if paddle.is_tensor(value) else paddle.to_tensor(value).astype(x.dtype)


def of_tensors(function):
    return lambda a, b: function(like(b, a), like(a, b))


def reducing(function):
    return lambda x, axes, keepdim: function(x, axis=axes, keepdim=keepdim)


def dtype_last(function):
    return lambda *args: function(*args[:-1], dtype=args[-1])


def unbiased_or_not(function):
    return lambda x, axes, keepdim, ddof: function(x, axes, unbiased=ddof == 1, keepdim=keepdim)


def pad(x, widths, mode, value):
    widths = widths * x.ndim if len(widths) == 1 else widths
    ends = [end for width in reversed(widths) for end in width]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x[None, None], ends, mode, float(value))[0, 0]


def batched(function, axes=2):
    """Paddle takes no single image or signal."""
    return lambda x, *args, **options: (
        function(x, *args, **options)
        if x.ndim > axes + 1
        else function(x[None], *args, **options)[0]
    )


def repeat(x, repeats, axis=None):
    is_one_count = paddle.is_tensor(repeats) and repeats.shape == [1]
    return paddle.repeat_interleave(x, repeats.item() if is_one_count else repeats, axis)


def unique_all(x, axis=None, equal_nan=False):
    values, firsts, inverse, counts = paddle.unique(x, True, True, True, axis)
    return values, firsts, inverse.reshape(x.shape) if axis is None else inverse, counts


def norm(x, axes, keepdim, ord):
    """Paddle never returns from a negative power of integers."""
    is_integral = not (x.is_floating_point() or x.is_complex())
    x = x.astype("float32") if is_integral and ord < 0 else x
    return paddle.linalg.vector_norm(x, ord, axes, keepdim)


def averaging(pool):
    return lambda x, kernel, count_include_pad=True, **options: pool(
        x, kernel, exclusive=not count_include_pad, **options
    )


def layer_norm(x, shape, weight, bias, eps):
    flat = [None if each is None else each.flatten() for each in (weight, bias)]
    return functional.layer_norm(x[None], shape, *flat, eps)[0]


def batch_norm(x, mean, variance, weight, bias, training, eps):
    """Paddle needs running statistics even in training, and its backward a weight and a bias."""
    if mean is None:
        mean, variance = paddle.zeros(x.shape[1:2], x.dtype), paddle.ones(x.shape[1:2], x.dtype)
    weight = paddle.ones_like(mean) if weight is None else weight
    bias = paddle.zeros_like(mean) if bias is None else bias
    return functional.batch_norm(x, mean, variance, weight, bias, training, epsilon=eps)


def cross_entropy(x, labels, **options):
    axis, soft = min(1, x.ndim - 1), labels.is_floating_point()
    labels = labels.moveaxis(axis, -1) if soft else labels
    return functional.cross_entropy(x.moveaxis(axis, -1), labels, soft_label=soft, **options)


REDUCE_OPS = {reduce: name for name, reduce in graph_ops.SEGMENT_OPS.items()}


def send_u_recv(x, graph, reduce):
    return geometric.send_u_recv(x, *graph[:2], REDUCE_OPS[reduce], graph.destinations)


def send_ue_recv(x, e, graph, message, reduce):
    """Paddle errs on rows without an axis, and its backward overruns an x that broadcasts."""
    x, e = graph_ops.aligned(x, e)
    x = x.expand([x.shape[0], *paddle.broadcast_shape(x.shape[1:], e.shape[1:])])
    how = message, REDUCE_OPS[reduce], graph.destinations
    return geometric.send_ue_recv(x[..., None], e[..., None], *graph[:2], *how)[..., 0]


def send_uv(x, y, graph, message):
    """Paddle gives a row of one number an axis."""
    out = geometric.send_uv(*graph_ops.aligned(x, y), *graph[:2], message)
    return out.flatten() if x.ndim == y.ndim == 1 else out


def reduced_rows(x, ids, count, reduce):
    """Paddle needs the ids sorted, and ends at the last."""
    order = paddle.argsort(ids, stable=True)
    out = getattr(geometric, f"segment_{REDUCE_OPS[reduce]}")(x[order], ids[order])
    return paddle.concat([out, paddle.zeros([count - out.shape[0], *x.shape[1:]], x.dtype)])


OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "pow": "pow",
    "remainder": "mod", "equal": "eq", "not_equal": "ne", "less": "lt",
    "less_equal": "le", "greater": "gt", "greater_equal": "ge", "bitwise_and": "and_",
    "bitwise_or": "or_", "bitwise_xor": "xor", "negative": "neg", "getitem": "getitem",
}  # fmt: skip
TAKE_NO_NUMBER = ["maximum", "minimum", "atan2", "logical_and", "logical_or", "logical_xor"]
TAKE_NO_NUMBER += ["add_", "subtract_", "multiply_", "divide_"]
TAKE_NO_NUMBER += ["hypot", "logaddexp", "copysign", "nextafter"]
TAKE_NO_NUMBER += ["bitwise_left_shift", "bitwise_right_shift"]
REDUCTIONS = ["sum", "mean", "prod", "argmax", "argmin", "all", "any", "logsumexp"]

SPELLED_OTHERWISE = {
    **{name: getattr(operator, symbol) for name, symbol in OPERATORS.items()},
    **{name: of_tensors(getattr(paddle.Tensor, name)) for name in TAKE_NO_NUMBER},
    **{name: reducing(getattr(paddle, name)) for name in REDUCTIONS},
    **{
        n: dtype_last(getattr(paddle, n))
        for n in ["zeros", "ones", "full", "eye", "arange", "linspace"]
    },
    **graph_ops.composed(paddle.gather, reduced_rows, paddle.exp),
    **{op.__name__: op for op in (send_u_recv, send_ue_recv, send_uv)},
    "to": paddle.cast,
    "put_along_axis_": paddle.Tensor.put_along_axis_,
    "fill_": paddle.Tensor.fill_,
    "clip_": paddle.Tensor.clip_,
    "array_equal": paddle.equal_all,
    "max": reducing(paddle.amax),
    "min": reducing(paddle.amin),
    "var": unbiased_or_not(paddle.var),
    "stddev": unbiased_or_not(paddle.std),
    "norm": norm,
    "sort": lambda x, axis, descending: paddle.sort(x, axis, descending, stable=True),
    "argsort": lambda x, axis, descending: paddle.argsort(x, axis, descending, stable=True),
    "flip": lambda x, axes: x.flip(list(range(x.ndim)) if axes is None else axes),
    "transpose": lambda x, order: x.transpose(order_or_reversed(x, order)),
    "split": paddle.tensor_split,
    "pad": pad,
    "repeat": repeat,
    "meshgrid": lambda tensors, indexing: paddle.meshgrid(*tensors, indexing=indexing),
    "median": reducing(paddle.median),
    "count_nonzero": reducing(paddle.count_nonzero),
    "unique_all": unique_all,
    "searchsorted": lambda table, values, side, sorter=None: paddle.searchsorted(
        table if sorter is None else table[sorter], values, right=side == "right"
    ),
    "slogdet": lambda a: paddle.linalg.slogdet(a).unbind(),
    "index_put": lambda x, at, value, accumulate: x.index_put(at, like(x, value), accumulate),
    "index_put_": lambda x, at, value, accumulate: x.index_put_(at, like(x, value), accumulate),
    "setitem": writing(operator.setitem),
    "linear": lambda x, weight, bias: functional.linear(x, weight.T, bias),
    "conv2d": batched(functional.conv2d),
    "max_pool2d": batched(functional.max_pool2d),
    "avg_pool2d": batched(averaging(functional.avg_pool2d)),
    "conv1d": batched(functional.conv1d, 1),
    "conv_transpose1d": batched(functional.conv1d_transpose, 1),
    "conv_transpose2d": batched(functional.conv2d_transpose),
    "max_pool1d": batched(functional.max_pool1d, 1),
    "avg_pool1d": batched(averaging(functional.avg_pool1d), 1),
    "adaptive_avg_pool2d": batched(functional.adaptive_avg_pool2d),
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "cross_entropy": cross_entropy,
    "nll_loss": lambda x, labels, **options: functional.nll_loss(
        x, labels.astype("int64"), **options
    ),
    "huber_loss": functional.smooth_l1_loss,
    "floor_divide": of_tensors(operator.floordiv),
}
NAMESPACES = [functional, paddle, paddle.linalg]
UNLIKE = (
    "scaled_dot_product_attention smooth_l1_loss unfold chunk group_norm rms_norm normalize "
    "cosine_similarity interpolate"
)
OPS = spellings("paddle", globals(), NAMESPACES, SPELLED_OTHERWISE, unlike=UNLIKE)
