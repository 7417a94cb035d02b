import gc
import subprocess
import sys
import textwrap

import pytest

import tapegrad as tg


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
