"""The timed samples of the op table in tests/ops, as calls."""

import math
from collections.abc import Iterator
from typing import Any

from api.signatures import signature_of
from comparison import draw, in_tapegrad, op_calls, rows

from ..contest import folded
from .call import SIZES, Call, Source, in_any_order
from .operands import Operand
from .torch_idioms import idioms_of


class Name(str):
    """Stands for a tensor in a call's arguments, and prints as a variable."""

    __repr__ = str.__str__


def in_torch(op: str, arguments: str, names: list[str]) -> tuple[Source, ...]:
    """PyTorch's idioms for the op, or else the spelling that the tests compare with."""
    scope = {name: Name(name) for name in names} | {
        "Call": draw.Call,
        "Graph": draw.Graph,
        "inf": math.inf,
    }
    call = eval(f"Call({arguments})", scope)
    call.op = op
    bound = signature_of(in_tapegrad.OPS[op]).bind(*call.args, **call.options)
    bound.apply_defaults()
    if idioms := idioms_of(op, bound.arguments):
        return tuple(map(Source, idioms))
    call = op_calls.like_the_draws(call)
    words = [*map(repr, call.args), *(f"{name}={value!r}" for name, value in call.options.items())]
    return (Source(f"{op}({', '.join(words)})", f"{op} = spelled['{op}']"),)


def call_of(op: str, family: str, size: str, timed: dict[str, Any]) -> Call:
    arguments = timed[size]["arguments"]
    operands = {
        f"x{place}": Operand(**recipe | {"shape": tuple(recipe["shape"])})
        for place, recipe in enumerate(timed[size]["operands"])
    }
    has_numbers = any(operand.role == "numbers" for operand in operands.values())
    title = f"{op}({arguments})"
    ours = {
        "topk": Source(f"{title}[0]"),
        "lstsq": Source(f"{title}[0]"),
        "setitem": Source(f"({title}, x0)[1]"),
        **{name: Source(title, f"{op} = Tensor.{op}") for name in ("clone", "contiguous", "to")},
    }
    return Call(
        op,
        family,
        title,
        size,
        tuple(name.lower() for name in timed["dtypes"]) if has_numbers else ("float32",),
        operands,
        ours.get(op, Source(title)),
        in_torch(op, arguments, list(operands)),
        before="x0 = original[0].clone()" if op.endswith("_") or op == "setitem" else "",
        # Which of two equal elements comes first, and so gets a gradient, is open in PyTorch.
        digest=in_any_order if op in ("sort", "topk") else folded,
        has_backward=has_numbers,
    )


def table_calls() -> Iterator[list[Call]]:
    """Each timed sample, at its sizes."""
    for op, about in rows.table().items():
        for timed in about["timed"]:
            yield [call_of(op, about["family"], size, timed) for size in SIZES if size in timed]
