"""The standard's linear algebra extension. Matrices lie in the last two axes of a batch."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import tapegrad as tg
from tapegrad import DType
from tapegrad.array_api._array import Array, Integers, operand, unwrap
from tapegrad.array_api._statistics import accumulated

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr",
    "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product."""
    return Array(tg.matmul(unwrap(x1), unwrap(x2)))


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    return Array(unwrap(x)).mT


def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Array:
    """Products summed over pairs of axes: those listed, or the last of x1 and the first of x2."""
    return Array(tg.tensordot(unwrap(x1), unwrap(x2), axes))


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The sum of `conj(x1) * x2` along an axis."""
    return Array(tg.vecdot(unwrap(x1), unwrap(x2), axis))


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors of three elements along an axis."""
    return Array(tg.cross(unwrap(x1), unwrap(x2), axis))


def outer(x1: Array, x2: Array, /) -> Array:
    """`x1[i] * x2[j]`, of two vectors."""
    a, b = unwrap(x1), unwrap(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise tg.ShapeError(f"outer: the shapes are {a.shape} and {b.shape}; it needs two vectors")
    return Array(tg.outer(a, b))


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A view of the elements at [i, i + offset] of each matrix."""
    return Array(tg.diagonal(unwrap(x), offset, -2, -1))


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of `diagonal`."""
    return accumulated(lambda cast: tg.sum(cast, -1), diagonal(x, offset=offset).tensor, dtype)


def matrix_power(x: Array, n: int, /) -> Array:
    """The product of n copies of each matrix, or of -n copies of its inverse."""
    return Array(tg.matrix_power(unwrap(x), n))


def solve(x1: Array, x2: Array, /) -> Array:
    """The x for which `x1 @ x` is x2."""
    return Array(tg.solve(unwrap(x1), unwrap(x2)))


def inv(x: Array, /) -> Array:
    """The inverse."""
    return Array(tg.inv(unwrap(x)))


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    return Array(tg.pinv(unwrap(x), rtol=operand(rtol)))


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values are above `rtol` times the largest."""
    return Array(tg.matrix_rank(unwrap(x), rtol=operand(rtol)))


def det(x: Array, /) -> Array:
    """The determinant."""
    return Array(tg.det(unwrap(x)))


def slogdet(x: Array, /) -> SlogdetResult:
    """The determinant as `sign * exp(logabsdet)`."""
    return SlogdetResult(*map(Array, tg.slogdet(unwrap(x))))


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix."""
    lower = tg.cholesky(unwrap(x))
    return Array(tg.conj(lower)).mT if upper else Array(lower)


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns Q and an upper triangular R, whose product is x."""
    return QRResult(*map(Array, tg.qr(unwrap(x), mode=mode)))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition, the largest value first."""
    return SVDResult(*map(Array, tg.svd(unwrap(x), full_matrices=full_matrices)))


def svdvals(x: Array, /) -> Array:
    """The singular values, the largest first."""
    return Array(tg.svdvals(unwrap(x)))


def eigh(x: Array, /) -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    return EigResult(*map(Array, tg.eigh(unwrap(x))))


def eigvalsh(x: Array, /) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return Array(tg.eigvalsh(unwrap(x)))


def eig(x: Array, /) -> EigResult:
    """The complex eigenvalues of any square matrix, and its eigenvectors as columns."""
    return EigResult(*map(Array, tg.eig(unwrap(x))))


def eigvals(x: Array, /) -> Array:
    """The complex eigenvalues of any square matrix."""
    return Array(tg.eigvals(unwrap(x)))


def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Array:
    """The norm of each matrix."""
    return Array(tg.matrix_norm(unwrap(x), ord="fro" if ord is None else ord, keepdim=keepdims))


def vector_norm(
    x: Array, /, *, axis: Integers | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """The norm of the elements along these axes, or of all."""
    return Array(tg.norm(unwrap(x), axis, ord=ord, keepdim=keepdims))
