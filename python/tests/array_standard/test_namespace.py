"""tapegrad.array_api has the names, results and dtypes of array-api-strict, and gradients too."""

import enum
import inspect
import itertools
import math
import operator
import re

import array_api_strict as strict
import numpy as np
import pytest

import tapegrad as tg
import tapegrad.array_api as xp
from array_standard.calls import CALLS, floating_operands, run

LEFT_OUT = {"fft", "uint16", "uint32", "uint64"}
DTYPES = list(xp.__array_namespace_info__().dtypes())


def standard_names(module):
    """Without what array-api-strict adds for its own sake."""
    own = re.compile("_|Device|Array$|ArrayAPI|ModuleType|.*array_api_strict_flags")
    unlisted = {"eig", "eigvals"} & set(vars(module))
    return {name for name in module.__all__ if not own.match(name)} | unlisted


FUNCTIONS = [
    pytest.param(getattr(ours, name), getattr(theirs, name), id=name)
    for ours, theirs in ((xp, strict), (xp.linalg, strict.linalg))
    for name in sorted(standard_names(theirs) - LEFT_OUT)
    if inspect.isfunction(getattr(theirs, name))
]


def test_the_names_are_the_standards():
    assert xp.__array_api_version__ == strict.__array_api_version__ == "2025.12"
    ours = {name for name in vars(xp) if name[0] != "_"}
    assert ours - {"Array"} == standard_names(strict) - LEFT_OUT
    assert set(xp.linalg.__all__) == standard_names(strict.linalg)
    members = {name for name in vars(type(strict.asarray(0))) if re.match("__|[^_]", name)}
    assert members - set(dir(xp.Array)) <= {"__annotations__", "__buffer__", "__dict__"}


@pytest.mark.parametrize(("ours", "theirs"), FUNCTIONS)
def test_a_function_takes_the_standards_arguments(ours, theirs):
    mine, wanted = (list(inspect.signature(f).parameters.values()) for f in (ours, theirs))
    assert len(mine) == len(wanted)
    by_name = {parameter.name: parameter for parameter in mine}
    for position, parameter in enumerate(wanted):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert mine[position].name == parameter.name
        if parameter.kind is parameter.KEYWORD_ONLY:
            # It marks some defaults of None with a value of its own.
            default = None if isinstance(parameter.default, enum.Enum) else parameter.default
            assert by_name[parameter.name].default == default


def test_every_function_of_arrays_has_a_call():
    called = {name for call in CALLS for name in re.findall(r"\.(\w+)\(", call)}
    of_dtypes = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
    assert {function.id for function in FUNCTIONS} - called == of_dtypes


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_array_api_stricts_result(call, dtype):
    values = [each.astype(dtype) for each in floating_operands()]
    ours, theirs = (run(call, lib, *map(lib.asarray, values)) for lib in (xp, strict))
    tolerance = 1000 * np.finfo(dtype).eps
    for got, wanted in zip(ours, theirs, strict=True):
        assert type(got) is xp.Array
        np.testing.assert_allclose(
            np.from_dlpack(got), np.from_dlpack(wanted), tolerance, tolerance, strict=True
        )


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_a_view_only_where_numpys_does(call):
    def are_views(lib):
        values = floating_operands()
        results = map(np.from_dlpack, run(call, lib, *map(lib.asarray, values)))
        return [any(np.shares_memory(result, each) for each in values) for result in results]

    assert not any(map(operator.gt, are_views(xp), are_views(strict)))


@pytest.mark.parametrize("call", CALLS)
def test_a_call_has_the_true_gradient(call):
    def f(*tensors):
        results = [each.tensor for each in run(call, xp, *map(xp.asarray, tensors))]
        # The first input stands in for results that are not floating.
        return [tensors[0], *(y for y in results if y.dtype in (tg.float64, tg.complex128))]

    report = tg.gradcheck(f, [tg.tensor(each) for each in floating_operands()])
    assert report, report


def name_of(dtype):
    return repr(dtype).rpartition(".")[2]


def outcome(function, *arguments):
    """None where array-api-strict refuses, which is where the standard is silent."""
    try:
        return function(*arguments)
    except TypeError:
        return None


@pytest.mark.parametrize(("a", "b"), list(itertools.product(DTYPES, DTYPES)))
def test_dtypes_are_promoted_whatever_the_ranks(a, b):
    ours, theirs = ((getattr(lib, a), getattr(lib, b)) for lib in (xp, strict))
    assert xp.can_cast(*ours) == strict.can_cast(*theirs)
    if (wanted := outcome(strict.result_type, *theirs)) is None:
        return
    assert xp.result_type(*ours).name == name_of(wanted)
    for shapes in itertools.product([(), (2,)], repeat=2):
        x, y = (xp.ones(shape, dtype=dtype) for shape, dtype in zip(shapes, ours, strict=True))
        for result in (xp.where(x == y, x, y), x | y if a == "bool" else x * y):
            assert (result.dtype.name, result.shape) == (name_of(wanted), max(shapes))


@pytest.mark.parametrize("name", DTYPES)
def test_questions_about_a_dtype(name):
    ours, theirs = getattr(xp, name), getattr(strict, name)
    kinds = ["bool", "integral", "numeric", "signed integer", "unsigned integer"]
    for kind in [*kinds, "real floating", "complex floating", ("bool", "real floating")]:
        assert xp.isdtype(ours, kind) == strict.isdtype(theirs, kind)
    for number in (True, 1, 1.0, 1j):
        if (wanted := outcome(strict.result_type, theirs, number)) is not None:
            assert xp.result_type(number, ours).name == name_of(wanted)
    if name != "bool":
        ask = "iinfo" if "int" in name else "finfo"
        got, wanted = vars(getattr(xp, ask)(ours)), vars(getattr(strict, ask)(theirs))
        assert {**got, "dtype": got["dtype"].name} == {**wanted, "dtype": name_of(wanted["dtype"])}


def test_the_limits_of_16_bit_floats():
    half = xp.finfo(tg.float16)
    assert (half.eps, half.max, half.smallest_normal) == (2**-10, 65504, 2**-14)
    assert xp.finfo(xp.asarray(tg.ones(1, tg.bfloat16))).eps == 2**-7


@pytest.mark.parametrize("shapes", [(), ((2, 1), (3,)), ((0, 1), (1, 1, 4), ())])
def test_shapes_broadcast(shapes):
    assert xp.broadcast_shapes(*shapes) == np.broadcast_shapes(*shapes)


@pytest.mark.parametrize("divide", [xp.floor_divide, operator.floordiv, operator.ifloordiv])
def test_floor_division_with_infinities_is_the_standards(divide):
    inf = math.inf
    pairs = [(inf, 2), (inf, -2), (1, -inf), (-1, inf), (inf, inf), (1, 0), (1, 0.1), (-7, 2)]
    a, b = (xp.asarray(list(each), dtype=xp.float64) for each in zip(*pairs, strict=True))
    assert str(divide(a, b).tensor.tolist()) == "[inf, -inf, -0.0, -0.0, nan, inf, 9.0, -4.0]"


def test_the_defaults_follow_tapegrads():
    tg.set_default_dtype(tg.float64)
    try:
        defaults = xp.__array_namespace_info__().default_dtypes()
        assert defaults["real floating"] == xp.asarray(1.0).dtype == xp.eye(1).dtype == xp.float64
        assert defaults["complex floating"] == xp.asarray([1j]).dtype == xp.complex128
    finally:
        tg.set_default_dtype(tg.float32)


def test_the_largest_rank_is_as_reported():
    largest = xp.__array_namespace_info__().capabilities()["max dimensions"]
    assert xp.ones((1,) * largest).ndim == largest
    with pytest.raises(tg.ShapeError):
        xp.ones((1,) * (largest + 1))
