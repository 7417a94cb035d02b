"""The element types."""

import enum


class DType(enum.Enum):
    """The type of a tensor's elements. Each is also a constant of the package: `tg.float32`."""

    # In the order of the C++ enumeration.
    bool = 0
    uint8 = 1
    int8 = 2
    int16 = 3
    int32 = 4
    int64 = 5
    float16 = 6
    bfloat16 = 7
    float32 = 8
    float64 = 9
    complex64 = 10
    complex128 = 11

    def __repr__(self) -> str:
        return f"tapegrad.{self.name}"

    def __str__(self) -> str:
        return repr(self)
