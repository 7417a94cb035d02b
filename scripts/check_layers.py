"""Checks that includes point down the layers, and that public headers include nothing private."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# From the bottom up. include/ holds the header that includes all the others.
LAYERS = ["tensor", "autograd", "ops", "grad_ops", "io", "nn", "include", "distributed"]
USERS_OF_THE_PUBLIC_API = ["distributed", "python", "examples", "benchmarks"]
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
DEPENDENCY = re.compile(r"(oneapi|tbb|hwy|spdlog|fmt|Eigen|nlohmann)/|(zip|zlib|mpi)\.h")


def layer_of(header: str) -> str | None:
    """The layer that holds an included header; None for headers from elsewhere."""
    for layer in LAYERS:
        public = ROOT / "include" if layer == "include" else ROOT / layer / "include"
        if header.startswith(f"{layer}/") or (public / header).is_file():
            return layer
    return None


def fault(source: Path, header: str) -> str | None:
    folder = source.parts[0]
    layer = layer_of(header)
    is_public = "include" in source.parts
    if ".." in Path(header).parts:
        return "is relative, which hides its layer"
    if layer is None:
        leaks = is_public and source.name != "eigen.h" and DEPENDENCY.match(header)
        return "puts a dependency into a public header" if leaks else None
    if folder in LAYERS and LAYERS.index(layer) > LAYERS.index(folder):
        return f"points up, from {folder}/ to {layer}/"
    is_outsider = folder in USERS_OF_THE_PUBLIC_API and folder != layer
    if not header.startswith("tapegrad/") and (is_public or is_outsider):
        return "is private"
    return None


def faults() -> Iterator[str]:
    for folder in sorted({*LAYERS, *USERS_OF_THE_PUBLIC_API}):
        for path in sorted([*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cpp")]):
            source = path.relative_to(ROOT)
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                include = INCLUDE.match(line)
                if include and (problem := fault(source, include[1])):
                    yield f"{source}:{number}: {include[1]} {problem}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
