"""Calls of the indexing family and of subscripts."""

from comparison.calls import along, data, draws
from comparison.draw import Call


def slices(d):
    """x, an index along one of its axes, that axis, and the shape of what the index picks."""
    x, count = data(d, 1), d.size()
    axis = d.axis(x.ndim)
    shape, size = along(x.shape, axis, count)
    return x, d.index(size, (count,)), axis, shape


def value_for(d, x, shape):
    return d.number(x.dtype) if d.chance(0.2) else d.array(shape, x.dtype)


draws("index_select")(lambda d: Call(*slices(d)[:3]))


@draws("gather")
def gather(d):
    x, _, axis, _ = slices(d)
    shape = d.pick((), (d.size(),), (d.size(),), (d.size(), 1))
    return Call(x, d.index(along(x.shape, axis)[1], d.spoil(shape)), axis)


@draws("index_add[_] index_copy[_]")
def write_slices(d):
    x, index, axis, shape = slices(d)
    return Call(x, index, axis, d.array(d.spoil(shape), x.dtype))


@draws("index_fill[_]")
def index_fill(d):
    x, index, axis, _ = slices(d)
    return Call(x, index, axis, d.pick(d.number(x.dtype), d.array((), x.dtype)))


@draws("scatter[_]")
def scatter(d):
    x, count = data(d, 1), d.size()
    updates = d.array(d.spoil((count, *x.shape[1:])), x.dtype)
    return Call(x, d.index(x.shape[0], (count,)), updates, overwrite=d.flag())


def coordinates(d):
    x, batch = data(d, 1), d.shape(0, 2)[:2]
    depth = 0 if d.chance(0.05) else d.integer(1, x.ndim)
    batch = tuple(min(size, 7) for size in batch)
    updates = d.array(d.spoil((*batch, *x.shape[depth:])), x.dtype)
    return x, d.index(x.shape[:depth], (*batch, depth)), updates


draws("gather_nd")(lambda d: Call(*coordinates(d)[:2]))
draws("scatter_nd_add[_]")(lambda d: Call(*coordinates(d)))


@draws("scatter_nd")
def scatter_nd(d):
    x, index, updates = coordinates(d)
    return Call(index, updates, x.shape)


def along_axis(d):
    x, broadcast = data(d, 1), d.flag()
    axis = d.axis(x.ndim)
    off_axis = [d.pick(size, size, min(size, 1 if broadcast else 2)) for size in x.shape]
    shape, size = along(off_axis, axis, d.pick(0, 1, 1, 2, 2, 3, 3, 8))[0], along(x.shape, axis)[1]
    return x, d.index(size, d.spoil(shape)), axis, broadcast


@draws("take_along_axis")
def take_along_axis(d):
    x, index, axis, broadcast = along_axis(d)
    return Call(x, index, axis, broadcast=broadcast)


@draws("put_along_axis[_]")
def put_along_axis(d):
    x, index, axis, broadcast = along_axis(d)
    x = d.array(x.shape, x.dtype)
    reduce = d.pick("assign", "add", "mul", "mean", "amin", "amax")
    values = value_for(d, x, index.shape)
    return Call(x, index, values, axis, reduce=reduce, include_self=d.flag(), broadcast=broadcast)


@draws("take")
def take(d):
    x, mode = data(d), d.pick("raise", "wrap", "clip")
    return Call(x, d.index(x.values.size * (1 if mode == "raise" else 3), d.shape(0, 2)), mode)


@draws("index_sample")
def index_sample(d):
    x = data(d, 2, 2)
    return Call(x, d.index(x.shape[1], d.spoil((x.shape[0], d.size())), negative=d.chance(0.2)))


@draws("embedding")
def embedding(d):
    table = d.array(d.shape(2, 2), d.dtype("f"))
    index = d.index(table.shape[0], d.shape(0, 2), negative=d.chance(0.2))
    return Call(index, table, padding_idx=d.pick(None, None, 0, -1))


def masked(d):
    x = data(d)
    return x, d.mask(d.broadcastable(x.shape))


draws("masked_select")(lambda d: Call(*masked(d)))


@draws("masked_fill[_]")
def masked_fill(d):
    x, mask = masked(d)
    return Call(x, mask, value_for(d, x, d.pick((), (), d.broadcastable(x.shape))))


@draws("masked_scatter[_]")
def masked_scatter(d):
    x, mask = masked(d)
    return Call(x, mask, d.array((1,) if d.chance(0.05) else x.shape, x.dtype))


def value_for_subscript(d, x, subscript):
    try:
        shape = x.values[Call(*subscript).map(lambda array: array.values)[0]].shape
    except IndexError:
        shape = ()
    return value_for(d, x, d.broadcastable(shape))


@draws("index_put[_]")
def index_put(d):
    x, shape = data(d, 1), tuple(min(size, 7) for size in d.shape(1, 2))
    leading = x.shape[: d.integer(1, x.ndim)]
    indices = [d.index(size, d.broadcastable(shape)) for size in leading]
    indices = [d.mask(d.spoil(leading))] if d.chance(0.25) else indices
    return Call(x, indices, value_for_subscript(d, x, indices), accumulate=d.flag())


def subscript_of(d, shape):
    items, sizes, index_shape = [], list(shape), tuple(min(size, 4) for size in d.shape(0, 2))
    while sizes and d.chance(0.9):
        kind = d.pick(*["slice"] * 6, *["integer", "array"] * 4, "mask", "mask", "other", "...")
        if kind == "slice":
            start, stop = (d.pick(None, d.integer(-6, 6), None) for _ in range(2))
            items.append(slice(start, stop, d.pick(None, None, None, 1, 2, 3, -1, -2)))
        elif kind == "integer":
            items.append(int(d.index(sizes[0], ()).values))
        elif kind == "array":
            items.append(d.index(sizes[0], d.broadcastable(index_shape)))
        elif kind == "mask":
            rank = d.integer(1, len(sizes))
            items.append(d.mask(d.spoil(sizes[:rank])))
            del sizes[: rank - 1]
        else:
            items.append(... if kind == "..." else d.pick(None, None, None, True, False))
            del sizes[: d.integer(0, len(sizes)) if kind == "..." else 0]
            continue
        del sizes[0]
    return tuple(items)


@draws("getitem")
def getitem(d):
    x = data(d, 0, 4)
    return Call(x, subscript_of(d, x.shape))


@draws("setitem")
def setitem(d):
    x, subscript = getitem(d).args
    return Call(x, subscript, value_for_subscript(d, x, subscript))
