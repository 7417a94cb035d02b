"""One running worker program; worker/serve.h describes the conversation."""

import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


class BenchmarkError(Exception):
    """A worker failed, or the two libraries disagree."""


def run_command(main: Callable[[], None]) -> None:
    """Unwinds when it is told to end, or the workers that it keeps stopped would stay for good."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"bench: {error}")


def peak_bytes(pid: int) -> int:
    """The most memory that a whole process has had resident."""
    status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


class Worker:
    """It is kept stopped between rounds, so that its idle threads cannot spin during another's."""

    def __init__(self, program: Path, arguments: Mapping[str, Any]) -> None:
        if not program.is_file():
            raise BenchmarkError(f"{program} does not exist; scripts/bench builds it")
        self._command = [str(program), *(f"{name}={value}" for name, value in arguments.items())]
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        try:
            numbers = self._read().split()
        except BaseException:
            self.close()
            raise
        self._process.send_signal(signal.SIGSTOP)
        values = [float(number) for number in numbers]
        self.checksums = list(zip(values[::2], values[1::2], strict=True))

    def _read(self) -> str:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            raise BenchmarkError(f"`{' '.join(self._command)}` ended with status {status}")
        return str(line)

    def round(self, seconds: float) -> float:
        """The median seconds of a step, over about that long."""
        self._process.send_signal(signal.SIGCONT)
        print(seconds, file=self._process.stdin, flush=True)
        median = float(self._read())
        self._process.send_signal(signal.SIGSTOP)
        return median

    def peak_bytes(self) -> int:
        return peak_bytes(self._process.pid)

    def mapped_bytes(self) -> int:
        """The size on disk of the program and of every library that it has loaded."""
        lines = Path(f"/proc/{self._process.pid}/maps").read_text(encoding="utf-8").splitlines()
        files = {Path(line[line.index("/") :]) for line in lines if "/" in line}
        return sum(file.stat().st_size for file in files if file.is_file())

    def close(self) -> None:
        """Lets it end by itself, since OpenMP leaves a file behind when it is killed."""
        self._process.send_signal(signal.SIGCONT)
        self._process.communicate()
