"""What was measured, and the JSON file that gathers it over several runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..results import save_json

PASSES = ("forward", "backward")


@dataclass
class Timing:
    """One call in one dtype. "backward" is forward and backward together."""

    op: str
    family: str
    label: str
    size: str
    dtype: str
    passes: str
    threads: int
    ours: float = 0
    theirs: float = 0
    # Why there are no times, if there are none.
    fault: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.label, self.dtype, self.passes, self.threads


@dataclass
class Timings:
    hardware: str = ""
    rows: list[Timing] = field(default_factory=list)

    @staticmethod
    def load(path: Path) -> "Timings":
        if not path.exists():
            return Timings()
        saved = json.loads(path.read_text(encoding="utf-8"))
        return Timings(saved["hardware"], [Timing(**row) for row in saved["rows"]])

    def add_to(self, path: Path) -> None:
        """Figures from another machine or another PyTorch are dropped."""
        saved = Timings.load(path)
        earlier = saved.rows if saved.hardware == self.hardware else []
        rows = {row.key: row for row in [*earlier, *self.rows]}
        save_json(path, asdict(Timings(self.hardware, list(rows.values()))))
