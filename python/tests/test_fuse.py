"""What is Python's own about `fuse`. The formulas are tested in C++."""

import copy
import gc
import weakref

import numpy as np
import pytest

import tapegrad as tg


def test_it_takes_separate_tensors_and_agrees_with_numpy():
    gate = tg.fuse(lambda a, b: tg.where(a > 0, np.float32(2) * a * tg.exp(b), -b))
    a, b = tg.randn((300, 200), requires_grad=True), tg.randn((200,))
    y = gate(a, b)
    y.sum().backward()
    p, q = a.detach().numpy(), b.numpy()
    np.testing.assert_allclose(y.detach().numpy(), np.where(p > 0, 2 * p * np.exp(q), -q), 1e-5)
    np.testing.assert_allclose(a.grad.numpy(), (p > 0) * 2 * np.exp(q), 1e-5)
    assert tg.gradgradcheck(gate, [tg.tensor([0.5, -1.0], requires_grad=True), b[:2]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x > 0 else -x,
        lambda x: x * float(x),
        lambda x: x * x.tolist(),
        lambda x: x * float(x.numpy()),
        lambda x: x * len(str(x)),
    ],
)
def test_values_cannot_be_read(f):
    with pytest.raises(tg.ValueError, match="reads values"):
        tg.fuse(f)(tg.tensor(1.0))


def test_bad_arguments_and_results():
    with pytest.raises(tg.DTypeError, match="needs a callable"):
        tg.fuse(3)
    with pytest.raises(tg.DTypeError, match="argument 1 is a value of type float"):
        tg.fuse(tg.add)(tg.ones(2), 1.0)
    with pytest.raises(tg.DTypeError, match="where a Tensor is needed"):
        tg.fuse(lambda _: 1.0)(tg.ones(2))
    with pytest.raises(ZeroDivisionError):
        tg.fuse(lambda x: x * (1 / 0))(tg.ones(2))


def test_a_kept_tensor_escapes_but_garbage_does_not():
    kept = []
    with pytest.raises(tg.ValueError, match="escape"):
        tg.fuse(lambda x: kept.append(x) or x + 1)(tg.ones(2))

    def cube(x):
        def power(n):  # It refers to itself and to x, which makes a cycle.
            return x if n == 1 else x * power(n - 1)

        return power(3)

    assert tg.fuse(cube)(tg.tensor([2.0])).tolist() == [8.0]


def test_its_owner_can_be_copied_and_collected():
    class Scaler:
        def __init__(self):
            self.factor = 2
            self.fused = tg.fuse(self.scale)

        def scale(self, x):
            return x * self.factor

    scaler = Scaler()
    assert copy.deepcopy(scaler).fused(tg.ones(1)).tolist() == [2.0]
    alive = weakref.ref(scaler)
    del scaler
    gc.collect()
    assert alive() is None
