"""The default dtype as Python sees it."""

import pickle

import numpy as np
import pytest

import tapegrad as tg
from tapegrad import nn


@pytest.fixture(params=["float16", "bfloat16", "float64"])
def dtype(request):
    tg.set_default_dtype(request.param)
    yield getattr(tg, request.param)
    tg.set_default_dtype(tg.float32)


def made_by(library):
    n = library.arange(3)
    return [
        *(library.tensor(data) for data in (0.5, [1, 0.5], [], [[True, 0.5]])),
        *(make((2,)) for make in (library.empty, library.zeros, library.ones)),
        *(make((2,)) for make in (library.rand, library.randn)),
        library.full((2,), 0.5),
        library.arange(1.5),
        library.linspace(0, 1, 3),
        library.eye(2),
        n / 2,
        n * 0.5,
        n.exp(),
        library.where(n > 0, 1.0, 0.5),
    ]


def test_floats_and_factories_have_it(dtype):
    assert tg.get_default_dtype() is dtype
    others = [tg.one_hot([0, 1], 2), tg.exp([1.0]), tg.exp(1.0), tg.arange(1) + [0.5]]  # noqa: RUF005
    assert {x.dtype for x in made_by(tg) + others} == {dtype}
    assert tg.tensor([1j]).dtype is (tg.complex128 if dtype is tg.float64 else tg.complex64)
    assert "dtype" not in repr(tg.ones(1))
    assert "float32" in repr(tg.ones(1, tg.float32)).lower()


def test_what_has_a_dtype_keeps_it(dtype):
    x = tg.tensor(np.ones(2, "float32"))
    for kept in x, x * 0.5, x * [0.5, 1], pickle.loads(pickle.dumps(x)):
        assert kept.dtype is tg.float32


def test_a_list_is_rounded_once(dtype):
    assert tg.tensor([0.1]).item() == tg.tensor(np.array([0.1])).to(dtype).item()


def test_new_layers_have_it(dtype):
    layers = [nn.Linear(2, 2), nn.Conv2d(1, 1, 1), nn.Embedding(2, 2), nn.EmbeddingBag(2, 2)]
    layers += [nn.LayerNorm(2), nn.BatchNorm1d(2), nn.MultiheadAttention(2, 1), nn.LSTM(2, 2)]
    for layer in layers:
        assert {x.dtype for x in layer.state_dict().values()} - {tg.int64} == {dtype}
    assert layers[0]([1.0, 2.0]).dtype is dtype


@pytest.mark.parametrize("bad", [tg.int64, tg.bool, tg.complex64, "double trouble", None])
def test_it_is_never_anything_but_floating(bad):
    with pytest.raises(tg.DTypeError, match="set_default_dtype"):
        tg.set_default_dtype(bad)
    assert tg.get_default_dtype() is tg.float32


@pytest.mark.peers
def test_pytorch_gives_the_same_dtypes(dtype):
    import torch

    torch.set_default_dtype(getattr(torch, dtype.name))
    try:
        assert [str(x.dtype) for x in made_by(torch)] == [
            f"torch.{x.dtype.name}" for x in made_by(tg)
        ]
    finally:
        torch.set_default_dtype(torch.float32)
