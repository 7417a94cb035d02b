"""Master weights, optimizers of users' own, and the kind that checkpoints record."""

import copy
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import tapegrad as tg
from tapegrad import nn, optim

pytestmark = [pytest.mark.usefixtures("no_leaks"), pytest.mark.filterwarnings("error")]


class RMSprop(optim.CustomOptimizer):
    def __init__(self, parameters, lr=1e-2, alpha=0.99, eps=1e-8, momentum=0, **more):
        super().__init__(
            "RMSprop", parameters, lr=lr, alpha=alpha, eps=eps, momentum=momentum, **more
        )

    def initial_state(self, parameter, options):
        names = ["square_avg", "momentum_buffer"] if options.momentum else ["square_avg"]
        return dict.fromkeys(names, tg.zeros_like(parameter))

    def update(self, parameter, state, options, step):
        gradient = parameter.grad
        state["square_avg"] *= options.alpha
        state["square_avg"] += (1 - options.alpha) * gradient * gradient
        move = gradient / (state["square_avg"].sqrt() + options.eps)
        if options.momentum:
            move = state["momentum_buffer"] = options.momentum * state["momentum_buffer"] + move
        parameter -= options.lr * move


class Scripted(optim.CustomOptimizer):
    def __init__(self, start=lambda: {}, move=lambda *arguments: None):
        x = tg.ones(2, requires_grad=True)
        x.sum().backward()
        super().__init__("Scripted", x, lr=1, start=start, move=move)

    def initial_state(self, parameter, options):
        return options.start()

    def update(self, parameter, state, options, step):
        return options.move(self, parameter, state)


RULES = [optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad, RMSprop]


def listed(optimizer):
    return {name: x.tolist() for name, x in optimizer.state_dict().items()}


def follow_in_float32(rule, dtype, lib, reference):
    """The master copy, and what `reference` of `lib` makes of the same start and gradients."""
    x = tg.randn((5, 9), dtype).requires_grad_()
    wide = lib.tensor(x.detach().to(tg.float32).numpy(), requires_grad=True)
    ours, theirs = rule(x, 1e-3, master_weights=True), reference([wide], 1e-3)
    for _ in range(20):
        x.grad = tg.randn(x.shape, dtype)
        wide.grad = lib.tensor(x.grad.to(tg.float32).numpy())
        ours.step()
        theirs.step()
    master = ours.state_dict()["state.0.master"]
    assert x.tolist() == master.to(dtype).tolist()
    return master.numpy(), wide.detach().numpy()


@pytest.mark.parametrize("dtype", [tg.float16, tg.bfloat16])
@pytest.mark.parametrize("rule", RULES)
def test_master_weights_have_the_bits_of_float32(rule, dtype):
    np.testing.assert_array_equal(*follow_in_float32(rule, dtype, tg, rule))


@pytest.mark.peers
@pytest.mark.parametrize("dtype", [tg.float16, tg.bfloat16])
@pytest.mark.parametrize("rule", RULES)
def test_master_weights_follow_pytorch_in_float32(rule, dtype):
    import torch

    pair = follow_in_float32(rule, dtype, torch, getattr(torch.optim, rule.__name__))
    np.testing.assert_allclose(*pair, rtol=2e-6, atol=1e-7)


@pytest.mark.peers
def test_a_custom_rmsprop_matches_pytorch():
    import torch

    sides = []
    for lib in tg, torch:
        random = np.random.default_rng(0)
        table, rare = [
            lib.tensor(random.normal(size=n), requires_grad=True) for n in [(5000, 4), 4]
        ]
        if lib is tg:
            optimizer = RMSprop([table], alpha=0.9)
            optimizer.add_param_group([rare], lr=0.05, momentum=0.5)
        else:
            optimizer = torch.optim.RMSprop([table], alpha=0.9)
            optimizer.add_param_group({"params": [rare], "lr": 0.05, "momentum": 0.5})
        for step in range(12):
            optimizer.zero_grad()
            y = table[lib.tensor(random.integers(20, size=6))]
            (y * rare if step % 3 == 1 else y).sin().mean().backward()
            optimizer.step()
        sides.append(np.append(table.detach().numpy(), rare.detach().numpy()))
    np.testing.assert_allclose(*sides, rtol=1e-12)


def test_a_write_through_numpy_is_not_undone():
    x = tg.ones(2, tg.float16, requires_grad=True)
    optimizer = optim.SGD(x, 2**-14, master_weights=True)
    x.sum().backward()
    optimizer.step()
    x.detach().numpy()[1] = 4
    optimizer.step()
    assert listed(optimizer)["state.0.master"] == [1 - 2**-13, 4 - 2**-14]


@pytest.mark.parametrize("way", ["deepcopy", "pickle", "checkpoint"])
@pytest.mark.parametrize("rule", RULES)
def test_a_copy_goes_on_with_the_same_bits(rule, way, tmp_path):
    def build():
        model = nn.Linear(3, 2).to(tg.bfloat16)
        optimizer = rule(iter([model.weight]), 1e-3, master_weights=True)
        optimizer.add_param_group(model.bias, lr=0.1, master_weights=False)
        return model, optimizer

    def train(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            model(tg.ones((1, 3), tg.bfloat16)).sin().sum().backward()
            optimizer.step()
        return listed(optimizer), [x.tolist() for x in model.parameters()]

    original = build()
    original[1].set_lr(0.2, 1)
    original[1].set_lr_factor(0.5)
    train(*original)
    if way == "checkpoint":
        nn.save_checkpoint(tmp_path / "run", *original)
        nn.load_checkpoint(tmp_path / "run", *(twin := build()))
    else:
        twin = (
            copy.deepcopy(original) if way == "deepcopy" else pickle.loads(pickle.dumps(original))
        )
    expected = train(*original)
    del original
    assert train(*twin) == expected
    assert [name for name in expected[0] if "master" in name] == ["state.0.master"]


def test_optimizers_pickled_before_master_weights_load():
    """Never write the file again. It holds each rule after a step on a gradient of 1."""
    optimizers = pickle.loads(Path(__file__).with_name("old_optimizers.pickle").read_bytes())
    for old, rule in zip(optimizers, RULES[:4], strict=True):
        fresh = rule(tg.ones(1, requires_grad=True), 0.25)
        fresh.parameters()[0].sum().backward()
        fresh.step()
        for optimizer in old, fresh:
            x = tg.ones(1, tg.bfloat16, requires_grad=True)
            x.sum().backward()
            optimizer.add_param_group(x, master_weights=True)
            optimizer.step()
        assert listed(old) == listed(fresh)


def test_a_checkpoint_refuses_another_kind_but_not_a_subclass(tmp_path):
    class Logged(optim.Adam):
        pass

    model = nn.Linear(1, 1)
    nn.save_checkpoint(tmp_path / "run", model, optim.Adam(model.parameters(), 0.5))
    for rule, kind in (optim.AdamW, "AdamW"), (RMSprop, "custom RMSprop"):
        with pytest.raises(tg.FileError, match=f"of Adam, but the optimizer is {kind};"):
            nn.load_checkpoint(tmp_path / "run", model, rule(model.parameters()))
    nn.load_checkpoint(tmp_path / "run", model, logged := Logged(model.parameters()))
    assert logged.lr() == 0.5


def test_a_custom_optimizer_is_freed_without_the_collector():
    gc.disable()
    try:
        optimizer = Scripted()
        optimizer.step()
        reference = weakref.ref(optimizer)
        del optimizer
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ({"start": lambda: None}, tg.DTypeError, "return a dict"),
        ({"start": lambda: {"count": 0}}, tg.DTypeError, "type int"),
        ({"start": lambda: {0: tg.ones(1)}}, tg.DTypeError, "not a string"),
        ({"move": lambda self, x, state: x - 1}, tg.ValueError, "in place"),
        ({"move": lambda self, x, state: state.update(a=x)}, tg.ValueError, "'a' is not expected"),
        ({"move": lambda self, x, state: state["a"]}, KeyError, "a"),
        ({"move": lambda self, x, state: x @ tg.ones(3)}, tg.ShapeError, "^matmul"),
        ({"move": lambda self, x, state: self.step()}, tg.ValueError, "outside"),
        ({"move": lambda self, x, state: self.load_state_dict({})}, tg.ValueError, "outside"),
        ({"move": lambda self, x, _: self.add_param_group(x + 1)}, tg.ValueError, "outside"),
    ],
)
def test_a_mistake_in_a_rule_is_an_error_and_counts_no_step(script, error, words):
    optimizer = Scripted(**script)
    with pytest.raises(error, match=words):
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert listed(optimizer) == {"lr": [1], "lr_factor": 1, "state.0.step": 0}


def test_mistakes_in_setting_one_up():
    x = tg.ones(1, requires_grad=True)
    x.sum().backward()
    with pytest.raises(TypeError, match=r"derive from optim\.CustomOptimizer"):
        optim.Optimizer(x, lr=1)
    with pytest.raises(NotImplementedError, match="update"):
        optim.CustomOptimizer("Idle", x, lr=1).step()
    with pytest.raises(TypeError, match="no option beta"):
        RMSprop(x).add_param_group(tg.ones(1), beta=1)
    with pytest.raises(tg.ValueError, match="RMSprop: lr is -1"):
        RMSprop(x, lr=-1)
