"""The results that have named fields. Those that may gain fields are not tuples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from tapegrad._core import Tensor

__all__ = [
    "BagGrads",
    "CheckOpReport",
    "EdgeGrads",
    "EigResult",
    "GeneratorState",
    "GradcheckElement",
    "GradcheckReport",
    "JvpResult",
    "LoadResult",
    "LstsqResult",
    "MemoryStats",
    "OpCheck",
    "OpProfile",
    "QrResult",
    "RowGrad",
    "SafetensorsFile",
    "SendGrads",
    "SignAndLogDet",
    "SparseDerivative",
    "SparsityPattern",
    "SvdResult",
    "TopkResult",
    "UniqueAllResult",
    "WriteGrads",
]


class WriteGrads(NamedTuple):
    """The gradients of a write. That of the values is None if they were a number."""

    x_grad: Tensor
    values_grad: Tensor | None


class SendGrads(NamedTuple):
    """The gradients of send_ue_recv. That of an integer operand is None."""

    x_grad: Tensor
    e_grad: Tensor


class EdgeGrads(NamedTuple):
    """The gradients of send_uv or edge_dot. That of an integer operand is None."""

    x_grad: Tensor
    y_grad: Tensor


class BagGrads(NamedTuple):
    """The gradients of embedding_bag. That of the weights is None if there were none."""

    table_grad: Tensor
    weights_grad: Tensor | None


class RowGrad(NamedTuple):
    """A gradient that is zero outside some rows of axis 0."""

    rows: Tensor
    values: Tensor


class JvpResult(NamedTuple):
    """A function's outputs, and the tangent of each."""

    outputs: list[Tensor]
    tangents: list[Tensor]


class SparsityPattern(NamedTuple):
    """The entries of a matrix that can be other than zero."""

    rows: Tensor
    columns: Tensor


class SparseDerivative(NamedTuple):
    """A matrix as its entries, by row and then column, and how many products it took."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    passes: int


class UniqueAllResult(NamedTuple):
    """The distinct values, where each first occurs, which each element is, and their counts."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class TopkResult(NamedTuple):
    """The elements picked, and where along the axis each was."""

    values: Tensor
    indices: Tensor


class SignAndLogDet(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


class QrResult(NamedTuple):
    """A matrix as `Q @ R`: orthonormal columns, times an upper triangle."""

    Q: Tensor
    R: Tensor


class SvdResult(NamedTuple):
    """A matrix as `U @ diag(S) @ Vh`, with the singular values S in descending order."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class EigResult(NamedTuple):
    """Eigenvalues, and a column of norm one for each."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class LstsqResult(NamedTuple):
    """A least-squares solution, its squared residuals, and what was found of the matrix."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class SafetensorsFile(NamedTuple):
    """The tensors of a file, and the free text that it holds beside them."""

    tensors: dict[str, Tensor]
    metadata: dict[str, str]


class LoadResult(NamedTuple):
    """The module's tensors that got no values, and the state's names that were not used."""

    missing: list[str]
    unexpected: list[str]


class GeneratorState(NamedTuple):
    """All that a generator holds."""

    seed: int
    offset: int


@dataclass(frozen=True)
class MemoryStats:
    """Memory held for elements, tensor headers, the tape and scratch space, over all threads."""

    live_bytes: int
    peak_bytes: int
    cached_bytes: int
    total_bytes: int
    total_allocations: int
    live_nodes: int


@dataclass(frozen=True)
class OpProfile:
    """The totals of one op in one direction, without what it spent in other ops."""

    name: str
    backward: bool
    calls: int
    seconds: float
    bytes: int


@dataclass(frozen=True)
class GradcheckElement:
    """One element of one of a function's inputs or outputs."""

    tensor: int
    index: tuple[int, ...]
    imaginary: bool


@dataclass(frozen=True, repr=False)
class GradcheckReport:
    """The outcome of a check, and the derivative that came out worst. True if the check passed."""

    verdict: Literal["passed", "kink", "wrong_gradient", "not_finite", "inconclusive"]
    checked: int
    failed: int
    input: GradcheckElement
    output: GradcheckElement
    analytic: float
    numerical: float
    left_slope: float
    right_slope: float
    tolerance: float
    projected: bool
    order: int
    text: str
    op: str = ""
    site: str = ""
    diagnosis: str = ""
    sensitivity: float = 0.0

    def __bool__(self) -> bool:
        return self.verdict == "passed"

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class OpCheck:
    """One of check_op's checks, with what failed or why it was skipped."""

    name: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str


@dataclass(frozen=True, repr=False)
class CheckOpReport:
    """The outcome of check_op. True if no check failed."""

    checks: tuple[OpCheck, ...]
    text: str

    def __bool__(self) -> bool:
        return all(check.outcome != "failed" for check in self.checks)

    def __repr__(self) -> str:
        return self.text
