"""Backward, guards, hooks, custom ops, gradcheck and the profiler."""

import inspect
import json
import operator
import threading
import traceback

import pytest

import tapegrad as tg

pytestmark = pytest.mark.usefixtures("no_leaks")


def leaf(*values):
    return tg.tensor(values, tg.float64, requires_grad=True)


def test_grad_is_none_and_then_the_stored_gradient():
    x = leaf(1, 2)
    assert x.grad is None
    (x * x).backward([1, 10])
    x.grad[0] = 5
    x.grad *= 2
    assert x.grad.tolist() == [10, 80]
    x.grad = None
    assert not x.has_grad()


def test_higher_derivatives_and_unused_inputs():
    x, unused = leaf(2), leaf(0)
    first, nothing = tg.grad(x**3, [x, unused], create_graph=True, allow_unused=True)
    assert (first.item(), nothing, tg.grad(first, x)[0].item()) == (12, None, 12)


def test_a_lookup_gives_a_gradient_of_rows():
    table = tg.zeros((100_000, 2), requires_grad=True)
    table[[7, 7]].sum().backward()
    rows, values = tg.row_grad(table)
    assert (rows.tolist(), values.tolist()) == ([7], [[2, 2]])


def test_guards_nest_decorate_and_stay_on_their_thread():
    seen = []

    @tg.no_grad()
    def unrecorded():
        seen.append(tg.is_grad_enabled())
        with tg.enable_grad():
            seen.append(tg.is_grad_enabled())
        thread = threading.Thread(target=lambda: seen.append(tg.is_grad_enabled()))
        thread.start()
        thread.join()
        raise KeyError

    with pytest.raises(KeyError):
        unrecorded()
    assert seen == [False, True, True]
    assert tg.is_grad_enabled()


WRITES = [
    lambda y: operator.setitem(y, 0, 1),
    lambda y: operator.imul(y, 2),
    lambda y: operator.ipow(y, 2),
    lambda y: y[1:].index_fill_([0], 0, 3),
]


@pytest.mark.parametrize("write", WRITES)
def test_the_in_place_error_gives_the_python_line(write):
    y = leaf(1, 2).exp()
    write(y)
    line = inspect.getsourcelines(write)[1]
    with pytest.raises(tg.AutogradError, match=rf"(?s)exp.*test_autograd\.py:{line}\b"):
        y.sum().backward()


def test_an_optimizers_write_is_blamed_on_its_caller():
    x = leaf(1, 2)
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    tg.optim.SGD([x]).step()
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(tg.AutogradError, match=rf"test_autograd\.py:{line}\b"):
        loss.backward()


@pytest.mark.parametrize("write", WRITES)
def test_preserve_saved_makes_the_write_legal(write):
    @tg.preserve_saved()
    def overwrite(x):
        y = x.exp()
        write(y)
        return y

    assert tg.gradcheck(overwrite, leaf(1, 2))


def test_detect_anomaly_names_the_op():
    with tg.detect_anomaly(), pytest.raises(tg.AutogradError, match="sqrt"):
        leaf(-1).sqrt()


def test_hooks_watch_replace_and_come_off():
    x, seen = leaf(1), []
    x.register_hook(lambda gradient: seen.append(gradient.item()))
    doubling = x.register_hook(lambda gradient: gradient * 2)
    (x * 3).backward()
    doubling.remove()
    (x * 5).backward()
    assert (seen, x.grad.item()) == ([3, 5], 11)
    x.register_hook(lambda gradient: 1)
    with pytest.raises(tg.DTypeError, match="hook"):
        (x * 1).backward()


class Unusual(BaseException):
    pass


def copy_of(context, x):
    return x.clone()


def through_hook(x, fail):
    y = x * 2
    y.register_hook(fail)
    y.backward()


@pytest.mark.parametrize("kind", [Unusual, KeyboardInterrupt, StopIteration, tg.ShapeError])
@pytest.mark.parametrize(
    "reach",
    [
        through_hook,
        lambda x, fail: (x + tg.CustomOp("op", copy_of, fail)(x)).backward(),
        lambda x, fail: tg.CustomOp("op", fail, copy_of)(x),
        lambda x, fail: tg.gradcheck(fail, x),
        lambda x, fail: tg.gradcheck(tg.CustomOp("op", copy_of, fail), x),
    ],
)
def test_an_exception_arrives_intact(reach, kind):
    raised = []

    def fail(*arguments):
        raised.append(kind("mine"))
        raise raised[0]

    x = leaf(1)
    try:
        reach(x, fail)
    except kind as error:
        assert error is raised.pop()
        assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    else:
        pytest.fail("nothing was raised")
    assert x.grad is None
    assert tg.is_grad_enabled()


def power(slope_error=0):
    def forward(context, x, *, exponent):
        context.save_for_backward(x, None)
        context.exponent = exponent
        return x**exponent

    def backward(context, gradient):
        x, _ = context.saved_tensors
        return gradient * (context.exponent * x ** (context.exponent - 1) + slope_error)

    return lambda x: tg.CustomOp("power", forward, backward)(x, exponent=3)


def test_a_custom_op_has_two_derivatives():
    assert power()(leaf(2)).item() == 8
    assert tg.gradcheck(power(), leaf(1, 2))
    assert tg.gradgradcheck(power(), leaf(1, 2))


def test_gradcheck_reports_a_wrong_backward():
    report = tg.gradcheck(power(slope_error=1), leaf(2))
    assert not report
    assert (report.verdict, report.analytic, report.input.index) == ("wrong_gradient", 13, (0,))
    assert report.numerical == pytest.approx(12)


def test_a_custom_op_with_several_inputs_and_outputs():
    needs = []

    def backward(context, of_sum, of_difference):
        needs.extend([context.needs_grad(0), context.needs_grad(1)])
        return None, of_sum - of_difference

    op = tg.CustomOp("both", lambda context, a, b: (a + b, a - b), backward)
    b = leaf(1)
    _, difference = op(tg.ones(1, tg.float64), b)
    assert "both" in tg.to_graphviz(difference)
    difference.backward()
    assert (needs, b.grad.item()) == ([False, True], -1)


def test_the_profiler_counts_the_calls_in_its_block(tmp_path):
    x = leaf(1)
    with tg.profiler() as profile:
        x.exp().exp().backward()
    x.exp()
    calls = {(op.name, op.backward): op.calls for op in profile.ops()}
    assert calls["exp", False] == calls["exp", True] == 2
    assert "exp" in profile.table()
    profile.save_chrome_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text()) == json.loads(profile.chrome_trace())
    with pytest.raises(tg.ValueError, match="with"):
        tg.profiler().table()
