"""What the benchmarks promise that needs no peer and no clock."""

import inspect
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import tapegrad as tg
from driver.contest import Bench, Pace, Side, Trial, agree, best_times, folded
from driver.library import Library
from driver.ops.operands import Operand, draw
from driver.ops.plan import cases
from driver.ops.report import sections
from driver.ops.timings import Timing, Timings
from driver.page import PAGE, fill_page
from driver.steps import derivatives, gaussian_process, gpt, graphs, resnet, small
from driver.steps.dialects import Dialect
from driver.steps.report import Figures, Results
from driver.steps.report import sections as step_sections

# Public functions and classes that do no arithmetic of their own on tensors.
NOT_OPS = """
    declare_write default_generator element_size empty_cache from_dlpack get_num_threads grad
    get_default_dtype set_default_dtype recompute jvp jacobian hessian hvp jacobian_pattern
    sparse_jacobian sparse_hessian per_sample_grad check_gradient check_jacobian check_op
    gradcheck gradgradcheck is_complex is_floating is_grad_enabled is_integer manual_seed
    memory_stats promote_types reset_peak_memory row_grad set_num_threads set_row_grad tensor
    ModuleList ModuleDict Identity Lambda
    to_graphviz cosine_schedule warmup_schedule Module Sequential Optimizer CustomOptimizer
"""
CASES = list(cases())


def public_ops():
    for module in tg, tg.nn, tg.nn.init, tg.optim:
        for name in getattr(module, "__all__", dir(module)):
            value = getattr(module, name)
            is_op = callable(value) and not name.startswith(("_", "load_", "save_"))
            if inspect.isclass(value):
                is_op = issubclass(value, (tg.nn.Module, tg.optim.Optimizer))
            if is_op and name not in NOT_OPS.split():
                yield name, value


def test_every_public_op_is_timed():
    """Give a new op a `timed` sample on its row, or a line in written_calls.py."""
    ops, timed = dict(public_ops()), {case.call.op for case in CASES}
    aliases = {name for name, op in ops.items() if any(op is ops.get(other) for other in timed)}
    assert {"exp", "add_", "LSTM", "Adam", "normal_"} <= ops.keys()
    assert {name for name in ops if name.removesuffix("_grad") not in timed} - aliases == set()


def test_every_family_is_timed_in_the_other_dtypes():
    families = {case.call.family for case in CASES}
    for dtype in "Float64", "Float16", "BFloat16":
        assert {case.call.family for case in CASES if case.dtype == dtype} == families


def test_no_two_cases_share_a_name():
    assert len({(case.call.label, case.dtype) for case in CASES}) == len(CASES)


def trials_of_each_call(library):
    """At the cached size, in its first dtype, and with backward if it has one."""
    bench = Bench(Library(library))
    firsts = {case.call.label: case for case in reversed(CASES) if case.call.size == "cached"}
    for case in firsts.values():
        call, dtype = case.call, case.dtype.lower()
        makers = call.makers(dtype, call.has_backward and "int" not in dtype, bench.library)
        yield call, dtype, [bench.try_out(make) for make in makers]


def test_our_side_of_every_call_runs_and_gives_finite_results():
    for call, dtype, [trial] in trials_of_each_call("tapegrad"):
        assert not trial.error and agree(trial, trial, dtype), (call.label, trial.error)


@pytest.mark.peers
def test_each_idiom_of_pytorch_computes_what_we_do():
    pairs = zip(trials_of_each_call("tapegrad"), trials_of_each_call("torch"), strict=True)
    differing = {
        call.op
        for (call, dtype, [ours]), (_, _, theirs) in pairs
        if not all(agree(ours, trial, dtype) and not trial.error for trial in theirs)
    }
    # PyTorch has no derivative of the first four, and the last takes no real numbers.
    assert differing == {"bincount", "floor_divide", "unique", "unique_all", "imag"}


def test_a_side_answers_from_its_own_process_and_reports_errors():
    call = next(case.call for case in CASES if case.call.op == "relu")
    with closing(Side("tapegrad")) as side:
        [trial] = side.ask("load", partial(call.makers, "float32", False))
        expected = folded(np.maximum(draw(call.operands["x0"], 0), 0))
        assert agree(trial, Trial("", [expected]), "float32")
        [trial] = side.ask("load", partial(call.makers, "complex64", False))
        assert trial.error.startswith("DTypeError: relu")


def test_patterns_of_operands():
    index = draw(Operand((5, 7), 0, 5, "indices", "distinct"), 0)
    assert all(len(set(column)) == 5 for column in index.T) and index.max() == 5
    a = draw(Operand((3, 40, 40), -1, 1, pattern="positive definite"), 0, is_complex=True)
    assert np.array_equal(a, a.conj().swapaxes(1, 2)) and np.linalg.eigvalsh(a).min() > 1


def test_results_that_differ_are_caught():
    def trial(*arrays):
        return Trial("", [None if x is None else folded(x) for x in arrays])

    x = draw(Operand((60, 60)), 0)
    assert agree(trial(x, None), trial(x * (1 + 1e-5), 0 * x), "float32")
    assert not agree(trial(x), trial(x * (1 + 1e-5)), "float64")
    for wrong in x.T, x.ravel(), 1.01 * x, np.where(x > 2.9, np.nan, x), abs(x) * np.inf, None:
        assert not agree(trial(x), trial(wrong), "float32")
    assert not agree(trial(x), trial(x, x), "float32")


class Scripted:
    def __init__(self, **times):
        self.times = times

    def ask(self, method, idiom, threads, seconds):
        return self.times[idiom].pop(0)


def test_the_fastest_idiom_counts_and_hopeless_ones_drop_out():
    ours, peer = Scripted(only=[3, 2, 4]), Scripted(a=[5, 5, 5], b=[6, 4, 6], slow=[50])
    teams = [(side, list(side.times)) for side in (ours, peer)]
    assert best_times(teams, 1, Pace(3, 0, 100)) == [(2, "only"), (4, "b")]


def test_both_sides_go_on_until_each_has_repeated_its_best():
    ours, peer = Scripted(only=[3, 3, 3, 2, 2, 1]), Scripted(only=[9, 5, 7, 5, 6, 1])
    teams = [(side, ["only"]) for side in (ours, peer)]
    assert best_times(teams, 1, Pace(2, 0, 100, spare_rounds=4)) == [(2, "only"), (5, "only")]


def timings_of(**ratios):
    rows = [
        Timing(op, "maths", op, "large", "Float32", "forward", 1, 1, r) for op, r in ratios.items()
    ]
    return Timings("A CPU.", rows)


def test_the_report_lists_the_worst_first_and_the_distribution():
    found = sections(timings_of(exp=8, log=0.5, sin=0.95, cos=4 / 0.95), worst=2)
    cells = [line.replace("|", " ").split() for line in found["Slowest calls"].splitlines()[2:]]
    assert [(line[0], line[-1]) for line in cells] == [("`log`", "**0.50**"), ("`sin`", "**0.95**")]
    line = found["All ops"].splitlines()[-1].replace("|", " ").split()
    assert line[:3] + line[6:] == ["all", "4", "2.00", "25.0%", "50.0%", "**0.50**", "`log`"]


def test_runs_add_up_on_one_machine_only(tmp_path):
    path = tmp_path / "new" / "ops.json"
    timings_of(exp=1, log=2).add_to(path)
    timings_of(log=3).add_to(path)
    assert Timings.load(path) == timings_of(exp=1, log=3)
    Timings("Another CPU.").add_to(path)
    assert Timings.load(path).rows == []


def test_publishing_fills_its_own_sections_alone(tmp_path):
    page, found = tmp_path / "page.md", sections(timings_of(exp=123), worst=1)
    page.write_text(PAGE.read_text())
    fill_page(found, page)
    assert all(
        f"<!-- {title} -->\n{found[title]}\n<!-- end -->" in page.read_text() for title in found
    )
    assert page.read_text().partition("## Method")[2] == PAGE.read_text().partition("## Method")[2]
    with pytest.raises(ValueError, match="not found"):
        fill_page({"No such section": ""}, page)


TINY_GPT = gpt.Gpt(layers=2, width=8, heads=2, symbols=11, positions=6)
TINY_STEPS = {
    "GPT": partial(gpt.training_step, model=TINY_GPT, batch=2, length=5, optimizer="AdamW"),
    "ResNet": partial(resnet.training_step, batch=4, side=40, width=2),
    "MLP": partial(small.mlp, batch=3, widths=(4, 5, 6)),
    "recurrence": partial(small.recurrence, length=3, batch=2, width=4),
    "convolution": partial(graphs.convolution, nodes=9, edges=30, width=4, classes=3),
    "attention": partial(graphs.attention, nodes=9, edges=30, heads=2, width=4, classes=3),
    "bags": partial(graphs.bags, rows=9, ids=30, count=5, width=4, classes=3),
}


def ours():
    return Dialect(Library("tapegrad"), "float64")


@pytest.mark.parametrize("name", TINY_STEPS)
def test_a_training_step_lowers_its_loss(name):
    run = TINY_STEPS[name](ours())
    (before, gradient), (after, _) = run(), run()
    assert after < before and gradient.any()


def test_the_derivative_workloads_give_what_their_names_say():
    assert derivatives.curve_fit(ours(), points=9)().shape == (9, 4)
    assert derivatives.net_jacobian(ours(), widths=(5, 4, 3))().shape == (3, 5)
    assert derivatives.time_steps(ours(), size=9, steps=2)().nonzero().shape[0] == 5 * 9
    for run in derivatives.regression(ours(), 7, 3), derivatives.rosenbrock(ours(), 3):
        assert run().shape == (3, 3) and run().allclose(run().T)
    assert derivatives.mlp_samples(ours(), batch=2, widths=(5, 3))()[0].shape == (2, 3, 5)
    assert derivatives.transformer_samples(ours(), TINY_GPT, 3, 4)()[1].shape == (3, 11, 8)


def test_the_likelihood_is_that_of_a_normal_distribution():
    loss, gradient = gaussian_process.likelihood(ours(), points=6, inputs=2, length=0.5)()
    twin = ours()
    x, y = twin.numbers(6, 2).numpy(), twin.numbers(6).numpy()
    kernel = np.exp(-2 * ((x[:, None] - x) ** 2).sum(-1)) + 0.09 * np.eye(6)
    expected = y @ np.linalg.solve(kernel, y) + np.log(np.linalg.det(2 * np.pi * kernel))
    assert loss.item() == pytest.approx(expected / 2) and gradient.all()


def test_a_token_is_decoded_again_and_again_at_one_position():
    run = gpt.decoded_token(ours(), TINY_GPT, cached=2)
    first = run()
    assert first.shape == (1, 1, 11) and first.array_equal(run())


def test_a_step_is_set_against_its_best_peer_and_16_bits_against_32():
    def row(ours, megabytes, **peers):
        return {name: Figures(t, megabytes << 20) for name, t in (peers | {"ours": ours}).items()}

    rows = {"MLP @1": row(2, 1, **{"PyTorch": 8, "jax.jit": 3}), "GPT-2 step @1": row(1, 50)}
    found = step_sections(Results("", rows | {"GPT-2 step, BFloat16 @1": row(1, 60)}), [1])
    assert "Mean ratio: 1.50 on 1 thread" in found["Whole steps"]
    assert "**120%**" in found["Peak memory of the models"]
    assert all(f"<!-- {title} -->" in PAGE.read_text() for title in found)
