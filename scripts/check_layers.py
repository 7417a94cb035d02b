"""Checks the structure of the tree: see "Layers" in docs/architecture.md.

With --list, prints each layer's internal interface instead.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. include/ holds the header that includes all the others.
LAYERS = ["tensor", "autograd", "ops", "grad_ops", "io", "nn", "include", "distributed"]
USERS_OF_THE_PUBLIC_API = ["python", "examples", "benchmarks"]
MAY_TOUCH_INSIDES = ["tensor", "autograd"]
# The folders that are divided by op family, and what else each holds.
BY_FAMILY = {
    "ops/src": ["common"],
    "grad_ops/src": ["derivatives", "gradcheck"],
    "tests/ops": ["table"],
    "python/src/ops": [],
}
MOST_FILES_IN_A_FOLDER = 25

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
MARK = re.compile(r"// Internal interface, open to (.*)\.\n")
EVERYONE = "all higher layers"
INSIDES = re.compile(
    r"\b(impl(?=\()|TensorImpl|TensorAccess|History|Storage|wrap_storage|WriteLog|PendingWrite"
    r"|GradSlot|set_history|exchange_node|carry_retain_grad|detach_from_base)\b"
)
DEPENDENCY = re.compile(r"(oneapi|tbb|hwy|spdlog|fmt|Eigen|nlohmann|gtest)/|(zip|zlib|mpi)\.h")
OPT_IN_HEADERS = ("/eigen.h", "/gtest.h")


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.texts = {
            path.relative_to(root).as_posix(): path.read_text(encoding="utf-8")
            for folder in [*LAYERS, *USERS_OF_THE_PUBLIC_API, "tests"]
            for path in sorted((root / folder).rglob("*"))
            if path.suffix in (".h", ".cpp")
        }
        # For each marked header, the folders that may include it.
        self.interface = {
            name: mark[1].split(", ")
            for name, text in self.texts.items()
            if (mark := MARK.match(text))
        }
        self.used_marks: set[tuple[str, str]] = set()

    def layer_of(self, header: str) -> str | None:
        """The layer that holds an included header; None for headers from elsewhere."""
        for layer in LAYERS:
            public = "include" if layer == "include" else f"{layer}/include"
            if header.startswith(f"{layer}/") or f"{public}/{header}" in self.texts:
                return layer
        return None

    def is_open(self, header: str, source: str) -> bool:
        marks = {
            (header, folder)
            for folder in self.interface.get(header, [])
            if folder == EVERYONE or source.startswith(folder)
        }
        self.used_marks |= marks
        return bool(marks)

    def include_fault(self, source: str, header: str) -> str | None:
        folder = source.split("/")[0]
        layer = self.layer_of(header)
        is_public = "include" in source.split("/")
        if {".", ".."} & set(header.split("/")) or header.startswith("/"):
            return "is not named from the top of the tree, which hides its layer"
        if layer is None:
            leaks = is_public and not source.endswith(OPT_IN_HEADERS) and DEPENDENCY.match(header)
            return "puts a dependency into a public header" if leaks else None
        if folder in LAYERS and LAYERS.index(layer) > LAYERS.index(folder):
            return f"points up, from {folder}/ to {layer}/"
        if header.startswith("tapegrad/") or (folder == layer and not is_public):
            return None
        if is_public or folder in [*USERS_OF_THE_PUBLIC_API, "distributed"]:
            return "is not a public header"
        if not self.is_open(header, source):
            return f"is private to {layer}/: its first line does not open it to this folder"
        return None

    def source_faults(self, source: str) -> Iterator[str]:
        folder = source.split("/")[0]
        for number, line in enumerate(self.texts[source].splitlines(), 1):
            include = INCLUDE.match(line)
            if include and (problem := self.include_fault(source, include[1])):
                yield f"{source}:{number}: {include[1]} {problem}"
            # The inline functions of an interface bring these names along.
            name = INSIDES.search(line.split("//")[0])
            if name and folder in LAYERS and folder not in MAY_TOUCH_INSIDES:
                yield f"{source}:{number}: {name[1]} is for tensor/ and autograd/ alone"

    def folder_faults(self) -> Iterator[str]:
        for folder, count in Counter(name.rpartition("/")[0] for name in self.texts).items():
            if count > MOST_FILES_IN_A_FOLDER:
                yield f"{folder}: {count} files are too many to take in; divide them by subject"
        for name in self.texts:
            for top, extra in BY_FAMILY.items():
                family = name.removeprefix(f"{top}/").split("/")[0].removesuffix(".cpp")
                is_named = family in extra or f"ops/include/tapegrad/{family}.h" in self.texts
                if name.startswith(f"{top}/") and not is_named:
                    yield f"{name}: its family is not named after a header of ops/include"

    def faults(self) -> Iterator[str]:
        for source in self.texts:
            if not source.startswith("tests/"):
                yield from self.source_faults(source)
        for header, folders in self.interface.items():
            for folder in folders:
                if (header, folder) not in self.used_marks:
                    yield f"{header}:1: it is open to {folder}, where nothing includes it"
        yield from self.folder_faults()


if __name__ == "__main__":
    tree = Tree(Path(__file__).resolve().parent.parent)
    if sys.argv[1:] == ["--list"]:
        for header, folders in tree.interface.items():
            print(f"{header:56} {', '.join(folders)}")
    else:
        sys.exit("\n".join(tree.faults()) or None)
