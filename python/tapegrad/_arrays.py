"""Has NumPy parse lists and odd arrays for the extension, which imports this on first use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapegrad import Tensor, errors, get_default_dtype, promote_types, tensor
from tapegrad._core import _leaves_of
from tapegrad._dtypes import DType

_KINDS = {dtype: "f" if dtype is DType.bfloat16 else np.dtype(dtype.name).kind for dtype in DType}


def named_dtype(value: Any, label: str) -> DType:
    """The DType for a name or a NumPy dtype."""
    try:
        if value is not None:
            return DType[value if isinstance(value, str) else np.dtype(value).name]
    except (KeyError, TypeError, ValueError):
        pass
    raise errors.DTypeError(f"{label} is {value!r}; it needs a dtype such as tapegrad.float32")


def unpickle(values: NDArray[Any], dtype: str, requires_grad: bool) -> Tensor:
    """Older pickles name this function, so it keeps its name and its parameters."""
    return tensor(values, dtype, requires_grad)


def prepare(
    data: Any, label: str, dtype: DType | None, float_dtype: DType | None
) -> tuple[Any, DType | None]:
    """`data` as something that DLPack can carry, and the dtype of the copy if that differs."""
    is_numpy = isinstance(data, (np.ndarray, np.generic))
    if not is_numpy and (hasattr(data, "__dlpack__") or type(data).__name__ == "PyCapsule"):
        return data, dtype
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise errors.ShapeError(f"{label} is ragged; its rows need equal lengths") from error
    if not is_numpy and isinstance(data, (list, tuple, range, int, float, complex)):
        array, dtype = _literal(array, data, label, dtype, float_dtype)
    is_unsigned_to_float = array.dtype.kind == "u" and dtype is not None and _KINDS[dtype] in "fc"
    if is_unsigned_to_float and int(array.max(initial=0)) >= 2**63:
        array = array.astype("float64")
    return _exportable(array, label), dtype


def _literal(
    array: NDArray[Any], data: Any, label: str, dtype: DType | None, float_dtype: DType | None
) -> tuple[NDArray[Any], DType | None]:
    """Corrects NumPy's reading of a list, whose floats are 64-bit and may stand for integers."""
    if array.dtype.kind in "fcO":
        numbers, others = _leaves_of(data)
        typed = {np.asarray(item).dtype for item in others}
        kinds = numbers + "".join(each.kind for each in typed)
        if kinds.strip("biufc"):
            return array, dtype
        if dtype is None and not (_starts_typed(data) and kinds.strip("biu")):
            dtype = _literal_dtype(kinds, numbers, typed, float_dtype)
        if dtype is not None and _KINDS[dtype] in "iu" and "c" not in kinds:
            array = _exact_integers(array, data, label, dtype)
        elif array.dtype.kind == "O":
            try:
                array = array.astype("complex128" if "c" in kinds else "float64")
            except OverflowError:
                raise errors.DTypeError(f"{label} holds an integer too large for a float") from None
    if dtype is not None and _KINDS[dtype] in "iu":
        _check_range(array, dtype, label)
    return array, dtype


def _starts_typed(data: Any) -> bool:
    """Such a list has the dtype that NumPy gives it."""
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return hasattr(data, "dtype")


def _literal_dtype(
    kinds: str, numbers: str, typed: set[np.dtype[Any]], float_dtype: DType | None
) -> DType | None:
    """Python's numbers have no width of their own; arrays and NumPy's scalars keep theirs."""
    if kinds and not kinds.strip("biu"):
        return DType.int64
    if typed and not numbers:
        return None
    dtype = float_dtype or get_default_dtype()
    if "c" in kinds:
        dtype = promote_types(dtype, DType.complex64)
    for each in typed:
        if each.kind in "fc" and each.name in DType.__members__:
            dtype = promote_types(dtype, each)
    return dtype


def _exact_integers(array: NDArray[Any], data: Any, label: str, dtype: DType) -> NDArray[Any]:
    """Beyond 2**53 a float has lost digits, so the integers are read again one by one."""
    if array.dtype.kind == "f" and not 2**53 <= float(np.abs(array).max(initial=0)) < np.inf:
        return array
    try:
        integers = [int(item) for item in np.array(data, dtype=object).flat]
        return np.array(integers, "int64").reshape(array.shape)
    except (OverflowError, ValueError):
        worst = max(array.flat, key=abs)
        raise errors.DTypeError(f"{label} holds {worst}, which does not fit {dtype.name}") from None


def _check_range(array: NDArray[Any], dtype: DType, label: str) -> None:
    if array.size == 0 or array.dtype.kind not in "iuf":
        return
    limits = np.iinfo(dtype.name)
    for extreme in (array.min().item(), array.max().item()):
        if not limits.min - 1 < extreme < limits.max + 1:
            raise errors.DTypeError(f"{label} holds {extreme}, which does not fit {dtype.name}")


def _exportable(array: NDArray[Any], label: str) -> NDArray[Any]:
    name = array.dtype.name
    if array.dtype.kind != "u" and (
        array.dtype.kind not in "bifc" or name not in DType.__members__
    ):
        raise errors.DTypeError(
            f"{label} has elements of NumPy's type {name}; it needs numbers of at most 64 bits"
        )
    strided_by_elements = all(stride % array.itemsize == 0 for stride in array.strides)
    if array.dtype.isnative and array.flags.aligned and strided_by_elements:
        return array
    return array.astype(name)
