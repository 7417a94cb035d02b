"""Modules that were pickled before options were attributes load, and compute what they did then.

old_modules.pickle holds the result of `record()` under that package. Never write it again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tapegrad as tg
from tapegrad import nn

FIXTURE = Path(__file__).with_name("old_modules.pickle")


class TiedModel(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(3, 2, padding_idx=0)
        self.head = nn.Linear(2, 3, bias=False)
        self.head.weight = self.table.weight
        self.scale = tg.ones(3, requires_grad=True)
        self.register_buffer("offset", tg.ones(3))

    def forward(self, x):
        return self.head(self.table([0, 2]) + x) * self.scale + self.offset


class CausalConv(nn.Conv2d):
    def __init__(self):
        super().__init__(1, 1, (1, 2))
        self.padding = 1

    def forward(self, x):
        return super().forward(tg.concat([x[..., : self.padding], x], -1))


class ChainWithHead(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 2), nn.Tanh())
        self.head = nn.Linear(2, 1)


def observe(module, shape):
    tg.manual_seed(1)
    outputs = module(tg.randn(shape))
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    return {
        "outputs": tg.concat([y.flatten() for y in outputs]).tolist(),
        "parameters": [
            (name, x.dtype.name, x.requires_grad) for name, x in module.named_parameters()
        ],
        "buffers": [name for name, _ in module.named_buffers()],
        "state": list(module.state_dict()),
    }


def record():
    rows, image, sequence = (2, 2), (1, 1, 3, 3), (2, 2, 2)
    used_norm = nn.BatchNorm(2, eps=0.1, momentum=0.5)
    used_norm(tg.randn(rows))
    cases = {
        "Linear": (nn.Linear(2, 1).to(tg.float64).requires_grad_(False), rows),
        "Conv2d": (nn.Conv2d(2, 2, (1, 2), 2, 1, (1, 2), 2, False), (1, 2, 2, 3)),
        "Dropout": (nn.Dropout(0.25), image),
        "LayerNorm": (nn.LayerNorm([2], 0.1, bias=False), rows),
        "BatchNorm": (used_norm.eval(), rows),
        "BatchNorm untracked": (nn.BatchNorm(2, 0.1, 0.5, False, False), rows),
        "attention": (nn.MultiheadAttention(2, 2, batch_first=True, is_causal=True), sequence),
        "GRU": (nn.GRU(2, 1, bias=False, batch_first=True, bidirectional=True), sequence),
        "LSTM": (nn.LSTM(2, 1, 2, dropout=0.5), sequence),
        "MaxPool2d": (nn.MaxPool2d(2, 1, 1), image),
        "AvgPool2d": (nn.AvgPool2d(2, None, 1, count_include_pad=False), image),
        "Flatten": (nn.Sequential(nn.Flatten(0, 1), nn.LayerNorm((4, 2), 0, False)), sequence),
        "TiedModel": (TiedModel(), rows),
        "CausalConv": (CausalConv(), image),
        "ChainWithHead": (ChainWithHead(), rows),
    }
    activations = [nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.LogSigmoid(), nn.SiLU()]
    for layer in [*activations, nn.GELU(True), nn.ELU(0.5), nn.LeakyReLU(0.3)]:
        cases[type(layer).__name__] = layer, image
    return {
        name: (pickle.dumps(module, 4), shape, observe(module, shape))
        for name, (module, shape) in cases.items()
    }


CASES = pickle.loads(FIXTURE.read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_an_old_pickle_loads_whole_and_can_be_pickled_again(name):
    data, shape, expected = CASES[name]
    random_state = tg.default_generator().state()
    module = pickle.loads(data)
    assert tg.default_generator().state() == random_state
    assert not {"_recipe", "_op", "_options", "_layers"} & set(vars(module))
    for loaded in module, pickle.loads(pickle.dumps(module)):
        seen = observe(loaded, shape)
        np.testing.assert_allclose(seen["outputs"], expected["outputs"], rtol=1e-5, atol=1e-6)
        assert seen | {"outputs": None} == expected | {"outputs": None}


def test_the_options_of_an_old_pickle_are_live():
    dropout, leaky = (pickle.loads(CASES[name][0]) for name in ["Dropout", "LeakyReLU"])
    assert (dropout.p, leaky.negative_slope) == (0.25, 0.3)
    dropout.p, leaky.negative_slope = 0, 0.5
    assert leaky(dropout([-2.0] * 20)).tolist() == [-1] * 20


def test_a_pool_gains_the_options_that_its_pickle_lacks():
    windows = {"kernel_size": 2, "stride": None, "padding": 0}
    state = windows | {"_option_names": tuple(windows)}
    pool, with_its_own = nn.MaxPool2d.__new__(nn.MaxPool2d), nn.MaxPool2d.__new__(nn.MaxPool2d)
    pool.__setstate__(state)
    with_its_own.__setstate__(state | {"ceil_mode": True})
    x = tg.ones((1, 3, 3))
    assert (pool.dilation, pool.ceil_mode) == (1, False)
    assert pool(x).shape == with_its_own(x).shape == (1, 1, 1)
    pool.ceil_mode = True
    assert pool(x).shape == (1, 2, 2)
    restored_by_a_subclass = nn.MaxPool2d.__new__(nn.MaxPool2d)
    vars(restored_by_a_subclass).update(state)
    assert restored_by_a_subclass(x).shape == (1, 1, 1)


def test_a_subclass_that_restores_its_own_state():
    def restored(base, state):
        class Own(base):
            def __setstate__(self, state):
                vars(self).update(state)

        module = Own.__new__(Own)
        module.__setstate__(state)
        return module

    leaky = restored(nn.LeakyReLU, {"_op": "leaky_relu", "_options": (0.25,)})
    model = restored(nn.Sequential, {"_layers": [leaky], "0": leaky})
    assert model([-8.0, 8.0]).tolist() == [-2, 8]
