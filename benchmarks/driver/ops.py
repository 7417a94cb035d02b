"""Times each op's large samples from the op table beside PyTorch, forward and backward."""

import argparse
import importlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import geometric_mean, median
from typing import Any

from comparison import op_calls, rows
from comparison.outcome import agree, as_list, output_gradient, run, tolerance_of, tracked_arrays

from .measure import ROUNDS
from .report import duration, figure, marked, on, table

ROUND_SECONDS = 0.02
# The libraries add in different orders, so a long sum that ends near zero agrees only this far.
LONG_SUMS = 1e-3
DTYPES = ["Float32", "Float64", "Float16", "BFloat16", "Complex64", "Complex128", "Int64"]


def step_of(library: Any, call: Any) -> Callable[[], object]:
    tracked = tracked_arrays(call)
    leaves = {array: library.tensor(array, array in tracked) for array in call.arrays}
    args, options = call.map(leaves.get)
    op = library.OPS[call.op]
    writes = call.op.endswith("_") or call.op == "setitem"

    def forward() -> Any:
        return as_list(
            op(args[0].clone(), *args[1:], **options) if writes else op(*args, **options)
        )

    outputs = [library.array(result) for result in forward()]
    seeds = [library.tensor(output_gradient(output), False) for output in outputs]
    inputs = [leaves[array] for array in tracked]
    return lambda: library.gradients(list(zip(forward(), seeds, strict=True)), inputs)


def median_seconds(step: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return median(times)


def serve(pipe: Connection, name: str, threads: int) -> None:
    """Answers a call with its outcome, and then each "time" with one round of that call."""
    library = importlib.import_module(f"comparison.in_{name}")
    importlib.import_module(name).set_num_threads(threads)
    call = step = None
    while request := pipe.recv():
        if request == "time":
            step = step or step_of(library, call)
            pipe.send(median_seconds(step))
        else:
            call, step = request, None
            pipe.send(run(library, call) if name == "tapegrad" or call.op in library.OPS else None)


class Side:
    """A library in a process that is kept stopped, so that its threads cannot spin meanwhile."""

    def __init__(self, name: str, threads: int) -> None:
        processes = multiprocessing.get_context("spawn")
        self._pipe, theirs = processes.Pipe()
        process = processes.Process(target=serve, args=(theirs, name, threads))
        process.start()
        theirs.close()
        assert process.pid is not None
        self._pid = process.pid

    def ask(self, request: object) -> Any:
        os.kill(self._pid, signal.SIGCONT)
        self._pipe.send(request)
        answer = self._pipe.recv()
        os.kill(self._pid, signal.SIGSTOP)
        return answer

    def close(self) -> None:
        os.kill(self._pid, signal.SIGCONT)
        self._pipe.send(None)


@dataclass
class Timing:
    label: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def compare(call: Any, label: str, ours: Side, torch: Side) -> Timing | str:
    """Each side's best round of several that alternate, or why there is nothing to compare."""
    mine, theirs = ours.ask(call), torch.ask(call)
    if theirs is None or theirs.error or theirs.gradient_error:
        return f"{label}: PyTorch {'lacks the op' if theirs is None else 'refuses the call'}"
    tolerance = max(tolerance_of(mine.outputs), LONG_SUMS)
    if not all(agree(a, b, tolerance) for a, b in zip(mine.outputs, theirs.outputs, strict=True)):
        return f"{label}: the results differ"
    rounds = [(ours.ask("time"), torch.ask("time")) for _ in range(ROUNDS)]
    return Timing(label, min(pair[0] for pair in rounds), min(pair[1] for pair in rounds))


def report(ops: list[str], dtype: str, threads: int) -> None:
    results = []
    with closing(Side("tapegrad", threads)) as ours, closing(Side("torch", threads)) as torch:
        for call in (call for op in ops for call in op_calls.large_calls(op, dtype)):
            shapes = " ".join(str(list(array.shape)) for array in call.arrays)
            results.append(compare(call, f"{call.op}({call.source}) on {shapes}", ours, torch))
    timings = sorted((r for r in results if isinstance(r, Timing)), key=lambda t: t.ratio)
    cells = [
        [t.label, duration(t.ours), duration(t.theirs), marked(figure(t.ratio), t.ratio < 1)]
        for t in timings
    ]
    print(f"## {dtype}, {on(threads)}\n\n{table(['call', 'ours', 'PyTorch', 'ratio'], cells)}\n")
    if timings:
        mean = figure(geometric_mean(t.ratio for t in timings))
        print(f"Geometric mean of {len(timings)} calls: {mean}.\n")
    print(*(f"- Not timed: {result}\n" for result in results if isinstance(result, str)), sep="")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench --ops", description=__doc__)
    parser.add_argument("names", nargs="*", help="ops or families; default: all")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES[:1])
    parser.add_argument("--threads", metavar="N", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    families = {op: about["family"] for op, about in rows.table().items()}
    if unknown := set(options.names) - {*families, *families.values()}:
        parser.error(f"no op or family is called {', '.join(sorted(unknown))}")
    if min(options.threads) < 1:
        parser.error("--threads needs counts of 1 or more")
    wanted = set(options.names or families)
    ops = [op for op, family in families.items() if wanted & {op, family}]
    for dtype in options.dtype:
        for threads in options.threads:
            report(ops, dtype, threads)


if __name__ == "__main__":
    main()
