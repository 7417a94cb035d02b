"""Has NumPy parse lists and odd arrays for the extension, which imports this on first use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapegrad import Tensor, errors, tensor
from tapegrad._dtypes import DType

_WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
_DOUBLE = (DType.float64, DType.complex128)


def named_dtype(value: Any, label: str) -> DType:
    """The DType for a name or a NumPy dtype."""
    try:
        if value is not None:
            return DType[value if isinstance(value, str) else np.dtype(value).name]
    except (KeyError, TypeError, ValueError):
        pass
    raise errors.DTypeError(f"{label} is {value!r}; it needs a dtype such as tapegrad.float32")


def unpickle(values: NDArray[Any], dtype: str, requires_grad: bool) -> Tensor:
    """Pickles name this function, so it keeps its name and its parameters."""
    return tensor(values, dtype, requires_grad)


def prepare(
    data: Any, label: str, dtype: DType | None, float_dtype: DType | None
) -> tuple[Any, DType | None]:
    """`data` as something that DLPack can carry, and the dtype of the copy if that differs."""
    is_numpy = isinstance(data, (np.ndarray, np.generic))
    if not is_numpy and hasattr(data, "__dlpack__"):
        return data, dtype
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise errors.ShapeError(f"{label} is ragged; its rows need equal lengths") from error
    if not is_numpy and isinstance(data, (list, tuple, range, int, float, complex)):
        if dtype is None:
            dtype = _literal_dtype(array, data, float_dtype)
        elif dtype.name.startswith(("int", "uint")):
            _check_range(array, dtype, label)
    return _exportable(array, label), dtype


def _literal_dtype(array: NDArray[Any], data: Any, float_dtype: DType | None) -> DType | None:
    """Python's numbers have no width of their own; arrays inside a list keep theirs."""
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    if isinstance(data, range):
        return DType.int64
    if hasattr(data, "dtype"):
        return None
    if array.dtype.kind == "f":
        return float_dtype or DType.float32
    if array.dtype.kind == "c":
        return DType.complex128 if float_dtype in _DOUBLE else DType.complex64
    return None


def _check_range(array: NDArray[Any], dtype: DType, label: str) -> None:
    if array.size == 0 or array.dtype.kind not in "iuf":
        return
    limits = np.iinfo(dtype.name)
    for extreme in (array.min().item(), array.max().item()):
        if not limits.min - 1 < extreme < limits.max + 1:
            raise errors.DTypeError(f"{label} holds {extreme}, which does not fit {dtype.name}")


def _exportable(array: NDArray[Any], label: str) -> NDArray[Any]:
    name = array.dtype.name
    if name in _WIDENED:
        _check_range(array, DType.int64, label)
        return array.astype(_WIDENED[name])
    if array.dtype.kind not in "biufc" or name not in DType.__members__:
        raise errors.DTypeError(
            f"{label} has elements of NumPy's type {name}; it needs numbers of at most 64 bits"
        )
    strided_by_elements = all(stride % array.itemsize == 0 for stride in array.strides)
    if array.dtype.isnative and array.flags.aligned and strided_by_elements:
        return array
    return array.astype(name)
