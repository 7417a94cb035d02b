"""Time and memory by op."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tapegrad import _training, errors

if TYPE_CHECKING:
    from tapegrad._results import OpProfile
    from tapegrad.typing import PathLike

__all__ = ["profiler"]


class _Recorded:
    """What a copy of a profiler holds: the results so far."""

    def __init__(self, native: _training.NativeProfiler | _Recorded) -> None:
        self._ops, self._table, self._trace = native.ops(), native.table(), native.chrome_trace()

    def stop(self) -> None:
        pass

    def ops(self) -> list[OpProfile]:
        return list(self._ops)

    def table(self) -> str:
        return self._table

    def chrome_trace(self) -> str:
        return self._trace

    def save_chrome_trace(self, path: PathLike) -> None:
        Path(path).write_text(self._trace, encoding="utf-8")


class profiler:
    """Times every op and backward rule on this thread during a `with` block.

    The results can be read in the block or after it. The trace keeps the first `max_trace_events`
    calls, and the totals count them all.
    """

    def __init__(self, *, max_trace_events: int = 1_000_000) -> None:
        self._max_trace_events = max_trace_events
        self._native: _training.NativeProfiler | _Recorded | None = None

    def __enter__(self) -> profiler:
        self._native = _training.start_profiler(self._max_trace_events)
        return self

    def __exit__(self, *exception: object) -> None:
        self._recording().stop()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": self._native and _Recorded(self._native)}

    def ops(self) -> list[OpProfile]:
        """The totals of each op and direction, the longest time first."""
        return self._recording().ops()

    def table(self) -> str:
        """`ops()` as aligned text."""
        return self._recording().table()

    def chrome_trace(self) -> str:
        """Each call, as JSON in the Trace Event format that Perfetto reads."""
        return self._recording().chrome_trace()

    def save_chrome_trace(self, path: PathLike) -> None:
        """Writes `chrome_trace()` to a file."""
        self._recording().save_chrome_trace(path)

    def _recording(self) -> _training.NativeProfiler | _Recorded:
        if self._native is None:
            raise errors.ValueError("profiler: nothing is recorded; use it in a `with` statement")
        return self._native
