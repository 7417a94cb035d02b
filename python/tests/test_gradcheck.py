"""The gradient checker on its corpus, and what is particular to Python."""

import inspect
import math

import numpy as np
import pytest

import tapegrad as tg
from gradcheck_corpus.awkward import AWKWARD
from gradcheck_corpus.cases import doubled
from gradcheck_corpus.planted import PLANTED

both_modes = pytest.mark.parametrize("fast", [False, True], ids=["full", "fast"])


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


@both_modes
def test_awkward_functions_pass_and_their_doubled_twins_fail(fast):
    assert len(AWKWARD) >= 60
    for case in AWKWARD:
        report = tg.gradcheck(case.function, case.inputs, fast=fast)
        assert report, f"{case.name}: {report}"
        twin = tg.gradcheck(doubled(case).function, case.inputs, fast=fast)
        assert (twin.verdict, twin.op) == ("wrong_gradient", "doubled"), f"{case.name}: {twin}"


@both_modes
def test_planted_bugs_are_caught_and_named(fast):
    assert len(PLANTED) >= 60
    for case in PLANTED:
        report = tg.gradcheck(case.function, case.inputs, fast=fast)
        shown = f"{case.name}: {report}"
        assert report.verdict in ("wrong_gradient", "not_finite"), shown
        assert report.op.split(" on ")[0] == case.op, shown
        assert case.op or "the cause" in report.diagnosis, shown
        assert (case.form or "") in report.diagnosis.replace("transposed", "transpose"), shown


def test_the_report_gives_lines_of_python():
    twice = tg.CustomOp("twice", lambda _, x: 2 * x, lambda _, gradient: gradient)
    x = tg.tensor([0.5, 1.5])
    lines = []

    def with_op(x):
        lines.append(here()) or (y := twice(x))
        return y.sin()

    def with_hook(x):
        lines.append(here()) or x.register_hook(lambda gradient: -gradient)
        return x.sin()

    def with_numpy(x):
        return lines.append(here()) or x * tg.tensor(np.cos(x.numpy()))

    assert tg.gradcheck(with_op, x).site == lines[-1]
    assert tg.gradcheck(with_hook, x).site == lines[-1]
    assert "the cause is" in tg.gradcheck(with_numpy, x).diagnosis
    assert lines[-1] in tg.gradcheck(with_numpy, x).diagnosis


def test_an_error_marks_the_domain_but_an_interrupt_stops_the_check():
    def log_of(error):
        def forward(context, x):
            if x.item() <= 0:
                raise error
            context.x = x.item()
            return tg.tensor([math.log(context.x)], tg.float64)

        return tg.CustomOp("log", forward, lambda context, gradient: gradient / context.x)

    def near_the_edge(op):
        return tg.gradcheck(lambda x: op(x - 1), tg.tensor([1 + 1e-9], tg.float64))

    assert near_the_edge(log_of(ValueError))
    with pytest.raises(KeyboardInterrupt):
        near_the_edge(log_of(KeyboardInterrupt))


def test_keywords():
    def faint(x):
        return 1e-7 * x * x.detach()

    x = tg.tensor([3.0])
    assert tg.gradcheck(faint, x).verdict == "wrong_gradient"
    assert tg.gradcheck(faint, x, adaptive=False)
    assert tg.gradcheck(lambda x: 1e18 + x.sin(), x).verdict == "inconclusive"
    assert tg.gradcheck(tg.sin, x, fast=True).sensitivity > 0

    seen = set()
    assert tg.gradgradcheck(lambda x: seen.add(x.dtype) or x.sin(), x, dtype="float32")
    assert tg.gradcheck(tg.nn.Linear(1, 2), x, dtype=tg.float32)
    assert tg.check_gradient(lambda x: seen.add(x.dtype) or np.sin(x), np.cos, 3, dtype=np.float32)
    assert seen == {tg.float32, np.dtype(np.float32)}
    with pytest.raises(tg.DTypeError, match="gradcheck: dtype is Int64"):
        tg.gradcheck(tg.sin, x, dtype=tg.int64)


def test_check_op_finds_what_a_numpy_kernel_gets_wrong():
    def outcomes(forward):
        op = tg.CustomOp(
            "twice",
            lambda _, x: tg.tensor(forward(x.numpy())),
            lambda _, gradient: tg.tensor(2 * gradient.numpy()),
            once_differentiable=True,
        )
        report = tg.check_op(op, tg.arange(6.0).reshape((2, 3)))
        found = {each.name: each.outcome for each in report.checks if each.outcome != "passed"}
        assert bool(report) == ("failed" not in found.values()) == ("FAILED" not in str(report))
        assert found.pop("second order") == found.pop("forward mode") == "skipped"
        return found

    def refusing(x):
        if x.size == 0:
            raise ValueError("it needs elements")
        return 2 * x

    assert outcomes(lambda x: 2 * x) == {}
    assert outcomes(lambda x: 2 * x.ravel("K").reshape(x.shape)) == {"strided inputs": "failed"}
    assert outcomes(lambda x: np.multiply(x, 2, out=x))["inputs unchanged"] == "failed"
    assert outcomes(lambda x: x.size / x.size * 2 * x) == {"empty inputs": "failed"}
    assert outcomes(refusing) == {"empty inputs": "skipped"}
    assert tg.check_op(tg.matmul, [tg.randn((2, 3)), tg.randn((3, 2))])
