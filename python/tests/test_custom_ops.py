import numpy as np
import pytest

import tapegrad as tg


def cube_forward(context, x, scale=1):
    context.save_for_backward(x)
    return x * x * x * scale


def in_numpy(context, g):
    return tg.tensor(3 * g.numpy() * context.saved_tensors[0].numpy() ** 2)


def partly_in_numpy(context, g):
    return g * tg.tensor(3 * context.saved_tensors[0].numpy() ** 2)


def slope(y, x):
    return tg.grad(y, x, create_graph=True)[0]


@pytest.fixture
def x():
    return tg.tensor(np.array([2.0]), requires_grad=True)


@pytest.mark.parametrize("backward", [in_numpy, partly_in_numpy])
def test_a_second_derivative_through_numpy_warns_or_is_refused(x, backward):
    with pytest.warns(UserWarning, match="cube: its backward was not all recorded") as raised:
        assert slope(tg.CustomOp("cube", cube_forward, backward)(x) * x, x).item() == 32
    assert raised[0].filename == __file__

    first = slope(tg.CustomOp("cube", cube_forward, backward, once_differentiable=True)(x) * x, x)
    assert first.item() == 32
    with pytest.raises(tg.AutogradError, match="cube: it is once_differentiable"):
        first.backward()
    assert x.grad is None


@pytest.mark.filterwarnings("error")
def test_a_recorded_backward_is_silent(x):
    cube = tg.CustomOp("cube", cube_forward, lambda c, g: 3 * g * c.saved_tensors[0] ** 2)
    assert slope(slope(cube(x) + x * x, x), x).item() == 14
    twice = tg.CustomOp("twice", lambda c, x: 2 * x, lambda c, g: 2 * g)
    assert slope(slope(twice(x) + x * x, x), x).item() == 2


def test_a_tracked_keyword_warns(x):
    with pytest.warns(UserWarning, match="cube: the keyword scale"):
        tg.CustomOp("cube", cube_forward, in_numpy)(x, scale=x)


@pytest.mark.parametrize("convert", [lambda x: x, tg.Tensor.numpy])
def test_a_slope_kept_on_the_context_warns(x, convert):
    def forward(context, x):
        context.slope = convert(3 * x * x)
        return x * x * x

    y = tg.CustomOp("cube", forward, lambda context, g: g * context.slope)(x)
    with pytest.warns(UserWarning, match=r"cube: context\.slope"):
        slope(y * y, x)
