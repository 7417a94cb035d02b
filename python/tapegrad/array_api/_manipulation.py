"""Functions that rearrange elements. They give views where tapegrad's ops do."""

import itertools
from collections.abc import Sequence

import tapegrad as tg
from tapegrad import Tensor
from tapegrad.array_api._array import Array, Integers, operand, unwrap

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "expand_dims", "flip",
    "moveaxis", "permute_dims", "repeat", "reshape", "roll", "squeeze", "stack", "take",
    "take_along_axis", "tile", "unstack",
]  # fmt: skip


class _AxisError(tg.ShapeError, tg.IndexError):
    """The standard wants an IndexError from `expand_dims`, where tapegrad has a ShapeError."""


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape to which all of these broadcast."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = set(sizes) - {1}
        if len(stretched) > 1 or min(sizes) < 0:
            raise tg.ShapeError(
                f"broadcast_shapes: the shapes are {list(shapes)}; counted from the last axis, "
                "their sizes need to be equal or 1, and not negative"
            )
        result.append(max(stretched, default=1))
    return tuple(reversed(result))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of the arrays in their common shape."""
    tensors = [unwrap(x) for x in arrays]
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(Array(tg.broadcast_to(tensor, shape)) for tensor in tensors)


def broadcast_to(x: Array, /, shape: Sequence[int]) -> Array:
    """A view in a larger shape. It refuses writes if anything was repeated."""
    return Array(tg.broadcast_to(unwrap(x), shape))


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along an axis that they have, or flattened and joined."""
    if axis is None:
        return Array(tg.concat([tg.reshape(unwrap(x), -1) for x in arrays]))
    return Array(tg.concat([unwrap(x) for x in arrays], axis))


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """The arrays joined along a new axis."""
    return Array(tg.stack([unwrap(x) for x in arrays], axis))


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view of each slice along an axis. Single elements are copies, as with subscripts."""
    tensor = unwrap(x)
    return tuple(map(Array, tg.unbind(tensor.clone() if tensor.ndim == 1 else tensor, axis)))


def expand_dims(x: Array, /, axis: Integers = 0) -> Array:
    """A view with axes of size one at these positions of the result."""
    tensor = unwrap(x)
    try:
        return Array(tg.unsqueeze(tensor, axis))
    except tg.ShapeError as error:
        raise _AxisError(str(error).replace("unsqueeze", "expand_dims", 1)) from None


def squeeze(x: Array, /, axis: Integers) -> Array:
    """A view without these axes of size one."""
    return Array(tg.squeeze(unwrap(x), axis))


def flip(x: Array, /, *, axis: Integers | None = None) -> Array:
    """A view with the elements reversed along these axes, or along all."""
    return Array(tg.flip(unwrap(x), axis))


def moveaxis(x: Array, source: Integers, destination: Integers, /) -> Array:
    """A view with some axes at new positions, and the others in their order."""
    return Array(tg.moveaxis(unwrap(x), source, destination))


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """A view whose axis i is axis `axes[i]` of x."""
    return Array(tg.transpose(unwrap(x), axes))


def reshape(x: Array, /, shape: Integers, *, copy: bool | None = None) -> Array:
    """The elements in another shape, of which one size may be -1."""
    tensor = unwrap(x)
    result = tg.reshape(tensor, shape)
    # A view keeps the order of the elements, so it cannot become contiguous.
    is_copy = result.is_contiguous() and not tensor.is_contiguous()
    if is_copy and copy is not None and not copy:
        raise tg.ValueError(
            f"reshape: the strides {tensor.strides} allow no view of shape {result.shape}; "
            "pass copy=None"
        )
    return Array(result.clone() if copy and not is_copy else result)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Each slice along an axis, or each element of flattened x, several times in a row."""
    return Array(tg.repeat(unwrap(x), operand(repeats), axis))


def roll(x: Array, /, shift: Integers, *, axis: Integers | None = None) -> Array:
    """The elements rotated along these axes, or in row-major order."""
    return Array(tg.roll(unwrap(x), shift, axis))


def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    """x repeated whole along each axis."""
    return Array(tg.tile(unwrap(x), repetitions))


def _index(indices: Array) -> Tensor:
    index = unwrap(indices)
    return index.to(tg.int64) if index.dtype in (tg.uint8, tg.int8, tg.int16) else index


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices at these positions of an axis, or the elements at those of flattened x."""
    if axis is None:
        return Array(tg.take(unwrap(x), _index(indices)))
    tensor, index = unwrap(x), _index(indices)
    slices = tg.index_select(tensor, tg.reshape(index, -1), axis)
    if index.ndim == 1:
        return Array(slices)
    axis %= tensor.ndim
    return Array(tg.reshape(slices, tensor.shape[:axis] + index.shape + tensor.shape[axis + 1 :]))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """For each line of x along an axis, the elements that the same line of indices names."""
    return Array(tg.take_along_axis(unwrap(x), _index(indices), axis))
