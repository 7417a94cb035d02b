"""The op table of tests/ops, as its program `op_rows` hands it over."""

import functools
import json
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from comparison.draw import Array, Call, Graph

# python/test builds it.
PROGRAM = Path(__file__).parents[3] / "build/tests/ops/op_rows"


def ask(*words):
    return json.loads(subprocess.check_output([PROGRAM, *words]))


@functools.cache
def table():
    """For each op: its family, the peers' spellings, its timed calls, and if it is element-wise."""
    return ask()


def calls_in_rows(op):
    """An op's calls on its small samples, with the reference's results."""
    if op not in table():
        return []
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        entries = ask(op, file.name)
        with np.load(file.name) as stored:
            return [as_call(op, entry, stored) for entry in entries]


def as_call(op, entry, stored):
    def arrays(part):
        return [Array(stored[key], dtype.lower()) for key, dtype in entry[part]]

    scope = {f"x{place}": array for place, array in enumerate(arrays("tensors"))}
    call = eval(
        f"Call({entry['arguments']})", scope | {"Call": Call, "Graph": Graph, "inf": math.inf}
    )
    call.op, call.expected = op, arrays("expected")
    return call
