"""The method of the Python benchmarks: a process for each library, results that must agree, and
alternating rounds."""

import math
import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .library import JaxLibrary, Library, flattened
from .measure import HOPELESS
from .worker import BenchmarkError, peak_bytes

# Of a result's norm. The libraries add in different orders, and PyTorch often adds in 16 bits.
TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float16": 1e-2, "bfloat16": 5e-2}
TOLERANCE = 1e-3


@dataclass
class Digest:
    """What is compared of one result, since the whole of it is slow to send."""

    shape: tuple[int, ...]
    values: NDArray[Any]
    least_tolerance: float = 0


def folded(x: NDArray[Any]) -> Digest:
    """Adds up elements that lie a prime apart, so that a wrong or misplaced one shows."""
    prime = 1021
    flat = x.ravel()
    whole = flat.size - flat.size % prime
    sums = flat[:whole].reshape(-1, prime).sum(0).astype(np.complex128)
    sums[: flat.size - whole] += flat[whole:]
    return Digest(x.shape, sums)


@dataclass
class Step:
    """One library's way to do the job."""

    idiom: str
    run: Callable[[], Any]
    # Comes before each run, and is not timed.
    before: Callable[[], object] = lambda: None
    digest: Callable[[NDArray[Any]], Digest] = folded


@dataclass
class Trial:
    """The first run of a step. A result that is None counts as zeros."""

    idiom: str
    results: list[Digest | None]
    error: str = ""


def agree(ours: Trial, theirs: Trial, dtype: str) -> bool:
    def close(a: Digest | None, b: Digest | None) -> bool:
        if a is None or b is None:
            return not any(digest and digest.values.any() for digest in (a, b))
        limit = max(TOLERANCES.get(dtype, TOLERANCE), a.least_tolerance) * np.linalg.norm(b.values)
        if a.shape != b.shape or not limit < math.inf:
            return False
        return bool(np.linalg.norm(a.values - b.values) <= limit)

    return len(ours.results) == len(theirs.results) and all(
        map(close, ours.results, theirs.results)
    )


# Each makes a step when it is called. They are made in a library's own process.
Makers = Sequence[Callable[[], Step]]


class Bench:
    """What a library's process does when it is asked."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.steps: dict[str, Step] = {}

    def load(self, build: Callable[[Library], Makers], threads: int = 1) -> list[Trial]:
        """Makes each step, in place of the last ones, and runs it once."""
        self.steps = {}
        self.library.set_threads(threads)
        return [self.try_out(make) for make in build(self.library)]

    def try_out(self, make: Callable[[], Step]) -> Trial:
        try:
            step = make()
            step.before()
            results = flattened(step.run())
            digests = [None if x is None else step.digest(self.library.numpy(x)) for x in results]
        except Exception as error:
            return Trial("", [], f"{type(error).__name__}: {error}".splitlines()[0])
        self.steps[step.idiom] = step
        return Trial(step.idiom, digests)

    def forget_peak(self) -> None:
        """Peak memory starts anew, without what drawing the numbers and checking them took."""
        if self.library.is_ours:
            self.library.module.empty_cache()
        Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")

    def round(self, idiom: str, threads: int, seconds: float) -> float:
        """The median time of a run. The first finds cold caches, so a short step runs thrice."""
        self.library.set_threads(threads)
        before, run, now = self.steps[idiom].before, self.steps[idiom].run, time.perf_counter
        times: list[float] = []
        began = now()
        while not times or now() - began < (seconds if len(times) >= 3 else 4 * seconds):
            before()
            start = now()
            run()
            times.append(now() - start)
        return median_low(times)


def serve(pipe: Connection, name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    bench = Bench(JaxLibrary() if name == "jax" else Library(name))
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, *arguments = pipe.recv()
            pipe.send(getattr(bench, method)(*arguments))


class Side:
    """A library in a process that is kept stopped, so that its threads cannot spin meanwhile."""

    def __init__(self, name: str) -> None:
        self.name = name
        processes = multiprocessing.get_context("spawn")
        self._pipe, theirs = processes.Pipe()
        self._process = processes.Process(target=serve, args=(theirs, name))
        self._process.start()
        theirs.close()
        assert self._process.pid is not None
        self._pid = self._process.pid

    def ask(self, *request: object) -> Any:
        """Calls a method of its Bench."""
        os.kill(self._pid, signal.SIGCONT)
        try:
            self._pipe.send(request)
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise BenchmarkError(f"the process that runs {self.name} has ended") from None
        os.kill(self._pid, signal.SIGSTOP)
        return answer

    def peak_bytes(self) -> int:
        return peak_bytes(self._pid)

    def close(self) -> None:
        self._pipe.close()
        if self._process.is_alive():
            os.kill(self._pid, signal.SIGCONT)
        self._process.join()


@dataclass(frozen=True)
class Pace:
    rounds: int
    round_seconds: float
    # An entrant stops once one run of each of its rounds adds up to this.
    enough_seconds: float
    # At most this many more follow, for all sides, while a side's best round stands alone.
    spare_rounds: int = 0


def is_confirmed(times: Sequence[float]) -> bool:
    return sum(seconds <= 1.05 * min(times) for seconds in times) > 1


def best_times(
    teams: Sequence[tuple[Side, Sequence[str]]], threads: int, pace: Pace
) -> list[tuple[float, str]]:
    """For each side, the best median of its fastest idiom, and that idiom."""
    medians = [{idiom: [math.inf] for idiom in idioms} for _, idioms in teams]
    for number in range(pace.rounds + pace.spare_rounds):
        if number >= pace.rounds and all(is_confirmed(min(m.values(), key=min)) for m in medians):
            break
        for (side, _), by_idiom in zip(teams, medians, strict=True):
            fastest = min(map(min, by_idiom.values()))
            if number > 0 and number * fastest > pace.enough_seconds:
                continue
            for idiom, times in by_idiom.items():
                if min(times) <= HOPELESS * fastest:
                    times.append(side.ask("round", idiom, threads, pace.round_seconds))
    return [min((min(times), idiom) for idiom, times in m.items()) for m in medians]
