"""Calls of linear algebra, of the ops that layers are made of, and of losses."""

import numpy as np

from comparison.calls import draws
from comparison.draw import Call


def finite(d, dtype, *shapes):
    return [d.array(d.spoil(shape), dtype, finite=True) for shape in shapes]


def batch_shape(d):
    return tuple(min(size, 3) for size in d.shape(0, 2))


def maybe(d, array):
    return d.pick(None, array)


def reduction(d):
    return d.pick("mean", "sum", "none")


@draws("matmul")
def matmul(d):
    batch, rows, inner, columns = batch_shape(d), d.size(), d.size(), d.size()
    left = (inner,) if d.chance(0.2) else (*d.broadcastable(batch), rows, inner)
    right = (inner,) if d.chance(0.2) else (*d.broadcastable(batch), inner, columns)
    dtype = d.dtype("ifc")
    return Call(*finite(d, dtype, left), *finite(d, d.pick(dtype, dtype, d.beside(dtype)), right))


@draws("linear")
def linear(d):
    inner, outer = d.size(), d.size()
    x, weight, bias = finite(d, d.dtype("f"), (*batch_shape(d), inner), (outer, inner), (outer,))
    return Call(x, weight, maybe(d, bias))


draws("outer")(lambda d: Call(*finite(d, d.dtype("ifc"), (d.size(),), (d.size(),))))


def positive_definite(d):
    size = d.size()
    real, imaginary = d.random.normal(size=(2, *batch_shape(d), size, size))
    root = real + 1j * imaginary
    return root @ root.conj().swapaxes(-1, -2) / max(2 * size, 1) + np.eye(size)


@draws("cholesky")
def cholesky(d):
    matrix = positive_definite(d) * (-1 if d.chance(0.05) else 1)
    return Call(d.wrap(matrix + matrix.conj().swapaxes(-1, -2), d.dtype("fc")))


@draws("inv slogdet")
def well_conditioned(d):
    """With the rows shuffled, so that it needs pivoting; now and then singular."""
    matrix = positive_definite(d)
    matrix = -matrix[..., d.random.permutation(matrix.shape[-1]), :]
    matrix[..., :1] *= not d.chance(0.05)
    return Call(d.wrap(matrix, d.dtype("fc")))


@draws("solve")
def solve(d):
    [a] = well_conditioned(d).args
    size = a.shape[-1]
    shape = (size,) if d.chance(0.2) else (*d.broadcastable(a.shape[:-2]), size, d.size())
    return Call(a, *finite(d, a.dtype, shape))


def both(d, low, high):
    return d.integer(low, high), d.integer(low, high)


def image_shape(d, channels):
    return (*d.pick((), (1,), (2,), (3,), (3,)), channels, *both(d, 3, 12))


@draws("conv2d")
def conv2d(d):
    groups, inputs, outputs = d.pick(1, 1, 2, 3), d.pick(1, 2, 5), d.pick(1, 2, 9)
    kernel = (groups * outputs, inputs, *both(d, 1, 3))
    x, weight, bias = finite(d, d.dtype("f"), image_shape(d, groups * inputs), kernel, kernel[:1])
    steps = {"stride": both(d, 1, 3), "padding": both(d, 0, 2), "dilation": both(d, 1, 2)}
    return Call(x, weight, maybe(d, bias), **steps, groups=groups)


@draws("max_pool2d")
def max_pool2d(d):
    x, kernel = d.array(image_shape(d, d.integer(1, 3)), d.dtype("f")), both(d, 1, 4)
    padding = d.spoil([d.integer(0, size // 2) for size in kernel])
    return Call(x, kernel, stride=maybe(d, both(d, 1, 3)), padding=padding)


@draws("avg_pool2d")
def avg_pool2d(d):
    call = max_pool2d(d)
    return Call(*call.args, **call.options, count_include_pad=d.flag())


@draws("layer_norm")
def layer_norm(d):
    shape = d.shape(1)
    last = shape[d.integer(0, len(shape) - 1) :]
    x, weight, bias = finite(d, d.dtype("f"), shape, last, last)
    return Call(x, last, maybe(d, weight), maybe(d, bias), eps=2**-10)


@draws("rms_norm")
def rms_norm(d):
    return Call(*layer_norm(d).args[:3], eps=2**-10)


@draws("group_norm")
def group_norm(d):
    groups = d.integer(1, 3)
    shape = (d.integer(2, 3), groups * d.integer(1, 3), *d.shape(0, 2))
    x, weight, bias = finite(d, d.dtype("f"), shape, shape[1:2], shape[1:2])
    return Call(x, groups, maybe(d, weight), maybe(d, bias), eps=2**-3)


@draws("normalize")
def normalize(d):
    [x] = finite(d, d.dtype("fc"), d.shape(1))
    return Call(x, p=d.pick(2.0, 2.0, 1.5, 3.0), axis=d.axis(x.ndim), eps=d.pick(2**-10, 1.3))


@draws("cosine_similarity")
def cosine_similarity(d):
    before, vectors = batch_shape(d), (d.size() + 2, *batch_shape(d))
    x1, x2 = finite(d, d.dtype("f"), before + vectors, tuple(d.broadcastable(before)) + vectors)
    return Call(x1, x2, axis=d.pick(len(before), -len(vectors)), eps=2**-10)


@draws("batch_norm")
def batch_norm(d):
    shape, dtype = d.shape(2, 4), d.dtype("f")
    x, mean, weight, bias = finite(d, dtype, shape, *[shape[1:2]] * 3)
    variance = d.array(shape[1:2], dtype, positive=True, finite=True)
    options = {"training": d.flag(), "eps": d.pick(2**-6, 2**-3)}
    return Call(x, mean, variance, maybe(d, weight), maybe(d, bias), **options)


@draws("scaled_dot_product_attention")
def attention(d):
    batch, dtype = d.pick((), (2,), (2, 3), (1, 2)), d.dtype("f")
    queries, keys, width = d.size(), d.size(), max(d.size(), 1)
    grouped = batch != () and d.flag()
    shared, batch = batch, (*batch[:-1], batch[-1] * d.integer(1, 3)) if grouped else batch
    shapes = (*batch, queries, width), (*shared, keys, width), (*shared, keys, d.pick(width, 3))
    scores = d.pick((queries, keys), (*batch, queries, keys), (1, keys))
    mask = d.pick(None, None, d.mask(scores), *finite(d, dtype, scores))
    options = {"is_causal": mask is None and d.flag(), "mask": mask, "scale": maybe(d, 0.3)}
    align = d.pick("start", "end") if options["is_causal"] else "start"
    return Call(*finite(d, dtype, *shapes), **options, enable_gqa=grouped, causal_align=align)


@draws("nll_loss")
def nll_loss(d):
    shape, dtype = d.shape(1), d.dtype("f")
    classes = shape[min(1, len(shape) - 1)]
    labels = d.index(classes, d.spoil(shape[:-1][:1] + shape[2:]), negative=False)
    weight = maybe(d, d.array((classes,), dtype, positive=True, finite=True))
    options = {"reduction": reduction(d), "ignore_index": d.pick(-100, 0), "weight": weight}
    return Call(*finite(d, dtype, shape), labels, **options)


@draws("cross_entropy")
def cross_entropy(d):
    call = nll_loss(d)
    if d.chance(0.3):
        x = call.args[0]
        call = Call(x, d.fractions(x.shape, x.dtype), **call.options | {"ignore_index": -100})
    return Call(*call.args, **call.options, label_smoothing=d.pick(0.0, 0.0, 0.25))


@draws("mse_loss l1_loss")
def distance(d, **options):
    shape = d.shape()
    return Call(*finite(d, d.dtype("f"), shape, shape), reduction=reduction(d), **options)


draws("smooth_l1_loss")(lambda d: distance(d, beta=d.pick(0.0, 0.5, 1.0)))
draws("huber_loss")(lambda d: distance(d, delta=d.pick(0.5, 1.0)))


@draws("binary_cross_entropy")
def binary_cross_entropy(d):
    shape, dtype = d.shape(), d.dtype("f")
    x, target, weight = (d.fractions(d.spoil(shape), dtype) for _ in range(3))
    return Call(x, target, reduction=reduction(d), weight=maybe(d, weight))


@draws("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(d):
    call = binary_cross_entropy(d)
    x, target = call.args
    factors = maybe(d, d.fractions(x.shape[-1:], x.dtype))
    return Call(*finite(d, x.dtype, x.shape), target, **call.options, pos_weight=factors)


@draws("kl_div")
def kl_div(d):
    x, target = binary_cross_entropy(d).args
    how = d.pick(reduction(d), reduction(d), "batchmean")
    return Call(*finite(d, x.dtype, x.shape), target, reduction=how, log_target=d.flag())
