"""The Python in the documentation runs."""

import doctest
import re
from pathlib import Path

import pytest

import tapegrad as tg

ROOT = Path(__file__).parents[2]
SNIPPETS = [
    pytest.param(match[1], id=f"{page.name}:{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, match in enumerate(
        re.finditer(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_a_snippet_runs(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(snippet, {"tg": tg})


def test_the_packages_docstring():
    assert tuple(doctest.testmod(tg))[:2] == (0, 4)
