"""The timings as Markdown: the worst first, and how the ratios are spread."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import numpy as np

from ..report import Cells, duration, figure, on, ratio_cell, table
from .timings import Timing, Timings

# This family is reported by itself, and left out of the other tables.
SET_APART = "decompositions"


def grouped(rows: Sequence[Timing], by: Callable[[Timing], str]) -> dict[str, list[Timing]]:
    groups = defaultdict(list)
    for row in rows:
        groups[by(row)].append(row)
    return groups


def distribution(title: str, groups: dict[str, list[Timing]]) -> str:
    def line(name: str, rows: list[Timing]) -> Cells:
        ratios = np.array([row.ratio for row in rows])
        mean, worst = geometric_mean(ratios), min(rows, key=lambda row: row.ratio)
        return [
            name,
            f"{len(rows):,}",
            ratio_cell(mean),
            *map(figure, np.percentile(ratios, [10, 50, 90])),
            *(f"{np.mean(ratios < bound):.1%}" for bound in (0.9, 1)),
            ratio_cell(worst.ratio),
            f"`{worst.op}`",
        ]

    header = [
        "timings",
        "mean",
        "10%",
        "median",
        "90%",
        "under 0.9",
        "under 1",
        "lowest",
        "slowest",
    ]
    return table([title, *header], [line(name, rows) for name, rows in groups.items()])


def worst_first(rows: Sequence[Timing], count: int) -> str:
    """A line for each call and pass, with the times of its worst thread count."""
    threads = sorted({row.threads for row in rows})
    ranked = sorted(rows, key=lambda row: row.ratio)
    lines = []
    for same in list(grouped(ranked, lambda row: str(row.key[:3])).values())[:count]:
        worst, ratios = same[0], {row.threads: ratio_cell(row.ratio) for row in same}
        call = [f"`{worst.label}`", worst.dtype, worst.passes]
        times = [duration(worst.ours), duration(worst.theirs)]
        lines.append([*call, *times, *(ratios.get(n, "") for n in threads)])
    return table(["call", "dtype", "pass", "ours", "PyTorch", *map(on, threads)], lines)


def faults(rows: Sequence[Timing]) -> str:
    def ops(same: list[Timing]) -> str:
        by_op = grouped(same, lambda row: f"`{row.op}`{' backward' * (row.passes == 'backward')}")
        return "; ".join(
            f"{op} ({', '.join(dict.fromkeys(row.dtype for row in found))})"
            for op, found in by_op.items()
        )

    kinds = grouped([row for row in rows if row.fault], lambda row: row.fault.partition(":")[0])
    return "\n".join(f"- Not timed, since {kind}: {ops(same)}." for kind, same in kinds.items())


def sections(timings: Timings, worst: int) -> dict[str, str]:
    """By title; the text is empty where nothing was measured."""
    timed = [row for row in timings.rows if not row.fault]
    rows = [row for row in timed if row.family != SET_APART]
    apart = [row for row in timed if row.family == SET_APART]
    kinds = {"all": rows} if rows else {}
    for by in (lambda r: on(r.threads), lambda r: r.size, lambda r: r.passes, lambda r: r.dtype):
        if len(groups := grouped(rows, by)) > 1:
            kinds |= groups
    return {
        "Slowest calls": worst_first(rows, worst),
        "Calls not timed": faults(timings.rows),
        "Ops by family": distribution(
            "family", dict(sorted(grouped(rows, lambda r: r.family).items()))
        ),
        "Decompositions": distribution("op", grouped(apart, lambda r: r.op)),
        "All ops": f"{timings.hardware}\n\n{distribution('calls', kinds)}",
    }
