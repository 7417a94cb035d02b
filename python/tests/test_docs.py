"""The Python in the documentation runs."""

import doctest
import re
from pathlib import Path

import numpy as np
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
RECIPES = re.findall(r"^\| `(F\..*?)`.*\| `(.*)` \|$", (ROOT / "docs/peers.md").read_text(), re.M)


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_a_snippet_runs(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(snippet, {"tg": tg})


def test_the_packages_docstring():
    assert tuple(doctest.testmod(tg))[:2] == (0, 4)


def value_and_gradients(lib, expression, **names):
    draw = np.random.default_rng(0).normal
    shapes = {"x": (2, 4, 6, 6), "y": (2, 4, 6, 6), "w": (4, 4, 3, 3), "a": (4,)}
    operands = {k: lib.tensor(draw(0, 3, shape), requires_grad=True) for k, shape in shapes.items()}
    value = eval(expression, operands | names)
    value.sin().sum().backward()
    return [value.detach(), *(x.grad for x in operands.values() if x.grad is not None)]


def test_the_recipes_run():
    assert len(RECIPES) > 15
    assert all(len(value_and_gradients(tg, ours, tg=tg)) > 1 for _, ours in RECIPES)


@pytest.mark.peers
@pytest.mark.parametrize(("theirs", "ours"), RECIPES)
def test_a_recipe_equals_pytorchs_function(theirs, ours):
    import torch

    wanted = value_and_gradients(torch, theirs, torch=torch, F=torch.nn.functional)
    for x, y in zip(value_and_gradients(tg, ours, tg=tg), wanted, strict=True):
        np.testing.assert_allclose(x.numpy(), y.numpy(), rtol=1e-7, atol=1e-8, strict=True)
