"""Runs a call in a library, and says where two outcomes differ."""

import warnings
from dataclasses import dataclass, field

import numpy as np

from comparison.draw import Array, Graph

TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-5, "float64": 1e-11}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


@dataclass
class Outcome:
    error: str = ""
    outputs: list[Array] = field(default_factory=list)
    gradient_error: str = ""
    gradients: list[Array | None] = field(default_factory=list)


def tracked_arrays(call):
    """Weights of losses and running statistics get no gradient."""
    constants = [call.options.get("weight"), call.options.get("pos_weight")]
    constants += call.args[1:3] if call.op == "batch_norm" else []
    return [a for a in call.arrays if a.kind in "fc" and a not in constants]


def all_finite(arrays):
    return all(np.isfinite(array.values).all() for array in arrays)


def output_gradient(output):
    """The same for every library, and exact in every dtype."""
    real, imaginary = np.random.default_rng(0).integers(1, 9, (2, *output.shape)) / 8
    values = real - 1j * imaginary if output.kind == "c" else real
    return Array(np.asarray(values, output.values.dtype), output.dtype)


def as_list(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def run(library, call):
    """`library` is a module with OPS, REFUSALS, `tensor`, `operand`, `array` and `gradients`."""
    outcome, tracked = Outcome(), tracked_arrays(call)
    leaves = {a: library.tensor(a, a in tracked) for a in call.arrays}
    graph = getattr(library, "Graph", Graph)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            args, options = call.map(lambda array: library.operand(leaves[array]), graph)
            results = as_list(library.OPS[call.op](*args, **options))
            outcome.outputs = [library.array(result) for result in results]
        except library.REFUSALS as error:
            return Outcome(error=f"{type(error).__name__}: {error}")
        if not (library.gradients and tracked and all_finite(call.arrays + outcome.outputs)):
            return outcome
        seeds = [
            (result, library.tensor(output_gradient(output), False))
            for result, output in zip(results, outcome.outputs, strict=True)
            if output.kind in "fc"
        ]
        if not seeds:
            return outcome
        try:
            gradients = library.gradients(seeds, [leaves[array] for array in tracked])
            outcome.gradients = [None if g is None else library.array(g) for g in gradients]
        except library.REFUSALS as error:
            outcome.gradient_error = f"{type(error).__name__}: {error}"
    return outcome


def tolerance_of(arrays):
    return max((TOLERANCES.get(array.dtype, 0) for array in arrays), default=0)


def agree(ours, theirs, tolerance):
    """Within `tolerance` times the size of each element plus that of a typical one."""
    if ours.shape != theirs.shape:
        return False
    if ours.kind in "bi" and theirs.kind in "bi":
        return np.array_equal(ours.values, theirs.values.astype(ours.dtype))
    a, b = ours.values.astype("complex128"), theirs.values.astype("complex128")
    sizes = np.abs(b[np.isfinite(b)])
    typical = 1 + (np.median(sizes) if sizes.size else 0)
    close = np.isclose(a, b, tolerance, tolerance * typical, equal_nan=True)
    if "c" in (ours.kind, theirs.kind):
        close |= ~np.isfinite(a) & ~np.isfinite(b)
    return bool(close.all())


def same_values(ours, theirs):
    return len(ours) == len(theirs) and all(
        agree(a, b, tolerance_of([a, b])) for a, b in zip(ours, theirs, strict=True)
    )


def aspects_that_differ(ours, theirs):
    if ours.error or theirs.error:
        return (
            [] if ours.error and theirs.error else ["we refuse" if ours.error else "peer refuses"]
        )
    aspects = []
    if {a.dtype for a in ours.outputs} != {b.dtype for b in theirs.outputs}:
        aspects.append("dtype")
    if not same_values(ours.outputs, theirs.outputs):
        return [*aspects, "values"]
    if ours.gradient_error or theirs.gradient_error:
        return [*aspects, "gradient"]
    return aspects + differing_gradients(ours, theirs)


def differing_gradients(ours, theirs):
    aspects = []
    tolerance = tolerance_of([*ours.outputs, *theirs.outputs, *filter(None, ours.gradients)])
    for a, b in zip(ours.gradients, theirs.gradients, strict=False):
        if a is None or b is None:
            aspects += ["missing gradient"] * any(g.values.any() for g in (a, b) if g is not None)
        elif not agree(a, b, tolerance):
            aspects.append("gradient")
    return list(dict.fromkeys(aspects))
