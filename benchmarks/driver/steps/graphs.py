"""Steps on a graph with skewed degrees, and on bags of ids."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dialects import Dialect, Function, Jax, Parameters, Torch, TorchSparse
from .layers import affine, pair


@dataclass
class Edges:
    """In no order. Whatever a library can prepare from them, it prepares before it is timed."""

    source: NDArray[Any]
    destination: NDArray[Any]
    nodes: int
    weights: NDArray[Any]


def skewed(d: Dialect, count: int, size: int) -> NDArray[Any]:
    """Ids below `size`, of which a tenth get nearly half of the draws."""
    ranks = (size * d.random.random(count) ** 3).astype(int)
    return np.asarray(d.random.permutation(size)[ranks])


def random_edges(d: Dialect, nodes: int, edges: int) -> Edges:
    source, destination = skewed(d, edges, nodes), skewed(d, edges, nodes)
    weights = d.random.random(edges) / np.bincount(destination)[destination]
    return Edges(source, destination, nodes, weights.astype(np.float32))


class Fused:
    """tapegrad's ops."""

    def __init__(self, d: Dialect, edges: Edges) -> None:
        self.tg = d.lib
        self.graph = self.tg.Graph(edges.source, edges.destination, edges.nodes)
        self.weights = d.library.tensor(edges.weights, d.dtype)

    def spread(self, h: Any) -> Any:
        return self.tg.send_ue_recv(h, self.weights, self.graph, "mul")

    def attend(self, h: Any, left: Any, right: Any) -> Any:
        scores = self.tg.leaky_relu(self.tg.send_uv(left, right, self.graph), 0.2)
        shares = self.tg.edge_softmax(scores, self.graph)
        return self.tg.send_ue_recv(h, shares[..., None], self.graph, "mul")


class Scattered:
    """PyTorch's gather and scatter, on edges sorted by destination."""

    def __init__(self, d: Dialect, edges: Edges) -> None:
        order = np.lexsort((edges.source, edges.destination))
        self.d, self.nodes = d, edges.nodes
        self.source, self.destination, self.weights = (
            d.library.tensor(x[order], d.dtype)
            for x in (edges.source, edges.destination, edges.weights)
        )

    def across(self, ids: Any, x: Any) -> Any:
        """An index that repeats without a copy takes PyTorch's quickest kernels."""
        return ids.view(-1, *[1] * (x.ndim - 1)).expand(-1, *x.shape[1:])

    def rows(self, x: Any, ids: Any) -> Any:
        return x.gather(0, self.across(ids, x))

    def sums(self, x: Any) -> Any:
        zeros = x.new_zeros((self.nodes, *x.shape[1:]))
        return zeros.scatter_add(0, self.across(self.destination, x), x)

    def largest(self, x: Any) -> Any:
        lowest = x.new_full((self.nodes, *x.shape[1:]), -np.inf)
        return lowest.scatter_reduce(0, self.across(self.destination, x), x.detach(), "amax")

    def spread(self, h: Any) -> Any:
        return self.sums(self.rows(h, self.source) * self.weights[:, None])

    def attend(self, h: Any, left: Any, right: Any) -> Any:
        scores = self.rows(left, self.source) + self.rows(right, self.destination)
        scores = self.d.f.leaky_relu(scores, 0.2)
        powers = self.d.lib.exp(scores - self.rows(self.largest(scores), self.destination))
        shares = powers / self.rows(self.sums(powers), self.destination)
        return self.sums(self.rows(h, self.source) * shares[..., None])


class JaxScattered(Scattered):
    def __init__(self, d: Jax, edges: Edges) -> None:
        super().__init__(d, edges)
        self.jax = d.jax
        self.promises = {"indices_are_sorted": True, "mode": "promise_in_bounds"}

    def rows(self, x: Any, ids: Any) -> Any:
        return x.at[ids].get(mode="promise_in_bounds")

    def sums(self, x: Any) -> Any:
        return self.jax.ops.segment_sum(x, self.destination, self.nodes, **self.promises)

    def largest(self, x: Any) -> Any:
        x = self.jax.lax.stop_gradient(x)
        return self.jax.ops.segment_max(x, self.destination, self.nodes, **self.promises)


class Csr(Scattered):
    """With the transpose ready made, since PyTorch's own backward sorts the edges in each step."""

    def __init__(self, d: Dialect, edges: Edges) -> None:
        super().__init__(d, edges)
        torch, shape = d.lib, (self.nodes, self.nodes)

        def matrix(*ids: Any) -> Any:
            m = torch.sparse_coo_tensor(torch.stack(ids), self.weights, shape).to_sparse_csr()
            # MKL would narrow 64-bit indices in every product.
            ids = m.crow_indices().int(), m.col_indices().int()
            return torch.sparse_csr_tensor(*ids, m.values(), shape)

        def times(m: Any, x: Any) -> Any:
            out = x.new_empty(x.shape)
            return torch.addmm(out, m, x, beta=0, out=out)

        ahead, back = matrix(self.destination, self.source), matrix(self.source, self.destination)
        rules = {
            "forward": staticmethod(lambda _, x: times(ahead, x)),
            "backward": staticmethod(lambda _, grad: times(back, grad)),
        }
        self.product: Any = type("Product", (torch.autograd.Function,), rules)

    def spread(self, h: Any) -> Any:
        return self.product.apply(h)


def prepared(d: Dialect, edges: Edges) -> Fused | Scattered:
    if isinstance(d, Jax):
        return JaxScattered(d, edges)
    kind = Csr if isinstance(d, TorchSparse) else Scattered if isinstance(d, Torch) else Fused
    return kind(d, edges)


def convolution(d: Dialect, nodes: int, edges: int, width: int, classes: int) -> Function:
    graph = prepared(d, random_edges(d, nodes, edges))

    def loss(p: Parameters, x: Any, labels: Any) -> Any:
        h = d.f.relu(graph.spread(d.f.linear(x, *pair(p, "first"))))
        return d.f.cross_entropy(graph.spread(d.f.linear(h, *pair(p, "second"))), labels)

    p = affine(d, "first", width, width) | affine(d, "second", classes, width)
    data = [d.numbers(nodes, width), d.labels(nodes, count=classes)]
    return d.step(d.compiled(loss), p, data, "SGD")


def attention(d: Dialect, nodes: int, edges: int, heads: int, width: int, classes: int) -> Function:
    """A layer of several heads, then one of a single head."""
    graph = prepared(d, random_edges(d, nodes, edges))

    def layer(p: Parameters, name: str, x: Any, heads: int) -> Any:
        h = d.f.linear(x, *pair(p, name))
        left, right = (d.f.linear(h, p[f"{name}.{side}"]) for side in ("left", "right"))
        return graph.attend(h.reshape((nodes, heads, -1)), left, right).reshape((nodes, -1))

    def loss(p: Parameters, x: Any, labels: Any) -> Any:
        h = d.f.relu(layer(p, "first", x, heads))
        return d.f.cross_entropy(layer(p, "second", h, 1), labels)

    p: Parameters = {}
    for name, count, outputs in ("first", heads, width), ("second", 1, classes):
        p |= affine(d, name, outputs, width)
        p |= {f"{name}.{side}": d.numbers(count, outputs) for side in ("left", "right")}
    data = [d.numbers(nodes, width), d.labels(nodes, count=classes)]
    return d.step(d.compiled(loss), p, data, "SGD")


def bags(d: Dialect, rows: int, ids: int, count: int, width: int, classes: int) -> Function:
    """A linear classifier on the mean of each bag. Ids change from batch to batch, so nothing is
    prepared from them."""
    bag_of_id = np.sort(skewed(d, ids, count))
    offsets = np.searchsorted(bag_of_id, np.arange(count))

    def means(table: Any, index: Any, offsets: Any, bag_of_id: Any) -> Any:
        if isinstance(d, Jax):
            sums = d.jax.ops.segment_sum(table[index], bag_of_id, count, indices_are_sorted=True)
            return sums / d.lib.maximum(d.lib.diff(offsets, append=ids), 1)[:, None]
        sparse = {"sparse": True} if isinstance(d, TorchSparse) else {}
        return d.f.embedding_bag(index, table, offsets=offsets, **sparse)

    def loss(p: Parameters, labels: Any, *bags: Any) -> Any:
        return d.f.cross_entropy(d.f.linear(means(p["table"], *bags), *pair(p, "head")), labels)

    p = {"table": d.numbers(rows, width)} | affine(d, "head", classes, width)
    given = map(d.library.tensor, (skewed(d, ids, rows), offsets, bag_of_id))
    return d.step(d.compiled(loss), p, [d.labels(count, count=classes), *given], "SGD")
