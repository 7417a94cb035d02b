"""The method: alternating rounds, each side's best median, and checksums that must agree."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from .catalogue import Workload
from .results import Row, Side
from .worker import BenchmarkError, Worker

ROUNDS = 5
ROUND_SECONDS = 0.12
# A side whose step takes longer than this gets only two rounds.
SLOW_SECONDS = 0.5
# After each round, idioms that are this much slower than libtorch's fastest drop out.
HOPELESS = 1.5
# Of a result's norm. The libraries sum in different orders, and round differently.
TOLERANCE = 1e-4


@dataclass
class Entrant:
    worker: Worker
    idiom: str
    best: float = math.inf

    def run_round(self, number: int) -> None:
        if number < 2 or self.best < SLOW_SECONDS:
            self.best = min(self.best, self.worker.round(ROUND_SECONDS))

    def side(self) -> Side:
        return Side(self.best, self.worker.peak_bytes(), self.idiom, self.worker.checksums)


Checksums = Sequence[tuple[float, float]]


def check_agreement(name: str, ours: Checksums, peers: Checksums) -> None:
    if not ours or len(ours) != len(peers):
        raise BenchmarkError(f"{name}: {len(ours)} results, but libtorch has {len(peers)}")
    for number, (mine, theirs) in enumerate(zip(ours, peers, strict=True)):
        if not math.dist(mine, theirs) < TOLERANCE * theirs[1]:
            raise BenchmarkError(
                f"{name}: result {number} has checksum {mine}, but libtorch's has {theirs}"
            )


def compare(programs: Path, workload: Workload, threads: int, saved: Side | None = None) -> Row:
    """With a `saved` side for libtorch, only ours runs."""
    with ExitStack() as stack:

        def enter(library: str, idiom: str) -> Entrant:
            arguments = {**workload.arguments, "threads": threads, "idiom": idiom}
            worker = Worker(programs / f"bench_{library}", arguments)
            return Entrant(stack.enter_context(closing(worker)), idiom)

        ours = enter("tapegrad", "plain")
        peers = [] if saved else [enter("libtorch", idiom) for idiom in workload.idioms]
        for checksums in [saved.checksums] if saved else [p.worker.checksums for p in peers]:
            check_agreement(workload.name, ours.worker.checksums, checksums)
        for number in range(ROUNDS):
            for entrant in [ours, *peers]:
                entrant.run_round(number)
            peers.sort(key=lambda peer: peer.best)
            peers = [peer for peer in peers if peer.best < HOPELESS * peers[0].best]
        return Row(ours.side(), peers[0].side() if peers else saved)


def machine_limit(programs: Path, kind: str, threads: int) -> float:
    """Bytes read plus bytes written a second for "copy"; operations a second for "flops"."""
    amount, count = (1 << 28, 2) if kind == "copy" else (1 << 31, 1)
    arguments = {"kind": kind, "threads": threads, "amount": amount, "checked_step": 1}
    with closing(Worker(programs / "bench_machine", arguments)) as worker:
        return count * amount / min(worker.round(ROUND_SECONDS) for _ in range(ROUNDS))
