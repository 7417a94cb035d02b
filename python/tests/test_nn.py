"""Modules, optimizers and checkpoints as Python objects. test_training_peers.py has the numbers."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.numpy

import tapegrad as tg
from tapegrad import nn


class Net(nn.Module):
    def __init__(self):
        self.scale = tg.ones(4, requires_grad=True)
        self.register_buffer("offset", tg.zeros(4))
        self.not_state = tg.zeros(1)
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Tanh(), nn.Dropout(0.25))
        self.memory = nn.GRU(4, 4)
        self.attention = nn.MultiheadAttention(4, 2)

    def forward(self, x):
        return self.attention(self.memory(self.body(x))[0]) * self.scale + self.offset


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(tg.randn((5, 3))).square().mean().backward()
        optimizer.step()


def values(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


def test_attributes_become_parameters_buffers_and_children():
    net = Net()
    parameters = dict(net.named_parameters())
    assert parameters["scale"] is net.scale
    assert parameters["attention.out_proj.bias"] is net.attention.out_proj.bias
    assert len(parameters) == 1 + 2 + 2 + 4 + 4
    assert [name for name, _ in net.named_buffers()][:2] == ["offset", "body.1.running_mean"]
    assert "not_state" not in net.state_dict()
    assert len(net.requires_grad_(False).parameters()) == len(parameters)


def test_tied_weights_are_one_parameter():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    [table] = model.parameters()
    np.testing.assert_allclose(model([2]).numpy(), (table[[2]] @ table.T).numpy(), rtol=1e-6)


def test_mode_and_dtype_reach_every_layer():
    net, x = Net().to(tg.float64), tg.randn((5, 3), tg.float64)
    assert {parameter.dtype for parameter in net.parameters()} == {tg.float64}
    assert not tg.array_equal(net(x), net(x))
    assert tg.array_equal(net.eval()(x), net(x))


def test_gradcheck_of_a_module_restores_it():
    net = Net().eval()
    before = values(net)
    report = tg.gradcheck(net, tg.randn((2, 3)))
    assert report
    assert report.checked == 8 * (6 + sum(parameter.numel() for parameter in net.parameters()))
    assert (values(net), net.scale.dtype, net.scale.grad) == (before, tg.float32, None)


def test_a_mismatched_state_is_named_and_changes_nothing():
    layer = nn.Linear(2, 2)
    before = values(layer)
    with pytest.raises(tg.ValueError) as caught:
        layer.load_state_dict({"weight": np.zeros((2, 2)), "extra": [1]})
    assert "bias" in str(caught.value)
    assert "extra" in str(caught.value)
    assert values(layer) == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_module_trains_by_itself(duplicate):
    net = Net()
    before, random_state = values(net), tg.default_generator().state()
    twin = duplicate(net)
    assert tg.default_generator().state() == random_state
    train(twin, tg.optim.SGD(twin.parameters(), 0.1), 2)
    assert values(net) == before
    tg.default_generator().set_state(random_state)
    train(net, tg.optim.SGD(net.parameters(), 0.1), 2)
    assert values(twin) == values(net) != before

    x = tg.randn((5, 3), tg.float64)
    assert tg.array_equal(duplicate(net.to(tg.float64).eval())(x), net(x))


def test_a_resumed_run_ends_with_the_same_bits(tmp_path):
    path, net, resumed = tmp_path / "run.safetensors", Net(), Net()
    optimizer, fresh = tg.optim.AdamW(net.parameters()), tg.optim.AdamW(resumed.parameters())
    train(net, optimizer, 3)
    nn.save_checkpoint(path, net, optimizer, {"step": 3})
    train(net, optimizer, 3)
    assert nn.load_checkpoint(path, resumed, fresh) == {"step": 3}
    train(resumed, fresh, 3)
    assert values(resumed) == values(net)
    assert len(safetensors.numpy.load_file(path)) > len(net.state_dict())


def test_groups_inherit_options_and_share_the_factor():
    a, b = tg.zeros(1, requires_grad=True), tg.zeros(1, requires_grad=True)
    optimizer = tg.optim.SGD([a], lr=1, momentum=0.5)
    optimizer.add_param_group([b], lr=2)
    optimizer.set_lr_factor(tg.optim.warmup_schedule(0, 4))
    (a + b).backward()
    optimizer.step()
    optimizer.step()
    assert (a.item(), b.item()) == (-2.5 / 4, -5 / 4)
    with pytest.raises(TypeError, match="betas"):
        optimizer.add_param_group([], betas=(0, 0))


def test_batches_deal_each_position_once_an_epoch():
    batches = nn.Batches(10, 4, seed=1)
    assert [len(batch) for batch in batches.epoch(1)] == [4, 4, 2]
    assert sorted(tg.concat(batches.epoch(1)).tolist()) == list(range(10))
    assert batches.at(batches.size()).tolist() == batches.epoch(1)[0].tolist()


def test_an_initialiser_refills_a_parameter():
    weight = nn.Linear(3, 3).weight
    assert nn.init.orthogonal_(weight, gain=2) is weight
    np.testing.assert_allclose((weight @ weight.T).numpy(), 4 * np.eye(3), atol=1e-5)
