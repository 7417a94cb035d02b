"""Every released name is still there, and takes every call that it took."""

import pytest

from api.signatures import accepts_every_call_of, current_lines, holds, parse, released_lines


def test_the_released_signatures_hold():
    lines = released_lines()
    assert "tapegrad.gather(x, index, axis=0)" in lines
    assert [line for line in lines if not holds(line)] == []


def test_the_current_signatures_can_be_pinned():
    assert [line for line in current_lines() if not holds(line)] == []


@pytest.mark.parametrize(
    ("now", "is_compatible"),
    [
        ("(x, axis=0, *, keepdim=False)", True),
        ("(x, axis=0, dtype=None, keepdim=False, **more)", True),
        ("(x=None, axis=0, *, keepdim=False)", True),
        ("(a, axis=0, *, keepdim=False)", False),
        ("(x, axis=-1, *, keepdim=False)", False),
        ("(x, axis, *, keepdim=False)", False),
        ("(x, dtype=None, axis=0, *, keepdim=False)", False),
        ("(x, *, axis=0, keepdim=False)", False),
        ("(x, /, axis=0, *, keepdim=False)", False),
        ("(x, axis=0, *, dtype, keepdim=False)", False),
        ("(x, axis=0)", False),
    ],
)
def test_a_breaking_change_is_caught(now, is_compatible):
    assert (
        accepts_every_call_of(parse(now), parse("(x, axis=0, *, keepdim=False)")) == is_compatible
    )
