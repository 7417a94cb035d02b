"""The errors that tapegrad raises. Each is also the built-in exception that Python would raise."""

import builtins
import functools
from typing import Any

__all__ = [
    "AutogradError",
    "DTypeError",
    "Error",
    "FileError",
    "IndexError",
    "OutOfMemoryError",
    "ShapeError",
    "ValueError",
]


class Error(Exception):
    """The base of everything tapegrad raises. The message starts with the name of the op."""


class IndexError(Error, builtins.IndexError):
    """An index is out of range, or a subscript is malformed."""


class ShapeError(Error, builtins.ValueError):
    """A rank, size or axis does not fit."""


class DTypeError(Error, TypeError):
    """An op does not take this dtype or type, or a number does not fit a dtype."""


class ValueError(Error, builtins.ValueError):
    """Any other bad argument, such as an option out of range or a read-only destination."""


class AutogradError(Error, RuntimeError):
    """A gradient cannot be computed, or a write would make it wrong."""


class FileError(Error, OSError):
    """A file is missing, damaged or cannot be written.

    If the system refused, it has an `errno` and is also the built-in for that: FileNotFoundError,
    PermissionError and so on.
    """


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, even after the cache was given back."""


class _SystemFileError(FileError):
    def __reduce__(self) -> tuple[Any, ...]:
        return _file_error, (str(self), self.errno), vars(self)


@functools.cache
def _file_error_class(errno: int) -> type[FileError]:
    builtin = type(OSError(errno, ""))
    return type("FileError", (_SystemFileError, builtin), {"__module__": __name__})


def _file_error(message: str, errno: int) -> FileError:
    """For the extension and for pickles. Without `strerror`, the message is shown as it is."""
    error = _file_error_class(errno)(message)
    error.errno = errno
    return error
