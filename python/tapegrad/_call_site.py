"""Tells the extension which line of the user's Python a write or a warning belongs to."""

import dis
import functools
import inspect
import os
import warnings
from types import CodeType

_PACKAGE = os.path.join(os.path.dirname(__file__), "")

# A line with one of these asks for a number on purpose, prints it or only tests it.
_DELIBERATE = {"float", "complex", "%", "BINARY_MODULO", "isclose", "isfinite", "isinf", "isnan"}


def name_to_blame(file: str) -> bytes | None:
    """The file's name in UTF-8, or None if the blame belongs to its caller."""
    return None if file.startswith(_PACKAGE) else file.encode("utf-8", "backslashreplace")


def warn(message: str) -> None:
    """Raises a UserWarning at the innermost line outside this package and NumPy."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or str(frame.f_globals.get("__name__")).startswith("numpy.")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def warn_of_implicit_number() -> None:
    """`math.sin(x)` reads a tracked tensor just as `float(x)` does. Only the line tells which."""
    here = inspect.currentframe()
    caller = here and here.f_back
    if caller and not _is_deliberate(caller.f_code, caller.f_lineno):
        warn(
            "a tracked tensor became a plain number, so no gradient flows through what is computed "
            "from it; use tapegrad's ops, or pass its item()"
        )


@functools.lru_cache
def _is_deliberate(code: CodeType, line: int) -> bool:
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    return any(
        _DELIBERATE & {step.opname, step.argrepr.removeprefix("NULL + ").removesuffix(" + NULL")}
        for step in dis.get_instructions(code)
        if any(step.offset in span for span in spans)
    )
