"""What each library costs a program that uses it, before any speed is gained."""

import os
import subprocess
import time
from contextlib import closing
from pathlib import Path

from .catalogue import chain, tiny_net
from .worker import Worker

ROOT = Path(__file__).resolve().parents[2]


def cmake_setting(programs: Path, name: str) -> str:
    lines = (programs.parent / "CMakeCache.txt").read_text(encoding="utf-8").splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(f"{name}:"))


def compile_seconds(programs: Path, library: str) -> float:
    if library == "tapegrad":
        includes = [ROOT / "include", *ROOT.glob("*/include")]
    else:
        top = Path(cmake_setting(programs, "TAPEGRAD_LIBTORCH")) / "include"
        includes = [top, top / "torch/csrc/api/include"]
    command = [cmake_setting(programs, "CMAKE_CXX_COMPILER"), "-std=c++20", "-O2", "-c"]
    command += [f"{ROOT}/benchmarks/compile_time/loop_{library}.cpp", "-o", os.devnull]
    command += [f"-I{folder}" for folder in includes]
    start = time.perf_counter()
    subprocess.run(command, check=True, env={**os.environ, "CCACHE_DISABLE": "1"})
    return time.perf_counter() - start


def start_up(program: Path) -> dict[str, float]:
    """From launch to the end of a tiny net's first training step."""
    arguments = {**tiny_net.arguments, "threads": os.cpu_count(), "checked_step": 1}
    start = time.perf_counter()
    with closing(Worker(program, arguments)) as worker:
        seconds = time.perf_counter() - start
        return {"start": seconds, "resident": worker.peak_bytes(), "loaded": worker.mapped_bytes()}


def tape_bytes(program: Path) -> float:
    """How much peak memory grows with each op of a chain on one element."""

    def peak(ops: int) -> int:
        arguments = {**chain.arguments, "threads": 1, "elements": 1, "ops": ops}
        with closing(Worker(program, arguments)) as worker:
            return worker.peak_bytes()

    few, many = 20_000, 220_000
    return (peak(many) - peak(few)) / (many - few)


def measure_costs(programs: Path) -> dict[str, list[float]]:
    costs: dict[str, list[float]] = {}
    for library in ("tapegrad", "libtorch"):
        program = programs / f"bench_{library}"
        found = min((start_up(program) for _ in range(5)), key=lambda run: run["start"])
        found |= {"compile": compile_seconds(programs, library), "tape": tape_bytes(program)}
        for name, value in found.items():
            costs.setdefault(name, []).append(value)
    return costs
