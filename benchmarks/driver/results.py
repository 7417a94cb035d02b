"""What was measured, and the JSON file that gathers it over several runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Side:
    """One library on one workload."""

    seconds: float
    peak_bytes: int
    idiom: str
    checksums: list[tuple[float, float]]


@dataclass
class Row:
    ours: Side
    peer: Side | None

    @property
    def ratio(self) -> float | None:
        return self.peer.seconds / self.ours.seconds if self.peer else None


def save_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


def key(name: str, threads: int) -> str:
    return f"{name} @{threads}"


@dataclass
class Results:
    hardware: str = ""
    # These two are indexed by `key`.
    limits: dict[str, float] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    # Ours, then libtorch's.
    costs: dict[str, list[float]] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        if not path.exists():
            return Results()
        saved = json.loads(path.read_text(encoding="utf-8"))
        rows = {
            name: Row(Side(**row["ours"]), row["peer"] and Side(**row["peer"]))
            for name, row in saved["rows"].items()
        }
        return Results(**{**saved, "rows": rows})

    def save(self, path: Path) -> None:
        save_json(path, asdict(self))
