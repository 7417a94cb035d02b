"""Checks that tests/api and tests/package use every name that a public header declares.

A new op's row in tests/ops will do until it is released. With --release it does not.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A type, or the first function, field or constant on a line of a formatted header.
DECLARATION = re.compile(
    r"(?:  )?(?:(?:struct|class|enum class) (\w+)|[\w\[][^(=;{]*?[ &*](\w+)(?:\(| =|;))"
)
PRIVATE = re.compile(
    r"^namespace (?:tapegrad::)?detail \{.*?^\}  // namespace|^ (?:private|protected):.*?^\};",
    re.DOTALL | re.MULTILINE,
)
ATTRIBUTE = re.compile(r"\[\[.*?\]\]\s*", re.DOTALL)
NO_DECLARATION = re.compile(r"\s*(template|return|friend|if|for|switch|namespace)\b|\s+using")


def names_in(header: Path) -> Iterator[str]:
    for line in ATTRIBUTE.sub("", PRIVATE.sub("", header.read_text(encoding="utf-8"))).splitlines():
        found = DECLARATION.match(line)
        if found and not NO_DECLARATION.match(line) and "operator" not in found[0]:
            yield found[1] or found[2]


def unused_names(is_release: bool) -> Iterator[str]:
    programs = [*ROOT.glob("tests/api/*.cpp"), *ROOT.glob("tests/package/*.cpp")]
    programs += [] if is_release else ROOT.glob("tests/ops/*/*rows.cpp")
    used = {word for path in programs for word in re.findall(r"\w+", path.read_text("utf-8"))}
    for header in sorted(ROOT.glob("*/include/tapegrad/**/*.h")):
        for name in sorted(set(names_in(header)) - used) if "detail" not in header.parts else []:
            yield f"{header.relative_to(ROOT)}: {name} is public, so use it in tests/api"


if __name__ == "__main__":
    sys.exit("\n".join(unused_names("--release" in sys.argv)) or None)
