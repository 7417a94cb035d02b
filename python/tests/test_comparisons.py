"""The calls of every op against NumPy, PyTorch and PaddlePaddle. Run with -s for the counts."""

import importlib.metadata
from collections import Counter

import pytest

import tapegrad as tg
from comparison.compare import Tally, check_against_reference, compare, judge, library_of, our_cases
from comparison.differences import DIFFERENCES
from comparison.op_calls import OPS
from comparison.outcome import run

PEERS = ["numpy", *(pytest.param(peer, marks=pytest.mark.peers) for peer in ("torch", "paddle"))]


def assert_passed(op, tally):
    failures = [
        f"{why}\n  {c.call}\n  ours {c.ours}\n  peer {c.theirs}" for why, c in tally.failures
    ]
    assert not failures, "\n".join(failures[:3])
    assert tally.counts["same values"] > 0, op


@pytest.mark.parametrize("op", OPS)
def test_against_the_reference_and_finite_differences(op):
    assert_passed(op, check_against_reference(op))


@pytest.mark.parametrize("peer", PEERS)
def test_every_difference_from_a_peer_is_listed_and_confirmed(peer, subtests):
    ops = [op for op in OPS if op in library_of(peer).OPS]
    counts, seen = Counter(), Counter()
    for op in ops:
        tally = compare(peer, op)
        counts.update(tally.counts)
        seen.update(tally.differences)
        with subtests.test(op):
            assert_passed(op, tally)
    version = importlib.metadata.version({"paddle": "paddlepaddle"}.get(peer, peer))
    print(f"\n{peer} {version}: {len(ops)} ops, {len(seen)} kinds of difference, {dict(counts)}")
    assert [d.reason for d in DIFFERENCES if peer in d.peers.split() and not seen[d]] == []


def test_a_wrong_value_is_caught():
    case = next(c for c in our_cases("add", False) if c.has("float64") and not c.is_not_finite())
    case.theirs, tally = run(library_of("numpy"), case.call), Tally()
    case.ours.outputs[0].values += 1e-8
    judge("numpy", case, tally)
    assert tally.failures[0][0] == "unexplained: values"


def test_every_op_has_calls():
    """Ops are the functions that are also methods. Random ones have no value to compare."""
    ops = {name for name in dir(tg.Tensor) if not name.startswith("_") and hasattr(tg, name)}
    random = {"rand_like", "randn_like", "randint_like", "bernoulli", "multinomial", "empty_like"}
    assert ops - set(OPS) - {"grad"} == random
