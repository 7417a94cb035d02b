"""Forward mode, Jacobians, sparsity and per-sample gradients, through the binding."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapegrad as tg


def doubles(values):
    return tg.tensor(values, tg.float64)


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.stack([(f(x + step) - f(x - step)).ravel() / 2e-6 for step in steps], 1)


def ring(lib):
    def f(u):
        out = lib.sin(u) * lib.roll(u, 1)
        out[1:3] += u[0] ** 2
        return out

    return f


def test_jvp_takes_separate_arguments_and_none_for_a_constant():
    x, y = doubles([1, 2]), doubles([3, 4])
    result = tg.jvp(lambda a, b: (a * b, b.sum()), [x, y], [[1, 10], None])
    assert [t.tolist() for t in result.outputs] == [[3, 8], 7]
    assert [t.tolist() for t in result.tangents] == [[3, 40], 0]
    assert tg.jvp(tg.square, x, y).tangents[0].tolist() == [6, 16]


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_a_jacobian_and_a_hessian_match_differences_in_numpy(mode):
    x = np.linspace(0.1, 2, 6)
    assert_allclose(tg.jacobian(ring(tg), x, mode).numpy(), differences(ring(np), x), atol=1e-8)

    def energy(u):
        return ring(tg)(u).square().sum()

    expected = differences(lambda u: tg.jacobian(energy, u).numpy(), x)
    assert_allclose(tg.hessian(energy, x, mode=mode).numpy(), expected, atol=1e-7)
    assert_allclose(tg.hvp(energy, x, x).numpy(), expected @ x, atol=1e-7)


def test_a_sparse_jacobian_takes_its_own_pattern_or_two_lists():
    x = np.linspace(0.1, 2, 9)
    expected = differences(ring(np), x)
    pattern = tg.jacobian_pattern(ring(tg), x)
    assert isinstance(pattern, tg.SparsityPattern)
    for given in None, pattern, np.nonzero(expected), [p.tolist() for p in pattern]:
        rows, columns, values, passes = tg.sparse_jacobian(ring(tg), x, pattern=given)
        assert_allclose((rows.numpy(), columns.numpy()), np.nonzero(expected))
        assert_allclose(values.numpy(), expected[expected != 0], atol=1e-8)
        assert passes <= 4
    assert tg.sparse_hessian(lambda u: (u**3).sum(), [1.0, 2.0]).values.tolist() == [6, 12]
    with pytest.raises(tg.ValueError, match="lacks an entry"):
        tg.sparse_jacobian(ring(tg), x, pattern=([], []))


def test_per_sample_gradients_add_up_to_the_gradient():
    net = tg.nn.Sequential(tg.nn.Linear(3, 4), tg.nn.Tanh(), tg.nn.Linear(4, 1)).to(tg.float64)
    losses = net(tg.randn((5, 3), tg.float64))[:, 0] ** 2
    each = tg.per_sample_grad(losses, net.parameters())
    losses.sum().backward()
    for rows, parameter in zip(each, net.parameters(), strict=True):
        assert_allclose(rows.sum(0).numpy(), parameter.grad.numpy())


def test_strong_zero_is_a_keyword():
    x = doubles([-1, 4]).requires_grad_()
    tg.where(x > 0, x.sqrt(), 0).sum().backward(strong_zero=True)
    assert x.grad.tolist() == [0, 0.25]


def sine_forward(context, x):
    context.slope = np.cos(x.detach().numpy())
    return tg.tensor(np.sin(x.detach().numpy()))


def times_slope(context, incoming):
    return incoming * context.slope


def times_slope_in_numpy(context, incoming):
    return tg.tensor(np.asarray(incoming) * context.slope)


def test_a_custom_op_has_its_jvp_or_one_from_its_backward():
    x = doubles([0, 1])
    given = tg.CustomOp("sine", sine_forward, times_slope_in_numpy, jvp=times_slope_in_numpy)
    for op in tg.CustomOp("sine", sine_forward, times_slope), pickle.loads(pickle.dumps(given)):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert_allclose(tg.jacobian(op, x, "forward").numpy(), np.diag(np.cos([0, 1])))
    neither = tg.CustomOp("sine", sine_forward, times_slope_in_numpy)
    with pytest.raises(tg.AutogradError, match="sine: it has no jvp"):
        tg.jvp(neither, x, x)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_allclose(tg.jacobian(neither, x).numpy(), np.diag(np.cos([0, 1])))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: tg.jacobian(3, x), tg.DTypeError, "a callable"),
        (lambda x: tg.jacobian(lambda u: (u, u), x), tg.DTypeError, "tuple"),
        (lambda x: tg.jacobian(lambda u: None, x), tg.ValueError, "undefined"),
        (lambda x: tg.hessian(lambda u: None, x), tg.ValueError, "hessian"),
        (lambda x: tg.jacobian(tg.exp, x, mode="fwd"), tg.ValueError, "forward"),
        (lambda x: tg.sparse_jacobian(tg.exp, x, pattern=[[0]]), tg.DTypeError, "a pair"),
        (lambda x: tg.jvp(lambda u: {}["key"], x, x), KeyError, "key"),
        (lambda x: tg.CustomOp("op", print, print, jvp=1), tg.DTypeError, "jvp of op"),
    ],
)
def test_a_bad_call_says_why_and_leaves_the_guards(call, error, words):
    with tg.no_grad():
        with pytest.raises(error, match=words):
            call(doubles([1, 2]))
        assert not tg.is_grad_enabled()


@pytest.mark.peers
def test_a_network_has_torch_funcs_derivatives():
    import torch

    def net(lib, f, weights, x):
        image = f.max_pool2d(f.gelu(f.conv2d(x, weights[:36].reshape((4, 1, 3, 3)), padding=1)), 2)
        rows = f.layer_norm(image.reshape((-1, 4, 4)), (4,), weights[36:40], weights[40:44])
        mixed = lib.softmax(rows @ rows.swapaxes(1, 2), -1) @ rows
        return lib.logsumexp(mixed.reshape((-1, 16)) * weights[44:], 1)

    random = np.random.default_rng(0)
    w, x = random.normal(size=60), random.normal(size=(3, 1, 4, 4))

    def ours(weights):
        return net(tg, tg, weights, tg.tensor(x))

    def theirs(weights):
        return net(torch, torch.nn.functional, weights, torch.tensor(x))

    expected = torch.func.jacrev(theirs)(torch.tensor(w)).numpy()
    leaf = tg.tensor(w, requires_grad=True)
    for found in tg.jacobian(ours, w, "forward"), tg.per_sample_grad(ours(leaf), leaf)[0]:
        assert_allclose(found.numpy(), expected, atol=1e-11)
    expected = torch.autograd.functional.hessian(lambda w: theirs(w).sum(), torch.tensor(w))
    assert_allclose(tg.hessian(lambda w: ours(w).sum(), w).numpy(), expected.numpy(), atol=1e-10)
