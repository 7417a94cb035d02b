"""recompute and free_early, as far as Python adds to them."""

import inspect
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tapegrad as tg
from tapegrad import nn

pytestmark = pytest.mark.usefixtures("no_leaks")


def plainly(f, inputs):
    return [f(*inputs)]


def test_a_model_trains_with_the_same_bits():
    def outcome(call, **options):
        tg.manual_seed(1)
        block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm(4), nn.Dropout(0.25), nn.Tanh())
        x = tg.randn((8, 4))
        for _ in range(3):
            (x,) = call(block, [x])
        x.square().sum().backward(**options)
        found = [p.grad for p in block.parameters()] + list(block.state_dict().values())
        return [tensor.tolist() for tensor in [*found, tg.rand(2)]]

    assert outcome(tg.recompute) == outcome(plainly)
    assert outcome(tg.recompute, free_early=True) == outcome(plainly)


def test_inputs_are_separate_arguments_and_outputs_a_list():
    a = tg.tensor([2.0], requires_grad=True)
    b = tg.tensor([3.0], requires_grad=True)
    product, square = tg.recompute(lambda x, y: (x * y, x * x), (a, b))
    assert [g.item() for g in tg.grad(product + square, [a, b], free_early=True)] == [7, 2]
    assert [y.item() for y in tg.recompute(tg.square, a)] == [4]
    assert tg.gradgradcheck(lambda x: tg.recompute(lambda y: (y * y).sin(), [x]), a)


def test_it_takes_custom_ops_fused_functions_and_guards():
    def forward(context, x):
        context.save_for_backward(x)
        return tg.from_dlpack(x.detach().numpy() ** 3)

    cube = tg.CustomOp("cube", forward, lambda context, g: 3 * context.saved_tensors[0] ** 2 * g)
    gate = tg.fuse(lambda x, y: x.sigmoid() * y)

    def f(x):
        with tg.no_grad():
            scale = x.abs().sum()
        return gate(cube(x / scale), x)

    x = tg.randn(5, requires_grad=True)
    found = tg.grad(tg.recompute(f, [x])[0].sum(), x)[0]
    assert found.tolist() == tg.grad(f(x).sum(), x)[0].tolist()


def test_errors_give_the_line_of_the_write():
    x = tg.ones(2, requires_grad=True)
    shift = tg.ones(2)
    (y,) = tg.recompute(lambda x: (x + shift).exp(), [x])
    line = inspect.currentframe().f_lineno + 1
    shift[0] = 2
    with pytest.raises(tg.AutogradError, match=f"setitem at .*test_recompute.py:{line} "):
        y.sum().backward()

    line = inspect.currentframe().f_lineno + 1
    (y,) = tg.recompute(lambda x: x.exp().add_(1), [x])
    with pytest.raises(tg.AutogradError, match=f"add_ at .*test_recompute.py:{line} "):
        y.sum().backward()


def test_a_variable_that_has_moved_on_is_caught():
    layers = [nn.Linear(2, 2) for _ in range(2)]
    x = tg.ones(2, requires_grad=True)
    for layer in layers:
        (x,) = tg.recompute(lambda x: layer(x).tanh(), [x])  # noqa: B023
    with pytest.raises(tg.AutogradError, match="variables that it captures"):
        x.sum().backward()

    (y,) = tg.recompute(lambda x: (layer(x) * random.random()).exp(), [tg.ones(2)])
    with pytest.raises(tg.AutogradError, match="Generator"):
        y.sum().backward()


def test_an_exception_in_the_second_run_reaches_the_caller():
    factors = {"x": 2}
    x = tg.zeros(1, requires_grad=True)
    (y,) = tg.recompute(lambda x: (x * factors["x"]).exp(), [x])
    factors.clear()
    with pytest.raises(KeyError):
        y.backward()
    factors["x"] = 2
    with ThreadPoolExecutor(1) as pool:
        pool.submit(y.backward).result()
    assert x.grad.item() == 2


def test_the_function_lives_until_backward():
    layer = nn.Linear(2, 2)
    alive = weakref.ref(layer)
    (y,) = tg.recompute(layer, [tg.ones(2)])
    del layer
    assert alive() is not None
    y.sum().backward()
    assert alive() is None


def test_bad_arguments():
    x = tg.ones(1, requires_grad=True)
    with pytest.raises(tg.DTypeError, match=r"recompute: f .*callable"):
        tg.recompute(3, [x])
    with pytest.raises(tg.DTypeError, match="recompute: its function gave a value of type str"):
        tg.recompute(lambda x: "y", [x])
    with pytest.raises(tg.ValueError, match="output 0"):
        tg.recompute(lambda x: None, [x])
    with pytest.raises(tg.ValueError, match="free_early"):
        (x * x).backward(retain_graph=True, free_early=True)
