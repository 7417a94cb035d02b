"""Times tapegrad beside libtorch. Results add up in one file, so a run can be made in pieces."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from .catalogue import GROUPS, SUITES, Workload
from .chart import chart
from .costs import ROOT, cmake_setting, measure_costs
from .measure import compare, machine_limit
from .page import PAGE, describe_cpu, fill_page, print_sections
from .report import Report, duration, figure, on
from .results import Results, key
from .worker import BenchmarkError, run_command

PARTS = [*SUITES, "costs"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench [PREFIX]", description=__doc__)
    add = parser.add_argument
    add("--part", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--group", nargs="+", choices=GROUPS, help="only workloads of these groups")
    add("--name", metavar="TEXT", nargs="+", help="only workloads whose name holds one of these")
    add("--threads", metavar="N", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    add("--programs", metavar="DIR", type=Path, default=ROOT / "build/benchmarks")
    add("--results", metavar="FILE", type=Path, help="default: results.json beside the programs")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--quick", action="store_true", help="for tuning: our side against saved times, unsaved")
    mode("--report", action="store_true", help="print the saved results; run nothing")
    mode("--publish", action="store_true", help="put the saved results into docs/performance.md")
    mode("--list", action="store_true", help="print each worker's arguments, to run or profile it")
    options = parser.parse_args()
    if min(options.threads) < 1:
        parser.error("--threads needs counts of 1 or more")
    options.programs = options.programs.resolve()
    options.results = options.results or options.programs / "results.json"
    return options


def is_filtered(options: argparse.Namespace) -> bool:
    return bool(options.group or options.name)


def chosen(options: argparse.Namespace) -> list[tuple[Workload, int]]:
    runs = [
        (workload, threads)
        for part in options.part
        for workload in SUITES.get(part, [])
        if workload.group in (options.group or GROUPS)
        and any(text.lower() in workload.name.lower() for text in options.name or [""])
        for threads in ([max(options.threads)] if part == "large" else options.threads)
    ]
    if not runs and is_filtered(options):
        raise BenchmarkError("no workload matches; --list shows them all")
    return runs


def describe_hardware(programs: Path) -> str:
    command = [cmake_setting(programs, "CMAKE_CXX_COMPILER"), "--version"]
    compiler = subprocess.check_output(command, text=True).splitlines()[0]
    header = Path(cmake_setting(programs, "TAPEGRAD_LIBTORCH")) / "include/torch/headeronly"
    found = [p.read_text(encoding="utf-8") for p in header.glob("version.h")]
    version = re.findall(r"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", "".join(found))
    libtorch = ".".join(version) or "of unknown version"
    return f"{describe_cpu()}; {compiler}; libtorch {libtorch}."


def run_quickly(options: argparse.Namespace, saved: Results) -> None:
    for workload, threads in chosen(options):
        before = saved.rows.get(key(workload.name, threads))
        if before is None:
            raise BenchmarkError(f"{workload.name}: no saved times; run it once without --quick")
        row = compare(options.programs, workload, threads, before.peer)
        ratio = f"ratio {figure(row.ratio)}" if row.ratio else ""
        times = f"{duration(before.ours.seconds):>9} -> {duration(row.ours.seconds):>9}"
        print(f"{workload.name:40} {on(threads):10} {times}  {ratio}", flush=True)


def run(options: argparse.Namespace, saved: Results) -> Results:
    """Adds to the saved results as it goes, and returns those of this run alone."""
    programs = options.programs
    fresh = Results(limits=saved.limits)
    for workload, threads in chosen(options):
        print(f"{workload.name}, {on(threads)}", file=sys.stderr)
        name = key(workload.name, threads)
        saved.rows[name] = fresh.rows[name] = compare(programs, workload, threads)
        for kind in ("copy", "flops"):
            if key(kind, threads) not in saved.limits:
                saved.limits[key(kind, threads)] = machine_limit(programs, kind, threads)
        saved.save(options.results)
    if "costs" in options.part and not is_filtered(options):
        print("compile time, start-up and size", file=sys.stderr)
        saved.costs = fresh.costs = measure_costs(programs)
    saved.hardware = fresh.hardware = describe_hardware(programs)
    saved.save(options.results)
    options.results.with_suffix(".svg").write_text(chart(saved, options.threads), encoding="utf-8")
    return fresh


def publish(results: Results, threads: list[int]) -> None:
    missing = [
        w.name for s in SUITES.values() for w in s if key(w.name, max(threads)) not in results.rows
    ]
    if missing or not results.costs:
        raise BenchmarkError(f"only a whole run is published; this lacks {missing or 'the costs'}")
    fill_page(Report(results, threads).sections())
    PAGE.with_suffix(".svg").write_text(chart(results, threads), encoding="utf-8")


def main() -> None:
    options = parse_options()
    saved = Results.load(options.results)
    if options.list:
        for workload, threads in chosen(options):
            words = " ".join(f"{name}={value}" for name, value in workload.arguments.items())
            print(f"{workload.name}\t{words} threads={threads}")
    elif options.quick:
        run_quickly(options, saved)
    elif options.publish:
        publish(saved, options.threads)
    elif options.report and saved == Results():
        raise BenchmarkError(f"{options.results} holds no results yet")
    else:
        results = saved if options.report else run(options, saved)
        print_sections(Report(results, options.threads).sections())


if __name__ == "__main__":
    run_command(main)
