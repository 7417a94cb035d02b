"""Tells the extension which Python file an in-place write comes from."""

import os

_PACKAGE = os.path.join(os.path.dirname(__file__), "")


def name_to_blame(file: str) -> bytes | None:
    """The file's name in UTF-8, or None if the blame belongs to its caller."""
    return None if file.startswith(_PACKAGE) else file.encode("utf-8", "backslashreplace")
