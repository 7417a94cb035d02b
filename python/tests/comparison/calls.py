"""Random calls, for the ops whose arguments come in more forms than a row's samples show.

An op needs no draw: its row's calls are compared anyway, and an element-wise one gets a draw from
its row.
"""

import math

from comparison.draw import KINDS, Call

DRAWS = {}


def draws(names):
    """A name that ends in `[_]` stands for an op and its in-place twin."""

    def register(function):
        for name in names.split():
            DRAWS[name.removesuffix("[_]")] = DRAWS[name.replace("[_]", "_")] = function
        return function

    return register


def along(shape, axis, *sizes):
    """`shape` with `sizes` in the place of an axis, and that axis's own size."""
    if not -len(shape) <= axis < len(shape):
        return shape, 1
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :]), shape[axis]


def data(d, min_rank=0, max_rank=3):
    return d.array(d.shape(min_rank, max_rank), wide=True)


def element_wise_draw(about):
    """For an op whose row takes one or two operands and nothing else."""
    row = about.get("element_wise", {})
    names = [name.lower() for name in row.get("dtypes", [])]
    kinds = "".join(kind for kind, dtypes in KINDS.items() if dtypes[-1] in names)

    def unary(d):
        if row["high"] < 1 and d.chance(0.7):
            return Call(d.fractions(d.shape(), d.dtype(kinds.lstrip("bi"))))
        positive = row["low"] > -1 and d.chance(0.7)
        return Call(d.array(d.shape(), d.dtype(kinds), positive=positive))

    return {"x0": unary, "x0, x1": lambda d: pair(d, kinds)}.get(row.get("arguments"))


draws("nonzero zeros_like ones_like")(lambda d: Call(d.array(d.shape())))


@draws("leaky_relu elu")
def activation_with_a_factor(d):
    return Call(d.array(d.shape(), d.dtype("f")), d.pick(0.01, 0.5, 2.0))


@draws("gelu")
def gelu(d):
    return Call(d.array(d.shape(), d.dtype("f")), approximate=d.flag())


@draws("bitwise_not")
def bitwise_not(d):
    return Call(d.array(d.shape(), d.dtype("bi"), wide=True))


def pair(d, kinds="bifc", **how):
    x = d.array(d.shape(), d.dtype(kinds), **how)
    operands = x, d.operand(x.shape, x.dtype, **how)
    return Call(*(operands[::-1] if d.chance(0.3) else operands))


@draws("add subtract multiply equal not_equal logical_and logical_or logical_xor")
def binary(d):
    return pair(d, wide=True)


DRAWS["pow"] = lambda d: pair(d, "ifc", positive=d.chance(0.7))
# The reference works in float64, where an infinity has another neighbour.
DRAWS["nextafter"] = lambda d: pair(d, "bif", finite=True)
DRAWS["floor_divide"] = DRAWS["remainder"] = lambda d: pair(d, "if", positive=d.chance(0.3))
DRAWS["logaddexp"] = lambda d: pair(d, "f")


@draws("bitwise_left_shift bitwise_right_shift")
def shift(d):
    x = d.array(d.shape(), d.dtype("i"), wide=True)
    return Call(x, d.array(x.shape, x.dtype) if d.flag() else d.pick(0, 1, 7, 9, 70))


@draws("bitwise_and bitwise_or bitwise_xor")
def bitwise(d):
    return pair(d, "bi", wide=True)


@draws("add_ subtract_ multiply_ divide_")
def update(d):
    x = d.array(d.shape())
    return Call(x, d.operand(x.shape, x.dtype))


@draws("fill_ full_like")
def fill(d):
    x = data(d)
    return Call(x, d.number(x.dtype))


@draws("copy_")
def copy(d):
    x = data(d)
    return Call(x, d.array(d.broadcastable(x.shape), x.dtype, wide=True))


@draws("to")
def convert(d):
    dtype = d.dtype()
    return Call(d.array(d.shape(), positive=dtype == "uint8", finite="int" in dtype), dtype)


@draws("allclose array_equal")
def closeness(d):
    x = d.array(d.shape())
    return Call(x, d.pick(x, d.array(d.spoil(x.shape), x.dtype)))


@draws("where")
def where(d):
    x = data(d)
    return Call(d.mask(d.broadcastable(x.shape)), x, d.operand(x.shape, x.dtype))


@draws("clip[_]")
def clip(d):
    x = d.array(d.shape(), d.dtype("if"))
    if d.flag():
        low, high = d.number(x.dtype), d.number(x.dtype)
    else:
        low, high = (d.array(d.broadcastable(x.shape), x.dtype) for _ in range(2))
    return Call(x, *d.pick((low, high), (low, high), (low, None), (None, high)))


def reduction(d, kinds="bifc", **options):
    x = d.array(d.shape(), d.dtype(kinds))
    return Call(x, d.axes(x.ndim), keepdim=d.flag(), **options)


draws("sum mean all any")(reduction)
draws("max min")(lambda d: reduction(d, "bif"))
draws("logsumexp")(lambda d: reduction(d, "f"))
draws("var stddev")(lambda d: reduction(d, "fc", ddof=d.pick(0, 1)))
draws("norm")(lambda d: reduction(d, "fc", ord=d.pick(1.0, 2.0, 2.0, 3.0, 0.5, math.inf)))


@draws("prod")
def prod(d):
    x = d.array([min(size, 4) for size in d.shape(0, 2)])
    return Call(x, d.pick(None, d.axis(x.ndim)), keepdim=d.flag())


@draws("argmax argmin")
def position_of_extreme(d):
    x = d.array(d.shape(), d.dtype("if"))
    return Call(x, d.pick(None, d.axis(x.ndim)), keepdim=d.flag())


def on_an_axis(d, kinds="bifc", **options):
    x = d.array(d.shape(), d.dtype(kinds))
    return Call(x, d.axis(x.ndim), **options)


draws("cumsum unbind")(on_an_axis)
draws("softmax log_softmax")(lambda d: on_an_axis(d, "f"))
draws("sort argsort")(lambda d: on_an_axis(d, descending=d.flag()))


@draws("topk")
def topk(d):
    x, axis = on_an_axis(d, "if").args
    return Call(x, d.integer(0, along(x.shape, axis)[1] + d.chance(0.1)), axis, largest=d.flag())


@draws("reshape")
def reshape(d):
    x = data(d)
    sizes = [int(size) for size in d.random.permutation([*x.shape, 1])]
    return Call(x, d.spoil(d.pick(sizes, [-1, *sizes[2:]], [*sizes[1:], -1])))


@draws("flatten swapaxes")
def on_two_axes(d):
    x = data(d)
    return Call(x, d.pick(0, d.axis(x.ndim)), d.axis(x.ndim))


@draws("squeeze")
def squeeze(d):
    x = d.array([d.pick(1, 1, 1, size) for size in d.shape()])
    return Call(x, d.axes(x.ndim))


@draws("unsqueeze")
def unsqueeze(d):
    x = data(d)
    return Call(x, d.axis(x.ndim + 1))


@draws("flip")
def flip(d):
    x = data(d)
    return Call(x, d.axes(x.ndim))


@draws("transpose")
def transpose(d):
    x = data(d)
    return Call(x, d.spoil(d.random.permutation(x.ndim).tolist()))


@draws("broadcast_to")
def broadcast_to(d):
    shape = d.shape()
    return Call(d.array(d.broadcastable(shape)), shape)


@draws("diagonal")
def diagonal(d):
    x = data(d, 2)
    return Call(x, d.integer(-3, 3), *d.spoil(d.random.permutation(x.ndim)[:2].tolist()))


@draws("split")
def split(d):
    x = data(d, 1)
    points = sorted(d.integer(0, 4) for _ in range(d.integer(1, 3)))
    return Call(x, d.pick(1, 2, 3, points, points), d.axis(x.ndim))


@draws("stack")
def stack(d):
    x = data(d)
    others = [d.array(d.spoil(x.shape), d.beside(x.dtype)) for _ in range(d.integer(0, 2))]
    return Call([x, *others], d.axis(x.ndim + 1))


@draws("concat")
def concat(d):
    x = data(d, 1)
    axis = d.axis(x.ndim)
    shapes = [along(x.shape, axis, d.size())[0] for _ in range(d.integer(0, 2))]
    return Call([x, *(d.array(d.spoil(shape), d.beside(x.dtype)) for shape in shapes)], axis)


@draws("pad")
def pad(d):
    x, mode = data(d, 1), d.pick("constant", "reflect", "edge", "wrap")
    widths = [(d.pick(0, 1, 1, 4), d.pick(0, 1, 2)) for _ in x.shape]
    return Call(x, widths, mode, d.number(x.dtype) if mode == "constant" else 0)


@draws("tile")
def tile(d):
    return Call(data(d), [d.pick(0, 1, 1, 2, 2, 3) for _ in range(d.integer(1, 3))])


@draws("roll")
def roll(d):
    x = data(d, 1)
    if d.flag():
        return Call(x, d.integer(-9, 9), d.pick(None, d.axis(x.ndim)))
    return Call(x, (d.integer(-9, 9), d.integer(-9, 9)), (d.axis(x.ndim), d.axis(x.ndim)))


draws("tril triu")(lambda d: Call(data(d, 2), d.integer(-3, 3)))
draws("one_hot")(lambda d: Call(d.index(5, d.shape(), negative=d.chance(0.2)), 5))
draws("eye")(lambda d: Call(d.size(), d.size(), d.dtype()))
draws("zeros ones")(lambda d: Call(d.shape(), d.dtype()))
draws("full")(lambda d: Call(d.shape(), d.number(dtype := d.dtype()), dtype))
draws("linspace")(lambda d: Call(d.number("float"), d.number("float"), d.size(), d.dtype("f")))


@draws("arange")
def arange(d):
    dtype = d.pick("int32", "int64", "float32", "float64")
    step = d.pick(1, 2, 3, -2, 0) if "int" in dtype else d.pick(0.1, 0.25, 0.3, -0.7)
    return Call(d.integer(-5, 2), d.integer(-2, 9), step, dtype)


@draws("bincount")
def bincount(d):
    x = d.index(6, d.shape(1, 1), negative=d.chance(0.2))
    weights = d.pick(None, d.array(d.spoil(x.shape), d.dtype("f")))
    return Call(x, weights=weights, minlength=d.pick(0, 9))
