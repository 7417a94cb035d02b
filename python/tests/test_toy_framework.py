"""examples/toy_framework trains, and computes what PyTorch does."""

import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import toytorch
import train_graph_net


def test_the_example_learns():
    graph, model = (
        train_graph_net.Graph(toytorch.float32),
        train_graph_net.GraphNet(toytorch.float32),
    )
    assert train_graph_net.accuracy(model, graph) < 0.6
    train_graph_net.train(model, graph)
    assert train_graph_net.accuracy(model, graph) > 0.9


@pytest.mark.parametrize("old", [np.int64(2**60 + 1), np.float64(1 + 2**-50)])
def test_scatter_add_keeps_the_old_values_and_all_64_bits(old):
    x = toytorch.tensor(np.full((2, 3), old))
    x.scatter_add_(1, toytorch.tensor([[2, 2]]), toytorch.tensor(np.ones((2, 2), old.dtype)))
    assert_array_equal(x.numpy(), np.array([[old, old, old + 2], [old] * 3]), strict=True)


def index_and_write(torch, dim):
    random = np.random.default_rng(dim % 3)
    x, source = (torch.tensor(random.normal(size=(3, 3, 3)), requires_grad=True) for _ in "ab")
    index = torch.tensor(random.integers(3, size=(2, 3, 2)))
    y = x.clone().index_copy_(dim, torch.tensor([2, 0, 1]), source * x)
    y.scatter_add_(dim, index, source[:2, :, :2])
    y[y > 1] = 0.5
    y[[0, 2]] *= 2
    y[1, [0, 1], [2, 0]] = source[0, 0, :2]
    (y.gather(dim, index).tanh().sum() + y.sum()).backward()
    return [y.detach().numpy(), x.grad.numpy(), source.grad.numpy()]


@pytest.mark.peers
@pytest.mark.parametrize("dim", range(-3, 3))
def test_indexing_along_any_dim_matches_pytorch(dim):
    import torch

    assert_allclose(index_and_write(toytorch, dim), index_and_write(torch, dim), rtol=1e-12)


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fifty_losses_match_pytorch(dtype, monkeypatch):
    import torch

    monkeypatch.setitem(sys.modules, "toytorch", torch)
    on_torch = runpy.run_path(train_graph_net.__file__)
    ours = train_graph_net.GraphNet(getattr(toytorch, dtype))
    theirs = on_torch["GraphNet"](getattr(torch, dtype))
    theirs.load_state_dict({n: torch.tensor(p.numpy()) for n, p in ours.named_parameters()})

    losses = train_graph_net.train(ours, train_graph_net.Graph(getattr(toytorch, dtype)), 50)
    expected = on_torch["train"](theirs, on_torch["Graph"](getattr(torch, dtype)), 50)
    print(f"{dtype}: losses differ by at most {np.abs(np.subtract(losses, expected)).max():.1e}")
    assert_allclose(losses, expected, rtol=0, atol=1e-5)
