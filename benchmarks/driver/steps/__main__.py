"""Times models of real size beside PyTorch, and whole steps beside torch.compile and JAX too."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

from ..contest import Pace, Side, agree, best_times
from ..costs import ROOT
from ..page import describe_cpu, fill_page, print_sections
from ..report import on
from ..results import key
from ..worker import BenchmarkError, run_command
from .catalogue import GROUPS, Workload
from .dialects import DIALECTS
from .report import Figures, Results, Row, sections

PACE = Pace(rounds=5, round_seconds=0.1, enough_seconds=3)
DTYPES = ["Float32", "Float64", "BFloat16"]
PEERS = [name for name in DIALECTS if name != "ours"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench --steps", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"{' or '.join(GROUPS)}, or parts of steps' names; default: all")
    add("--dtype", nargs="+", choices=DTYPES, default=DTYPES)
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="with none, ours runs alone")
    add("--threads", metavar="N", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    add("--results", metavar="FILE", type=Path, default=ROOT / "build/benchmarks/steps.json")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--report", action="store_true", help="print the saved results; run nothing")
    mode("--publish", action="store_true", help="put the saved results into docs/performance.md")
    options = parser.parse_args()
    if min(options.threads) < 1:
        parser.error("--threads needs counts of 1 or more")
    return options


def chosen(options: argparse.Namespace) -> list[Workload]:
    workloads = [
        workload
        for group_name, group in GROUPS.items()
        for workload in group.workloads
        if workload.dtype in map(str.lower, options.dtype)
        and any(
            n == group_name or n.lower() in workload.name.lower() for n in options.names or [""]
        )
    ]
    if not workloads:
        names = (workload.name for group in GROUPS.values() for workload in group.workloads)
        raise BenchmarkError(f"no step matches; there are: {'; '.join(names)}")
    return workloads


def measure(workload: Workload, peers: Sequence[str], threads: int) -> Row:
    """In new processes, since a compiled step keeps its thread count, and for their peak memory."""
    with ExitStack() as stack:
        sides, trials = {}, {}
        for name in ["ours", *peers]:
            side = sides[name] = stack.enter_context(closing(Side(DIALECTS[name][0])))
            [trials[name]] = side.ask("load", partial(workload.makers, name), threads)
            if trials[name].error:
                raise BenchmarkError(f"{workload.name}, {name}: {trials[name].error}")
            if not agree(trials["ours"], trials[name], workload.dtype):
                raise BenchmarkError(f"{workload.name}: the results of {name} are not ours")
            side.ask("forget_peak")
        bests = best_times([(side, [name]) for name, side in sides.items()], threads, PACE)
        return {name: Figures(seconds, sides[name].peak_bytes()) for seconds, name in bests}


def run(options: argparse.Namespace) -> Results:
    results = Results(f"{describe_cpu()}; PyTorch {version('torch')}; JAX {version('jax')}.")
    for workload in chosen(options):
        peers = [peer for peer in workload.peers if peer in options.peers]
        for threads in options.threads:
            print(f"{workload.name}, {on(threads)}", file=sys.stderr)
            results.rows[key(workload.name, threads)] = measure(workload, peers, threads)
            results.add_to(options.results)
    return results


def publish(saved: Results, workloads: Sequence[Workload], threads: Sequence[int]) -> None:
    """Writes each group that has one of these workloads, and leaves the others as they are."""
    groups = [g for g in GROUPS.values() if any(workload in workloads for workload in g.workloads)]
    rows = {
        name: saved.rows.get(name, {})
        for group in groups
        for name in (key(w.name, count) for w in group.workloads for count in threads)
    }
    missing = {
        workload.name
        for group in groups
        for workload in group.workloads
        for count in threads
        if {"ours", *workload.peers} - rows[key(workload.name, count)].keys()
    }
    if missing:
        raise BenchmarkError(f"only a whole group is published; this lacks {sorted(missing)}")
    found = sections(Results(saved.hardware, rows), threads)
    fill_page({title: text for title, text in found.items() if text})


def main() -> None:
    options = parse_options()
    saved = Results.load(options.results)
    if options.publish:
        publish(saved, chosen(options), options.threads)
    elif options.report and not saved.rows:
        raise BenchmarkError(f"{options.results} holds no results yet")
    else:
        print_sections(sections(saved if options.report else run(options), options.threads))


if __name__ == "__main__":
    run_command(main)
