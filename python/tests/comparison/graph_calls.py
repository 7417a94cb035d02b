"""Calls of the ops on graphs, segments and bags."""

import numpy as np

from comparison.calls import draws
from comparison.draw import Call, Graph


def ids(d, nodes, count):
    """Now and then one node gets most of them."""
    drawn = d.random.integers(nodes, size=count)
    if d.chance(0.2):
        drawn[d.random.random(count) < 0.7] = nodes - 1
    return drawn


def graph(d):
    sources = max(d.size(), 1)
    destinations, edges = d.pick(sources, max(d.size(), 1)), d.pick(d.size(), d.size(), 30)
    dtype = d.pick("int32", "int64")
    ends = (d.wrap(ids(d, nodes, edges), dtype) for nodes in (sources, destinations))
    return Graph(*ends, sources, destinations)


def row(d):
    return d.pick((), (d.size(),), (d.size(),), (d.integer(1, 3), d.size()))


def reduce(d):
    return d.pick("add", "mean", "amax", "amin")


def message(d):
    return d.pick("add", "sub", "mul", "div")


def operands(d, first_rows, second_rows):
    """Two whose rows broadcast. The second is never zero, since it may divide."""
    shape, dtype = row(d), d.dtype("f")
    rows = [tuple(d.pick(size, size, size, 1) for size in shape) for _ in range(2)]
    second = d.pick(rows[1], rows[1], (), rows[1][1:])
    x = d.array((first_rows, *rows[0]), dtype)
    return x, d.array((second_rows, *second), dtype, positive=True)


@draws("send_u_recv")
def send_u_recv(d):
    g = graph(d)
    return Call(d.array((g.sources, *row(d)), d.dtype("f")), g, reduce=reduce(d))


@draws("send_ue_recv")
def send_ue_recv(d):
    g = graph(d)
    return Call(*operands(d, g.sources, g.edges), g, message=message(d), reduce=reduce(d))


@draws("edge_dot")
def edge_dot(d):
    g = graph(d)
    return Call(*operands(d, g.sources, g.destinations), g)


draws("send_uv")(lambda d: Call(*edge_dot(d).args, message=message(d)))


@draws("edge_softmax")
def edge_softmax(d):
    g = graph(d)
    return Call(d.array((g.edges, *row(d)), d.dtype("f")), g)


@draws("segment_sum segment_mean segment_max segment_min segment_softmax")
def segments(d):
    x, g = edge_softmax(d).args
    return Call(x, g.destination, d.pick(None, g.destinations))


@draws("embedding_bag")
def embedding_bag(d):
    table, how = d.array((max(d.size(), 1), d.size()), d.dtype("f")), reduce(d)
    rows, bags = table.shape[0], max(d.size(), 1)
    shape = d.pick((bags, d.integer(1, 5)), (d.size(),))
    index, offsets = d.index(rows, shape, negative=False), None
    if len(shape) == 1:
        starts = np.sort(d.random.integers(shape[0] + 1, size=bags - 1))
        offsets = d.wrap([0, *starts], index.dtype)
    weights = d.array(shape, table.dtype) if how == "add" and d.flag() else None
    padding = d.pick(None, d.integer(-rows, rows - 1))
    return Call(index, table, reduce=how, offsets=offsets, weights=weights, padding_idx=padding)
