"""Times every public op beside PyTorch, forward and backward, and lists the worst first."""

import argparse
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from ..contest import Pace, Side, Trial, agree, best_times
from ..costs import ROOT
from ..page import describe_cpu, fill_page, print_sections
from ..worker import BenchmarkError, run_command
from .call import SIZES, Call
from .plan import DTYPES, Case, cases
from .report import sections
from .timings import PASSES, Timing, Timings

PACE = Pace(rounds=3, round_seconds=0.004, enough_seconds=0.08, spare_rounds=6)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench --ops", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="ops or families; default: all")
    add("--dtype", nargs="+", choices=DTYPES, default=[], help="every call, in just these")
    add("--size", nargs="+", choices=SIZES, default=SIZES)
    add("--pass", dest="passes", nargs="+", choices=PASSES, default=PASSES)
    add("--threads", metavar="N", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    add("--worst", metavar="N", type=int, default=25, help="how many calls to list; default: 25")
    add("--results", metavar="FILE", type=Path, default=ROOT / "build/benchmarks/ops.json")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--report", action="store_true", help="print the saved results; run nothing")
    mode("--publish", action="store_true", help="put the saved results into docs/performance.md")
    mode("--list", action="store_true", help="print each call, and PyTorch's spellings of it")
    options = parser.parse_args()
    if min(options.threads) < 1:
        parser.error("--threads needs counts of 1 or more")
    return options


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    every, names = list(cases(options.dtype)), set(options.names)
    if unknown := names - {name for case in every for name in (case.call.op, case.call.family)}:
        raise BenchmarkError(f"no op or family in these dtypes is called {', '.join(unknown)}")
    return [
        case
        for case in every
        if case.call.size in options.size
        and (not names or names & {case.call.op, case.call.family})
    ]


def check(mine: Trial, call: Call, dtype: str, backward: bool, torch: Side) -> list[str] | str:
    """Loads PyTorch's idioms, and returns those that agree with us, or why none does."""

    def trials(dtype: str) -> list[Trial]:
        return list(torch.ask("load", functools.partial(call.makers, dtype, backward)))

    if mine.error:
        return f"we refuse: {mine.error}"
    theirs = trials(dtype)
    if all(trial.error for trial in theirs):
        return f"PyTorch refuses: {theirs[0].error}"
    if agreeing := [trial.idiom for trial in theirs if agree(mine, trial, dtype)]:
        return agreeing
    # Some of its long sums and products are too rough to compare with, unless they are in 64 bits.
    if "float" in dtype and any(agree(mine, trial, dtype) for trial in trials("float64")):
        return [trial.idiom for trial in trials(dtype) if not trial.error]
    return "the results differ"


def measure(
    case: Case, passes: str, threads: Sequence[int], ours: Side, torch: Side
) -> Iterator[Timing]:
    call, dtype, backward = case.call, case.dtype.lower(), passes == "backward"
    if backward and (not call.has_backward or "int" in dtype):
        return
    [mine] = ours.ask("load", functools.partial(call.makers, dtype, backward))
    if not mine.results and not mine.error:
        return
    idioms = check(mine, call, dtype, backward, torch)
    for count in threads:
        timing = Timing(call.op, call.family, call.label, call.size, case.dtype, passes, count)
        if isinstance(idioms, str):
            timing.fault = idioms
        else:
            bests = best_times([(ours, [mine.idiom]), (torch, idioms)], count, PACE)
            timing.ours, timing.theirs = (seconds for seconds, _ in bests)
        yield timing


def run(chosen: Sequence[Case], options: argparse.Namespace) -> Timings:
    """What an interrupted run has measured is saved too."""
    timings = Timings(f"{describe_cpu()}; PyTorch {version('torch')}.")
    try:
        with closing(Side("tapegrad")) as ours, closing(Side("torch")) as torch:
            for number, case in enumerate(chosen):
                if sys.stderr.isatty():
                    print(f"\r{number}/{len(chosen)} {case.call.op:40}", end="", file=sys.stderr)
                for passes in options.passes:
                    timings.rows += measure(case, passes, options.threads, ours, torch)
    finally:
        timings.add_to(options.results)
    return timings


def saved_timings(chosen: Sequence[Case], options: argparse.Namespace) -> Timings:
    saved, wanted = Timings.load(options.results), {(c.call.label, c.dtype) for c in chosen}
    saved.rows = [
        row
        for row in saved.rows
        if (row.label, row.dtype) in wanted
        and row.passes in options.passes
        and row.threads in options.threads
    ]
    if not saved.rows:
        raise BenchmarkError(f"{options.results} holds no such results yet")
    return saved


def publish(chosen: Sequence[Case], options: argparse.Namespace) -> None:
    saved = saved_timings(chosen, options)
    keys = {row.key for row in saved.rows}
    missing = {
        case.call.op
        for case in cases()
        for threads in options.threads
        if (case.call.label, case.dtype, "forward", threads) not in keys
    }
    if missing:
        raise BenchmarkError(f"only a whole run is published; this lacks {sorted(missing)}")
    fill_page(sections(saved, options.worst))


def main() -> None:
    options = parse_options()
    chosen = chosen_cases(options)
    if options.list:
        for case in chosen:
            print(case.dtype, case.call.label, *case.call.in_torch, sep="\t")
    elif options.publish:
        publish(chosen, options)
    else:
        timings = saved_timings(chosen, options) if options.report else run(chosen, options)
        print_sections(sections(timings, options.worst))


if __name__ == "__main__":
    run_command(main)
