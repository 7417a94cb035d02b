"""Which calls are timed in which dtypes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .call import Call
from .table_calls import table_calls
from .written_calls import written_calls

DTYPES = ["Float32", "Float64", "Float16", "BFloat16", "Complex64", "Complex128", "Int32", "Int64"]
OTHER_DTYPES = ["Float64", "Float16", "BFloat16", "Complex64"]


@dataclass(frozen=True)
class Case:
    call: Call
    dtype: str


def cases(dtypes: Sequence[str] = ()) -> Iterator[Case]:
    """Every call in those of `dtypes` that it takes.

    With none, every call in Float32, or in Int32 if it takes only integers; and in each of
    OTHER_DTYPES the first call of each op that takes it. In-place twins share their op's kernels,
    and are left out of those.
    """
    seen: set[tuple[str, str]] = set()
    for calls in [*table_calls(), *written_calls()]:
        op = calls[0].op
        taken = [dtype for dtype in DTYPES if dtype.lower() in calls[0].dtypes]
        if dtypes:
            chosen = [dtype for dtype in taken if dtype in dtypes]
        else:
            is_twin = calls[0].before and calls[0].has_backward
            others = [d for d in taken[1:] if d in OTHER_DTYPES and (op, d) not in seen]
            chosen = taken[:1] + ([] if is_twin else others)
            seen |= {(op, dtype) for dtype in chosen}
        yield from (Case(call, dtype) for dtype in chosen for call in calls)
