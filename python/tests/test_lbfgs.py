"""What Python adds to L-BFGS, and its results beside PyTorch's. tests/nn has the algorithm."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapegrad as tg
from tapegrad import nn, optim

pytestmark = pytest.mark.usefixtures("no_leaks")


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def closure_of(optimizer, loss_of, *arguments):
    def closure():
        optimizer.zero_grad()
        loss = loss_of(*arguments)
        loss.backward()
        return loss

    return closure


def start():
    return tg.tensor([-1.2, 1], tg.float64, requires_grad=True)


@pytest.mark.parametrize("as_returned", [lambda loss: loss, float, lambda x: np.float32(x.item())])
def test_a_closure_returns_a_tensor_or_a_number(as_returned):
    x = start()
    optimizer = optim.LBFGS([x], max_iter=100)
    closure = closure_of(optimizer, rosenbrock, x)
    with tg.no_grad():
        first = optimizer.step(lambda: as_returned(closure().detach()))
    assert first.item() == pytest.approx(24.2)
    assert_allclose(x.tolist(), [1, 1], atol=1e-5)


def test_it_solves_least_squares_as_numpy_does():
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(*shape, 2)) @ [1, 1j] for shape in [(30, 8), (30,)])
    x = tg.zeros(8, tg.complex128, requires_grad=True)
    optimizer = optim.LBFGS(x, max_iter=100, tolerance_change=0)
    optimizer.step(closure_of(optimizer, lambda: (tg.matmul(a, x) - b).abs().square().sum()))
    assert_allclose(x.tolist(), np.linalg.lstsq(a, b, rcond=None)[0], atol=1e-7)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_passes_through_and_undoes_the_trial(error):
    x, seen = start(), []

    def loss():
        seen.append(x.tolist())
        if len(seen) == 2:
            raise error
        return rosenbrock(x)

    optimizer = optim.LBFGS(x)
    with pytest.raises(error):
        optimizer.step(closure_of(optimizer, loss))
    assert x.tolist() == seen[0] != seen[1]


def test_mistakes_get_typed_errors():
    x = start()
    optimizer = optim.LBFGS(x)
    with pytest.raises(tg.ValueError, match=r"write step\(closure\)"):
        optimizer.step()
    with pytest.raises(tg.DTypeError, match=r"write step\(closure\)"):
        optimizer.step(rosenbrock(x))
    with pytest.raises(tg.ValueError, match="return the loss"):
        optimizer.step(lambda: rosenbrock(x).backward())
    with pytest.raises(tg.DTypeError, match="str"):
        optimizer.step(lambda: "1")
    with pytest.raises(tg.ValueError, match="one group"):
        optimizer.add_param_group(start())
    with pytest.raises(tg.ValueError, match="strong_wolfe"):
        optim.LBFGS(x, line_search_fn="armijo")
    with pytest.warns(UserWarning, match="no parameter got a gradient"):
        optimizer.step(lambda: rosenbrock(x).item())
    assert (x.tolist(), copy.deepcopy(optimizer).num_groups()) == ([-1.2, 1], 1)


@pytest.mark.parametrize("way", ["deepcopy", "pickle", "checkpoint"])
@pytest.mark.parametrize("search", ["strong_wolfe", None])
def test_a_copy_goes_on_with_the_same_bits(way, search, tmp_path):
    x = tg.linspace(-2, 2, 20).unsqueeze(1)

    def make():
        model = nn.Sequential(nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 1))
        return model, optim.LBFGS(model.parameters(), 0.5, 6, line_search_fn=search)

    def train(model, optimizer):
        optimizer.step(closure_of(optimizer, lambda: nn.mse_loss(model(x), x.sin())))
        return [parameter.tolist() for parameter in model.parameters()]

    original = make()
    before = train(*original)
    if way == "checkpoint":
        twin = make()
        nn.save_checkpoint(tmp_path / "run", *original)
        nn.load_checkpoint(tmp_path / "run", *twin)
    else:
        twin = pickle.loads(pickle.dumps(original)) if way == "pickle" else copy.deepcopy(original)
    assert train(*twin) == train(*original) != before


@pytest.mark.peers
def test_without_a_line_search_it_takes_the_steps_of_pytorch():
    import torch

    def path(library):
        x = library.tensor([0.5, -1, 2, 0.1], dtype=library.float64, requires_grad=True)
        weights = library.tensor([1, 2, 3, 4], dtype=library.float64)
        optimizer = library.optim.LBFGS([x], 0.5, 4, history_size=3, line_search_fn=None)
        closure = closure_of(optimizer, lambda: (weights * x.cosh()).sum())
        return [[optimizer.step(closure).item(), *x.tolist()] for _ in range(3)]

    assert_allclose(path(tg), path(torch), rtol=1e-10)


@pytest.mark.peers
@pytest.mark.parametrize("size", [2, 10, 100])
def test_it_needs_about_as_many_calls_as_pytorch(size):
    import torch

    def calls(library):
        x = library.tensor([-1.2, 1] * (size // 2), dtype=library.float64, requires_grad=True)
        options = {"max_iter": 2000, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
        optimizer, seen = library.optim.LBFGS([x], tolerance_grad=1e-5, **options), []
        optimizer.step(closure_of(optimizer, lambda: seen.append(0) or rosenbrock(x)))
        assert_allclose(x.tolist(), 1, atol=1e-4)
        return len(seen)

    assert calls(tg) <= 1.15 * calls(torch)
