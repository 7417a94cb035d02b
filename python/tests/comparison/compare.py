"""Compares one op with one peer over many calls."""

import contextlib
import faulthandler
import functools
import importlib
import multiprocessing
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from comparison import in_tapegrad, reference
from comparison.case import Case
from comparison.differences import DIFFERENCES
from comparison.draw import Array, Call
from comparison.op_calls import calls_of, takes_an_index
from comparison.outcome import Outcome, aspects_that_differ, differing_gradients, run, same_values


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    differences: Counter = field(default_factory=Counter)
    failures: list[tuple[str, Case]] = field(default_factory=list)


@functools.cache
def library_of(peer):
    library = importlib.import_module(f"comparison.in_{peer}")
    # A peer imports more on its first backward, which each child process would otherwise repeat.
    call = Call(Array(np.ones(1), "float64"))
    call.op = "exp"
    run(library, call)
    return library


def our_cases(op, bfloat16):
    return [Case(call, run(in_tapegrad, call), Outcome()) for call in calls_of(op, bfloat16)]


def run_isolated(library, cases):
    """In child processes, since a peer may crash on a bad argument, which counts as a refusal.

    It may also damage its heap and go on, so a child ends after each call that could have.
    """

    def serve(pipe, first):
        faulthandler.disable()
        for case in cases[first:]:
            pipe.send(run(library, case.call))
            if library.TRUSTS_INDICES and is_risky(case):
                return

    outcomes, processes = [], multiprocessing.get_context("fork")
    while len(outcomes) < len(cases):
        receiver, sender = processes.Pipe(duplex=False)
        first = len(outcomes)
        child = processes.Process(target=serve, args=(sender, first))
        child.start()
        sender.close()
        with contextlib.suppress(EOFError):
            while True:
                outcomes.append(receiver.recv())
        child.join()
        assert child.exitcode <= 0, "the harness failed"
        # An earlier call may be to blame for a crash, so only a child's first call is.
        if child.exitcode < 0 and len(outcomes) == first:
            outcomes.append(Outcome(error=f"crashed with signal {-child.exitcode}"))
    return outcomes


def is_risky(case):
    if case.call.op in ("getitem", "setitem", "nll_loss") or case.multiplies_integer_batches():
        return True
    takes_index = takes_an_index(case.call.op)
    return takes_index and (case.ours.error or case.has_negative_index() or case.is_empty())


def unconfirmed(case):
    """What the reference and finite differences have against our outcome, if anything."""
    # The C++ tests check the gradients of a row's calls.
    if stated := case.call.expected:
        aspects = aspects_that_differ(
            Outcome(case.ours.error, case.ours.outputs), Outcome("", stated)
        )
        return f"the row gives {stated}" if aspects else None
    if case.ours.error:
        return None
    expected = run(reference, case.call)
    if expected.error:
        return f"NumPy cannot confirm ({expected.error})"
    if not same_values(case.ours.outputs, expected.outputs):
        return f"NumPy gives {expected.outputs}"
    if case.ours.gradient_error or case.verdict == "wrong_gradient":
        return "finite differences disagree"
    # Finite differences vouch for the 64-bit gradient, and that for a narrower one.
    wide = run(in_tapegrad, in_tapegrad.widened(case.call))
    if differing_gradients(case.ours, wide):
        return f"the 64-bit gradient is {wide.gradients}"
    return None


def judge(peer, case, tally):
    aspects = aspects_that_differ(case.ours, case.theirs)
    for aspect in aspects:
        difference = next((d for d in DIFFERENCES if d.explains(peer, aspect, case)), None)
        if difference is None:
            tally.failures.append((f"unexplained: {aspect}", case))
        tally.differences[difference] += 1
    if aspects and (objection := unconfirmed(case)):
        tally.failures.append((objection, case))
    tally.counts["differ" if aspects else "both refuse" if case.ours.error else "agree"] += 1
    if not (case.ours.error or case.theirs.error or "values" in aspects):
        tally.counts["same values"] += 1
        tally.counts["same gradients"] += any(case.theirs.gradients) and "gradient" not in aspects


@functools.cache
def compare(peer, op):
    library, tally = library_of(peer), Tally()
    cases = our_cases(op, bfloat16=peer != "numpy")
    if peer == "numpy":
        outcomes = [run(library, case.call) for case in cases]
    else:
        outcomes = run_isolated(library, cases)
    for case, theirs in zip(cases, outcomes, strict=True):
        case.theirs = theirs
        judge(peer, case, tally)
    return tally


def check_against_reference(op):
    tally = Tally()
    for case in our_cases(op, bfloat16=True):
        if objection := unconfirmed(case):
            tally.failures.append((objection, case))
        tally.counts["same values"] += not case.ours.error
    return tally
