"""PyTorch's quickest ways to make the op table's calls, in terms of our parameters' names.

An op is here if PyTorch has several ways, or if the tests' spelling of it does more than one call.
"""

from collections.abc import Mapping
from typing import Any

# The index of a 2-D x, repeated along the other axis without a copy.
ACROSS = (
    "{index}[:, None].expand(-1, {x}.shape[1]) if {axis} == 0 else {index}.expand(len({x}), -1)"
)
PICKS = ["{x}.index_select({axis}, {index})", f"{{x}}.gather({{axis}}, {ACROSS})"]
TAKES = ["{x}.take(INDEX)", "{x}.view(-1).index_select(0, INDEX)", "{x}.view(-1).gather(0, INDEX)"]
ROWS = "{index}.view(-1, 1).expand_as({updates})"
IN_PLACE = ["add_", "subtract_", "multiply_", "divide_", "fill_"]

IDIOMS = {
    **{op: [f"{{x}}.{op}({{value}})"] for op in IN_PLACE},
    **{op: [f"{op}({{a}}, {{b}})"] for op in ["maximum", "minimum"]},
    **{op: [f"{op}({{a}}, {{b}})"] for op in ["hypot", "logaddexp", "copysign", "nextafter"]},
    "make_complex": ["complex({real}, {imag})"],
    **{op: [f"{op}({{a}}, {{b}})"] for op in ["logical_and", "logical_or", "logical_xor"]},
    "atan2": ["atan2({y}, {x})"],
    "clip_": ["{x}.clip_({low}, {high})"],
    # PyTorch's are views, which leave the work to the next op.
    "conj": ["{x}.conj_physical()"],
    **{op: [f"{{x}}.{op}.contiguous()"] for op in ["real", "imag"]},
    "to": ["{self}.to({dtype!s})"],
    "squeeze": ["{x}.squeeze()"],
    "unsqueeze": ["{x}[None, ..., None]"],
    "transpose": ["{x}.permute(2, 1, 0)"],
    "split": ["{x}.chunk({sections}, {axis})"],
    "unfold": ["{x}.unfold({axis}, {size}, {step})"],
    "sort": ["{x}.sort({axis}, {descending})[0]"],
    "max": ["{x}.amax({axes}, {keepdim})"],
    "min": ["{x}.amin({axes}, {keepdim})"],
    "topk": ["{x}.topk({k}, {axis}, {largest})[0]"],
    "lstsq": ["linalg.lstsq({a}, {b}, driver='gelsd')[0]"],
    "logsumexp": ["{x}.logsumexp({axes}, {keepdim})"],
    "one_hot": ["F.one_hot({labels}, {classes})"],
    "index_select": PICKS,
    "gather": PICKS,
    "gather_nd": [
        "{x}[{index}.unbind(1)]",
        "{x}.flatten(0, 1).index_select(0, {index}[:, 0] * {x}.shape[1] + {index}[:, 1])",
    ],
    "take_along_axis": ["{x}.gather({axis}, {index})"],
    "masked_select": ["{x}.masked_select({mask})", "{x}[{mask}]"],
    "setitem": ["({x}.__setitem__({subscript}, {value}), {x})[1]"],
    "scatter_nd": [
        f"{{updates}}.new_zeros({{shape}}).scatter_add_(0, {ROWS}, {{updates}})",
        "{updates}.new_zeros({shape}).index_add_(0, {index}.view(-1), {updates})",
    ],
}

# `~` becomes `_` in the in-place twin.
WRITES = {
    "index_add": [
        "{x}.index_add~({axis}, {index}, {value})",
        f"{{x}}.scatter_add~({{axis}}, {ACROSS}, {{value}})",
    ],
    "index_copy": [
        "{x}.index_copy~({axis}, {index}, {value})",
        f"{{x}}.scatter~({{axis}}, {ACROSS}, {{value}})",
    ],
    "index_fill": ["{x}.index_fill~({axis}, {index}, {value})"],
    "index_put": ["{x}.index_put~({indices}, {value}, {accumulate})"],
    "masked_fill": ["{x}.masked_fill~({mask}, {value})"],
    "masked_scatter": ["{x}.masked_scatter~({mask}, {values})"],
    "scatter_nd_add": [
        f"{{x}}.scatter_add~(0, {ROWS}, {{updates}})",
        "{x}.index_add~(0, {index}.view(-1), {updates})",
    ],
}


def templates_of(op: str, arguments: Mapping[str, Any]) -> list[str]:
    match op.removesuffix("_"):
        case "take":
            index = {"wrap": "{index} % {x}.numel()", "clip": "{index}.clip(0, {x}.numel() - 1)"}
            return [way.replace("INDEX", index.get(arguments["mode"], "{index}")) for way in TAKES]
        case "prod" | "argmax" | "argmin":
            is_whole = isinstance(arguments["axes"], tuple)
            return [f"{{x}}.{op}({'' if is_whole else '{axes}, {keepdim}'})"]
        case "pad":
            ends = tuple(end for width in reversed(arguments["widths"]) for end in width)
            if arguments["mode"] == "constant":
                return [f"F.pad({{x}}, {ends}, value={{value}})"]
            mode = {"edge": "replicate", "wrap": "circular"}.get(arguments["mode"], "reflect")
            return [f"F.pad({{x}}[None], {ends}, '{mode}').squeeze(0)"]
        case "scatter" if arguments["overwrite"]:
            return [
                "{x}.index_copy~(0, {index}, {updates})",
                f"{{x}}.scatter~(0, {ROWS}, {{updates}})",
            ]
        case "scatter":
            return [f"{{x}}.index_fill~(0, {{index}}, 0).scatter_add_(0, {ROWS}, {{updates}})"]
        case "put_along_axis":
            reduce = {"mul": "prod"}.get(arguments["reduce"], arguments["reduce"])
            if method := {"assign": "scatter", "add": "scatter_add"}.get(reduce):
                return [f"{{x}}.{method}~({{axis}}, {{index}}, {{values}})"]
            return [f"{{x}}.scatter_reduce~({{axis}}, {{index}}, {{values}}, '{reduce}')"]
        case name:
            return WRITES.get(name) or IDIOMS.get(op, [])


def idioms_of(op: str, arguments: Mapping[str, Any]) -> list[str]:
    """Python source, given the call's arguments by name."""
    ending = "_" if op.endswith("_") else ""
    return [way.replace("~", ending).format(**arguments) for way in templates_of(op, arguments)]
