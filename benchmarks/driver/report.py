"""The results as Markdown tables, aligned so that they read well in a terminal too."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean

from .catalogue import GROUPS, LARGE, MAIN, VARIANTS, Workload, flops, least_bytes
from .results import Results, Row, key

Cells = list[str]


def table(header: Cells, rows: Sequence[Cells]) -> str:
    if not rows:
        return ""
    widths = [max(len(cell) for cell in column) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Cells) -> str:
        figures = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return "| " + " | ".join([cells[0].ljust(widths[0]), *figures]) + " |"

    return "\n".join(line(cells) for cells in [header, rule, *rows])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def marked(text: str, is_short: bool) -> str:
    return f"**{text}**" if is_short else text


def ratio_cell(ratio: float) -> str:
    """Bold marks a loss."""
    return marked(figure(ratio), round(ratio, 2) < 1)


def on(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


class Report:
    def __init__(self, results: Results, threads: Sequence[int]) -> None:
        self.results = results
        self.threads = threads

    def row(self, name: str, threads: int) -> Row | None:
        return self.results.rows.get(key(name, threads))

    def by_threads(
        self,
        workloads: Iterable[Workload],
        header: Cells,
        cells: Callable[[Workload, Row, int], Cells],
    ) -> str:
        lines = []
        for workload in workloads:
            found = {n: row for n in self.threads if (row := self.row(workload.name, n))}
            if found:
                line = [workload.name]
                for n in self.threads:
                    line += cells(workload, found[n], n) if n in found else [""] * len(header)
                lines.append(line)
        titles = [title for n in self.threads for title in [f"{on(n)}: {header[0]}", *header[1:]]]
        return table(["workload", *titles], lines)

    def summary(self) -> str:
        lines = []
        for name, title in GROUPS.items():
            line = [title]
            for threads in self.threads:
                rows = [self.row(w.name, threads) for w in MAIN if w.group == name]
                ratios = [row.ratio for row in rows if row and row.ratio]
                if len(ratios) < len(rows):
                    line += ["", ""]
                    continue
                line += [ratio_cell(geometric_mean(ratios)), ratio_cell(min(ratios))]
            if any(line[1:]):
                lines.append(line)
        titles = [title for n in self.threads for title in (f"{on(n)}: mean", "lowest")]
        return table(["group", *titles], lines)

    def times(self, workloads: Sequence[Workload]) -> str:
        def cells(_: Workload, row: Row, __: int) -> Cells:
            assert row.peer and row.ratio
            return [duration(row.ours.seconds), duration(row.peer.seconds), ratio_cell(row.ratio)]

        return self.by_threads(workloads, ["ours", "libtorch", "ratio"], cells)

    def memory(self) -> str:
        def cells(_: Workload, row: Row, __: int) -> Cells:
            assert row.peer
            ours, peer = row.ours.peak_bytes, row.peer.peak_bytes
            return [marked(mebibytes(ours), ours > peer), mebibytes(peer)]

        return self.by_threads(MAIN, ["ours", "libtorch"], cells)

    def shares(
        self, workloads: list[Workload], limit: str, unit: str, work: Callable[[Workload], int]
    ) -> str:
        def cells(workload: Workload, row: Row, threads: int) -> Cells:
            rate = work(workload) / row.ours.seconds
            return [figure(rate / 1e9), f"{rate / self.results.limits[key(limit, threads)]:.0%}"]

        body = self.by_threads(workloads, [unit, "share"], cells)
        limits = [
            f"{figure(rate / 1e9)} {unit} on {on(n)}"
            for n in self.threads
            if (rate := self.results.limits.get(key(limit, n)))
        ]
        return body and f"The machine's limit: {', '.join(limits)}.\n\n{body}"

    def large(self) -> str:
        lines = []
        for workload in LARGE:
            row, base = (self.row(n, max(self.threads)) for n in (workload.name, workload.base))
            if row:
                growth = figure(row.ours.seconds / base.ours.seconds) if base else ""
                ratio = ratio_cell(row.ratio) if row.ratio else ""
                peaks = [mebibytes(s.peak_bytes) if s else "" for s in (row.ours, row.peer)]
                lines.append([workload.base, duration(row.ours.seconds), growth, ratio, *peaks])
        time = f"{on(max(self.threads))}: ours"
        return table(["workload", time, "times longer", "ratio", "peak: ours", "libtorch"], lines)

    def costs(self) -> str:
        def megabytes(size: float) -> str:
            return f"{figure(size / 1e6)} MB"

        def line(name: str, title: str, show: Callable[[float], str]) -> Cells:
            ours, peer = self.results.costs[name]
            return [title, show(ours), show(peer), ratio_cell(peer / ours)]

        if not self.results.costs:
            return ""
        lines = [
            line("compile", "compiling a 20-line training loop", duration),
            line("start", "launch to the end of a first step", duration),
            line("resident", "resident memory at that point", mebibytes),
            line("loaded", "program and libraries loaded", megabytes),
            line("tape", "tape memory for one scalar op", lambda size: f"{size:.0f} bytes"),
        ]
        return table(["cost", "ours", "libtorch", "ratio"], lines)

    def sections(self) -> dict[str, str]:
        """By title; the text is empty where nothing was measured."""
        indexing = [w for w in MAIN if w.group == "indexing"]
        matmuls = [w for w in MAIN if w.arguments["kind"] == "matmul"]
        return {
            "Hardware": self.results.hardware,
            "Workloads": self.times(MAIN),
            "Variants": self.times(VARIANTS),
            "Share of copy bandwidth": self.shares(indexing, "copy", "GB/s", least_bytes),
            "Share of peak arithmetic": self.shares(matmuls, "flops", "GFLOP/s", flops),
            "Peak memory": self.memory(),
            "Ten times the size": self.large(),
            "Cost to a user": self.costs(),
            "Groups": self.summary(),
        }
