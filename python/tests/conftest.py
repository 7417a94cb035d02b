import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import huggingface_hub
import pytest

import tapegrad as tg

# SciPy reads this when it is first imported.
os.environ["SCIPY_ARRAY_API"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    tg.manual_seed(0)


@pytest.fixture
def no_leaks():
    """Fails if the test leaves tensors or tape nodes alive."""

    def held():
        gc.collect()
        stats = tg.memory_stats()
        return stats.live_bytes, stats.live_nodes

    before = held()
    gc.freeze()  # So that later collections pass over what is alive now.
    yield
    assert held() == before


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session")
def published():
    """Gives the folder with these files of a model on the Hugging Face hub."""

    def download(name, *files):
        try:
            paths = [huggingface_hub.hf_hub_download(name, file) for file in files]
        except huggingface_hub.errors.LocalEntryNotFoundError:
            pytest.skip(f"{name} is not in the cache, and the hub cannot be reached")
        return Path(paths[0]).parent

    return download


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a new interpreter, which must succeed."""

    def run(source):
        program = tmp_path / "program.py"
        program.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, program], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done

    return run
