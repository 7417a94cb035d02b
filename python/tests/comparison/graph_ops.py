"""The ops on graphs and segments in a library that has a gather and a reducing scatter."""

import operator

MESSAGES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
SEGMENT_OPS = {"sum": "add", "mean": "mean", "max": "amax", "min": "amin"}


def aligned(*operands):
    """With the axes after the first matched from the last."""
    rank = max(x.ndim for x in operands)
    return [x.reshape((x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:])) for x in operands]


def needed(ids, count):
    return count if count is not None else int(ids.max()) + 1 if ids.shape[0] else 0


def composed(rows, reduced, exp):
    """`rows(x, ids)` gathers, and `reduced(x, ids, count, reduce)` scatters."""

    def send_u_recv(x, graph, reduce):
        source, destination, _, count = graph
        return reduced(rows(x, source), destination, count, reduce)

    def send_ue_recv(x, e, graph, message, reduce):
        source, destination, _, count = graph
        return reduced(MESSAGES[message](*aligned(rows(x, source), e)), destination, count, reduce)

    def send_uv(x, y, graph, message):
        return MESSAGES[message](*aligned(rows(x, graph[0]), rows(y, graph[1])))

    def edge_dot(x, y, graph):
        products = send_uv(x, y, graph, "mul")
        return products.sum(-1) if products.ndim > 1 else products

    def segment_softmax(x, ids, count):
        x, count = x * 1.0, needed(ids, count)
        largest = reduced(x.detach() if hasattr(x, "detach") else x, ids, count, "amax")
        powers = exp(x - rows(largest, ids))
        return powers / rows(reduced(powers, ids, count, "add"), ids)

    def segments(reduce):
        return lambda x, ids, count: reduced(x, ids, needed(ids, count), reduce)

    return {
        **{op.__name__: op for op in (send_u_recv, send_ue_recv, send_uv, edge_dot)},
        **{f"segment_{name}": segments(reduce) for name, reduce in SEGMENT_OPS.items()},
        "segment_softmax": segment_softmax,
        "edge_softmax": lambda x, graph: segment_softmax(x, graph[1], graph[3]),
    }
