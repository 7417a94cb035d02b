"""What was measured of each step, and its tables."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from ..report import Cells, duration, marked, mebibytes, on, ratio_cell, table
from ..results import key, save_json
from .catalogue import GROUPS, Group


@dataclass
class Figures:
    seconds: float
    peak_bytes: int


# By contestant: "ours" and the peers.
Row = dict[str, Figures]


@dataclass
class Results:
    hardware: str = ""
    # Indexed by `key`.
    rows: dict[str, Row] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        if not path.exists():
            return Results()
        saved = json.loads(path.read_text(encoding="utf-8"))
        rows = {
            name: {contestant: Figures(**figures) for contestant, figures in row.items()}
            for name, row in saved["rows"].items()
        }
        return Results(saved["hardware"], rows)

    def add_to(self, path: Path) -> None:
        """Figures from another machine or other peers are dropped."""
        saved = Results.load(path)
        earlier = saved.rows if saved.hardware == self.hardware else {}
        save_json(path, asdict(Results(self.hardware, earlier | self.rows)))


def ratio(row: Row) -> float | None:
    """Against the best peer."""
    times = [figures.seconds for name, figures in row.items() if name != "ours"]
    return min(times) / row["ours"].seconds if times else None


def times(results: Results, group: Group, threads: Sequence[int]) -> str:
    peers = list(dict.fromkeys(peer for workload in group.workloads for peer in workload.peers))
    lines, means = [], []
    for count in threads:
        ratios = []
        for workload in group.workloads:
            if row := results.rows.get(key(workload.name, count)):
                cells = [duration(row[n].seconds) if n in row else "" for n in ["ours", *peers]]
                if found := ratio(row):
                    ratios.append(found)
                last = ratio_cell(found) if found else ""
                lines.append([workload.name, str(count), *cells, last])
        if ratios:
            means.append(f"{ratio_cell(geometric_mean(ratios))} on {on(count)}")
    body = table(["workload", "threads", "ours", *peers, "ratio"], lines)
    return f"{body}\n\nMean ratio: {', '.join(means)}." if means else body


def growth(results: Results, group: Group, threads: Sequence[int]) -> str:
    """For steps that ours runs alone."""
    lines = [
        [
            workload.name,
            str(count),
            duration(row["ours"].seconds),
            mebibytes(row["ours"].peak_bytes),
        ]
        for count in threads
        for workload in group.workloads
        if (row := results.rows.get(key(workload.name, count)))
    ]
    return table(["workload", "threads", "time", "peak memory"], lines)


def memory(results: Results, threads: int) -> str:
    """Bold marks a 16-bit model that takes as much as its Float32 twin."""
    lines: list[Cells] = []
    for workload in GROUPS["models"].workloads:
        if row := results.rows.get(key(workload.name, threads)):
            ours = row["ours"].peak_bytes
            wide = results.rows.get(key(workload.name.removesuffix(", BFloat16"), threads), row)
            share = ours / wide["ours"].peak_bytes
            theirs = mebibytes(row["PyTorch"].peak_bytes) if "PyTorch" in row else ""
            cell = "" if wide is row else marked(f"{share:.0%}", share >= 1)
            lines.append([workload.name, mebibytes(ours), cell, theirs])
    return table(["workload", "ours", "of Float32", "PyTorch"], lines)


def sections(results: Results, threads: Sequence[int]) -> dict[str, str]:
    """By title; the text is empty where nothing was measured."""
    tables = {}
    for group in GROUPS.values():
        has_peers = any(workload.peers for workload in group.workloads)
        tables[group.title] = (times if has_peers else growth)(results, group, threads)
    found = {title: text and f"{results.hardware}\n\n{text}" for title, text in tables.items()}
    return found | {"Peak memory of the models": memory(results, max(threads))}
