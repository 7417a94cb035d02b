"""Checks that each C++ file compiles by itself, which a build of joined sources cannot show.

Usage: check_standalone.py FILE... -- FLAG...
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Most of a file's time goes to these. A file gets those that it includes anyway precompiled, which
# hides nothing.
SLOW_HEADERS = ["tapegrad/tensor.h", "gtest/gtest.h", "nanobind/nanobind.h"]


def clang(source: str, flags: Sequence[str]) -> subprocess.CompletedProcess[str]:
    command = ["clang++", *flags, "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def including(path: str) -> str:
    # A header that is compiled for each instruction set comes after Highway's, by design.
    highway = "#include <hwy/highway.h>\n" if path.endswith("-inl.h") else ""
    return f'{highway}#include "{Path(path).resolve()}"\n'


def faults(paths: Sequence[str], flags: Sequence[str]) -> list[str]:
    def slow_headers_of(path: str) -> tuple[str, ...]:
        included = clang(including(path), [*flags, "-M", "-xc++"]).stdout
        return tuple(header for header in SLOW_HEADERS if f"/{header}" in included)

    def precompile(headers: tuple[str, ...]) -> list[str]:
        output = f"{folder}/{hash(headers)}.pch"
        source = "".join(f"#include <{header}>\n" for header in headers)
        done = clang(source, [*flags, "-fpch-instantiate-templates", "-o", output, "-xc++-header"])
        return ["-include-pch", output] if done.returncode == 0 else []

    def check(path: str, headers: tuple[str, ...]) -> str:
        done = clang(including(path), [*flags, *precompiled[headers], "-fsyntax-only", "-xc++"])
        return f"{path} does not compile by itself:\n{done.stderr}" if done.returncode else ""

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        slow = list(pool.map(slow_headers_of, paths))
        distinct = list(set(slow))
        precompiled = dict(zip(distinct, pool.map(precompile, distinct), strict=True))
        return list(filter(None, pool.map(check, paths, slow)))


if __name__ == "__main__":
    end = sys.argv.index("--")
    sys.exit("\n".join(faults(sys.argv[1:end], sys.argv[end + 1 :])) or None)
