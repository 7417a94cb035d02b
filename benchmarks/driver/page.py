"""docs/performance.md, and the name of the machine that goes with each figure in it."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from .costs import ROOT

PAGE = ROOT / "docs/performance.md"


def describe_cpu() -> str:
    """Virtual machines often hide the model's name, but not its number or its instructions."""
    text = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", text, flags=re.MULTILINE))
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        flags = facts["flags"].split()
        vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "no AVX2"
        name += f" (family {facts['cpu family']}, model {facts['model']}, {vectors})"
    return f"{name}, {os.cpu_count()} cores"


def fill_page(sections: Mapping[str, str], page: Path = PAGE) -> None:
    """Puts each section between its `<!-- title -->` and the next `<!-- end -->`."""
    text = page.read_text(encoding="utf-8")
    for title, body in sections.items():
        start = text.index(f"<!-- {title} -->\n")
        end = text.index("<!-- end -->", start)
        text = f"{text[:start]}<!-- {title} -->\n{body}\n{text[end:]}"
    page.write_text(text, encoding="utf-8")


def print_sections(sections: Mapping[str, str]) -> None:
    for title, body in sections.items():
        if body:
            print(f"## {title}\n\n{body}\n")
