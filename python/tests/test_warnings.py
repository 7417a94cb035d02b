import warnings

import numpy as np
import pytest

import tapegrad as tg


def test_a_warning_of_the_engine_names_the_calling_line_once():
    x, labels = tg.ones((300, 300)), tg.zeros((300, 1), tg.int64)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("default")
        for _ in range(3):
            assert tg.gather(x, labels, 1).shape == (300, 300)
    [warning] = raised
    assert warning.filename == __file__
    assert "take_along_axis" in str(warning.message)


@pytest.mark.filterwarnings("error")
def test_a_warning_can_be_made_an_error(no_leaks):
    with pytest.raises(UserWarning, match="gather: "):
        tg.gather(tg.ones((2, 2), requires_grad=True), [[0], [1]], 1)


LOSES_THE_GRADIENT = [
    (lambda x: tg.leaky_relu([-2.0], x[0]), "leaky_relu: negative_slope"),
    (lambda x: tg.elu([-2.0], x[:1]), "elu: alpha"),
    (lambda x: tg.norm([3.0, 4.0], ord=x[0]), "norm: ord"),
    (lambda x: tg.scaled_dot_product_attention(*[tg.eye(2)] * 3, scale=x[0]), "scale"),
    (lambda x: tg.nn.huber_loss([3.0], [0.0], delta=x[0]), "huber_loss: delta"),
    (lambda x: tg.tensor([x[0], x[1]]), "stack"),
    (lambda x: tg.tensor([[1.0, x[1]]], requires_grad=True), "stack"),
    (lambda x: tg.tensor(x), "clone"),
    (np.sin, "detach"),
    (np.asarray, "detach"),
    (np.mean, "detach"),
    (np.cumsum, "detach"),
    (np.ones(2).dot, "detach"),
    (lambda x: np.multiply(np.ones(2), x), "detach"),
    (lambda x: np.stack([x]), "detach"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("call", "cure"), LOSES_THE_GRADIENT)
def test_a_lost_gradient_is_warned_of_only_while_recording(call, cure, no_leaks):
    x = tg.tensor([0.5, 2], requires_grad=True)
    with pytest.warns(UserWarning, match=cure) as raised:
        result = call(x)
    assert {warning.filename for warning in raised} == {__file__}
    assert len({str(warning.message) for warning in raised}) == 1
    untracked = call(x.detach())
    with tg.no_grad():
        np.testing.assert_array_equal(call(x), result)
        np.testing.assert_array_equal(untracked, result)


@pytest.mark.filterwarnings("error")
def test_asking_for_the_values_is_silent():
    x = tg.tensor(0.5, requires_grad=True)
    assert x.item() == x.tolist() == x.numpy() == np.from_dlpack(x) == 0.5
    assert float(x) == 0.5
    assert complex(x) == 0.5
    assert f"{x:.1f}" == "0.5"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "call",
    [
        lambda s: tg.zeros(2).fill_(s),
        lambda s: tg.clip(tg.zeros(2), s, 9),
        lambda s: tg.masked_fill(tg.zeros(2), [True, True], s),
        lambda s: tg.stack([s, 1.0, s]),
    ],
)
def test_a_value_that_may_be_a_tensor_gets_its_gradient(call):
    s = tg.tensor(0.5, requires_grad=True)
    call(s).sum().backward()
    assert s.grad.item() == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda s: tg.full(2, s),
        lambda s: tg.linspace(0, s, 3),
        lambda s: tg.arange(s),
        lambda s: tg.pad(tg.ones(1), 1, value=s),
        lambda s: tg.ones(2) * [s, s],
    ],
)
def test_a_value_that_cannot_have_a_gradient_is_refused(call):
    with pytest.raises(tg.Error):
        call(tg.tensor(0.5, requires_grad=True))


def test_assigning_an_option_of_an_optimizer_is_warned_of():
    optimizer = tg.optim.SGD(tg.ones(1, requires_grad=True))
    with pytest.warns(UserWarning, match="constructor"):
        optimizer.momentum = 0.9
    with pytest.warns(UserWarning, match="set_lr"):
        optimizer.lr = 0.5


def test_an_option_that_a_subclass_assigns_in_vain_is_warned_of():
    class Heavy(tg.nn.Dropout):
        def __init__(self):
            super().__init__()
            self.p = 0.9

    with pytest.warns(UserWarning, match=r"Heavy: .* sets p .* keeps 0\.5") as raised:
        Heavy()
    assert [warning.filename for warning in raised] == [__file__]
