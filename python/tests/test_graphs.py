"""Graph and EmbeddingBag as Python objects. test_comparisons.py checks the ops' values."""

import copy
import pickle

import numpy as np
import pytest

import tapegrad as tg

SOURCE, DESTINATION = [0, 1, 1], [2, 0, 2]


def sizes(graph):
    return graph.num_edges(), graph.num_sources(), graph.num_destinations()


def test_a_graph_takes_one_count_of_nodes_or_two():
    assert sizes(tg.Graph(SOURCE, DESTINATION, 4)) == (3, 4, 4)
    assert sizes(tg.Graph(SOURCE, np.int32(DESTINATION), nodes=4)) == (3, 4, 4)
    assert sizes(tg.Graph(SOURCE, DESTINATION, sources=2, destinations=3)) == (3, 2, 3)
    assert repr(tg.Graph([], [], 2, 3)) == "Graph(edges=0, sources=2, destinations=3)"
    for counts in {}, {"destinations": 3}, {"nodes": 3, "sources": 3}:
        with pytest.raises(tg.ValueError, match="number of nodes"):
            tg.Graph(SOURCE, DESTINATION, **counts)
    with pytest.raises(IndexError, match=r"Graph: destination\[0\] is 2"):
        tg.Graph(SOURCE, DESTINATION, 2)


def test_a_graph_is_made_once_and_used_only_then():
    with pytest.raises(tg.ValueError, match="never changes"):
        tg.Graph(SOURCE, DESTINATION, 3).__init__([], [], 1)
    with pytest.raises(tg.DTypeError, match="construct it first"):
        tg.send_u_recv([1.0], tg.Graph.__new__(tg.Graph))
    with pytest.raises(tg.DTypeError, match="needs a Graph"):
        tg.send_u_recv([1.0], ([0], [0]))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_carry_on_alike(copied):
    graph = copied(tg.Graph(SOURCE, DESTINATION, 2, 3))
    assert tg.send_u_recv([1.0, 10.0], graph).tolist() == [10, 0, 11]
    layer = tg.nn.EmbeddingBag(4, 2, "amax", padding_idx=0)
    assert copied(layer)([[0, 3]]).tolist() == [layer.weight[3].tolist()]


def test_an_empty_list_is_a_list_of_ids():
    assert tg.segment_sum(tg.ones((0, 2)), [], 1).tolist() == [[0, 0]]
    assert tg.ones((3, 2)).index_select([]).shape == (0, 2)


def test_a_bags_options_are_live_and_its_gradient_is_rows():
    layer = tg.nn.EmbeddingBag(100, 1)
    tg.nn.init.ones_(layer.weight)
    assert layer([5, 7, 5], [0, 0]).tolist() == [[0], [1]]
    layer.reduce = "add"
    layer([5, 7, 5], offsets=[0, 2], weights=[1.0, 2.0, 4.0]).sum().backward()
    rows, values = tg.row_grad(layer.weight)
    assert (rows.tolist(), values.tolist()) == ([5, 7], [[5], [2]])


GRAPH = tg.Graph(SOURCE, DESTINATION, 3)
KERNELS = {
    "send_u_recv": (["x", GRAPH], {"reduce": "amax"}),
    "send_ue_recv": (["x", "y", GRAPH], {"message": "div", "reduce": "mean"}),
    "send_uv": (["x", "y", GRAPH], {"message": "sub"}),
    "edge_dot": (["x", "y", GRAPH], {}),
    "edge_softmax": (["x", GRAPH], {}),
    **{
        f"segment_{name}": (["x", DESTINATION], {"count": 4})
        for name in ("sum", "mean", "max", "min", "softmax")
    },
    "embedding_bag": ([SOURCE, "x"], {"reduce": "amin", "offsets": [0, 2], "padding_idx": 0}),
}


@pytest.mark.parametrize("op", KERNELS)
def test_a_backward_kernel_gives_what_backward_does(op):
    named, options = KERNELS[op]
    leaves = {n: (tg.rand((3, 2)) + 1).requires_grad_() for n in "xy" if n in named}
    args = [leaves[arg] if isinstance(arg, str) else arg for arg in named]
    out = getattr(tg, op)(*args, **options)
    out_grad = tg.randn_like(out)
    found = getattr(tg, f"{op}_grad")(*args, out_grad, **options)
    found = [x for x in found if x is not None] if isinstance(found, tuple) else [found]
    expected = tg.grad([out], list(leaves.values()), [out_grad])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.detach(), theirs, atol=1e-6)
