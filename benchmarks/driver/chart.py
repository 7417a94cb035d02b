"""The main ratios as an SVG bar chart, on a logarithmic axis."""

import math
from collections.abc import Sequence
from html import escape

from .catalogue import GROUPS, MAIN
from .report import figure, on
from .results import Results, key

WIDTH, LEFT, RIGHT, TOP, BAR = 800, 200, 750, 62, 10
COLOURS = ["#8fb8de", "#1f5c99", "#6b4c9a", "#3c8d5a"]
LOSS = "#c8442f"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def chart(results: Results, threads: Sequence[int]) -> str:
    ratios = {name: row.ratio for name, row in results.rows.items() if row.ratio}
    shown = [ratios[k] for w in MAIN for n in threads if (k := key(w.name, n)) in ratios]
    low, high = min([0.5, *shown]), max([10, *shown])

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / low) / math.log(high / low)

    parts = [text(10, 20, "libtorch's time over tapegrad's; red is a loss", 'font-size="14"')]
    colours = {n: COLOURS[i % len(COLOURS)] for i, n in enumerate(threads)}
    for i, (n, colour) in enumerate(colours.items()):
        parts += [box(440 + 90 * i, 11, BAR, BAR, colour), text(455 + 90 * i, 20, on(n))]
    y = TOP
    for name, title in GROUPS.items():
        parts.append(text(10, y + 8, title, 'font-weight="bold"'))
        y += 16
        for workload in (w for w in MAIN if w.group == name):
            middle = y + BAR * len(threads) / 2 + 4
            parts.append(text(LEFT - 8, middle, workload.name, 'text-anchor="end"'))
            for n, colour in colours.items():
                if ratio := ratios.get(key(workload.name, n)):
                    start, end = sorted((place(1), place(ratio)))
                    parts.append(
                        box(start, y, end - start, BAR - 1, colour if ratio >= 1 else LOSS)
                    )
                    parts.append(text(end + 4, y + BAR - 2, figure(ratio), 'font-size="9"'))
                y += BAR
            y += 4
        y += 6
    grid = []
    for tick in (t for t in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500) if low <= t <= high):
        grid.append(box(place(tick), TOP - 10, 1, y - TOP + 10, "#555" if tick == 1 else "#e4e4e4"))
        grid.append(text(place(tick), TOP - 16, f"{tick:g}x", 'text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, box(0, 0, WIDTH, y, "white"), *grid, *parts, "</svg>\n"])
