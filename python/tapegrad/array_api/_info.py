"""What a library may ask about the namespace."""

from collections.abc import Sequence

import tapegrad as tg
from tapegrad import DType
from tapegrad.array_api._array import Device, check_device
from tapegrad.array_api._data_types import isdtype

_STANDARD_DTYPES = [dtype for dtype in DType if dtype not in (tg.float16, tg.bfloat16)]


class Info:
    """The capabilities, devices and dtypes of `tapegrad.array_api`."""

    def capabilities(self) -> dict[str, bool | int | None]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        return "cpu"

    def devices(self) -> tuple[Device, ...]:
        return ("cpu",)

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """They follow `tapegrad.set_default_dtype`."""
        check_device("default_dtypes", device)
        floating = tg.get_default_dtype()
        return {
            "real floating": floating,
            "complex floating": tg.promote_types(floating, tg.complex64),
            "integral": tg.int64,
            "indexing": tg.int64,
        }

    def dtypes(
        self, *, device: Device | None = None, kind: str | Sequence[str] | None = None
    ) -> dict[str, DType]:
        """Those of the standard's dtypes that we have, by name."""
        check_device("dtypes", device)
        return {each.name: each for each in _STANDARD_DTYPES if kind is None or isdtype(each, kind)}


def __array_namespace_info__() -> Info:
    """An object that answers questions about the namespace."""
    return Info()
