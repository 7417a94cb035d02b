"""Tells the extension which line of the user's Python a write or a warning belongs to."""

import inspect
import os
import warnings
from contextvars import ContextVar

_PACKAGE = os.path.join(os.path.dirname(__file__), "")

# Set while forward mode tries whether a custom backward can be recorded. If not, it says so itself.
is_probing: ContextVar[bool] = ContextVar("is_probing", default=False)


def name_to_blame(file: str) -> bytes | None:
    """The file's name in UTF-8, or None if the blame belongs to its caller."""
    return None if file.startswith(_PACKAGE) else file.encode("utf-8", "backslashreplace")


def warn(message: str) -> None:
    """Raises a UserWarning at the innermost line outside this package and NumPy."""
    if is_probing.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or str(frame.f_globals.get("__name__")).startswith("numpy.")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
