"""The array, sorting and counting functions against NumPy, on ties, NaNs and mixed dtypes."""

import bisect
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tapegrad as tg

pytestmark = pytest.mark.usefixtures("no_leaks")

REALS = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
DTYPES = [*REALS, "complex64", "complex128"]


def drawn(shape, dtype, kinds, nans=0.0, seed=0):
    """About so many kinds of value. Among floats are both zeros and both infinities."""
    random = np.random.default_rng(seed)
    whole = random.integers(-(kinds // 2), kinds - kinds // 2, shape)
    if np.dtype(dtype).kind not in "fc":
        return np.asarray(whole).astype(dtype)
    x = np.array(whole / 64 * random.choice([-1.0, 1.0], shape), dtype)
    if x.dtype.kind == "c":
        x.imag = random.integers(0, 2, shape)
    x[random.random(shape) < 0.02] = np.inf
    x[random.random(shape) < 0.02] = -np.inf
    x[random.random(shape) < nans] = np.nan
    return x


def assert_same(found, expected):
    if isinstance(expected, list | tuple):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    else:
        assert_array_equal(found.detach().numpy(), expected, strict=True)


def test_moveaxis_for_every_choice_of_axes():
    x = np.arange(120).reshape(2, 3, 4, 5)
    for count in range(5):
        for source in itertools.permutations(range(4), count):
            for destination in itertools.permutations(range(-4, 0), count):
                assert_same(
                    tg.moveaxis(x, source, destination), np.moveaxis(x, source, destination)
                )


@pytest.mark.parametrize("repeats", [0, 3, [2], np.uint8([0, 20, 1]), np.array(2), [0, 0, 0]])
def test_repeat_takes_numbers_lists_and_arrays(repeats):
    x = np.arange(18.0).reshape(3, 2, 3)[::-1]
    for axis in 0, -1:
        assert_same(tg.repeat(x, repeats, axis), np.repeat(x, repeats, axis))
    assert_same(tg.repeat(x[:1, 0], repeats), np.repeat(x[:1, 0], repeats))
    assert tg.zeros(0).repeat([]).shape == (0,)


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_meshgrid_takes_arguments_or_one_list(indexing):
    lines = [np.arange(2), np.ones((3, 1), "float32"), np.arange(4.0), np.array(7)]
    for count in range(5):
        expected = np.meshgrid(*lines[:count], indexing=indexing)
        assert_same(tg.meshgrid(*lines[:count], indexing=indexing), expected)
        assert_same(tg.meshgrid(list(map(tg.tensor, lines[:count])), indexing=indexing), expected)
    assert_same(tg.meshgrid([1, 2], indexing=indexing), [np.array([1, 2])])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
@pytest.mark.parametrize("n", [0, 1, 3, 9])
def test_diff_with_ends(dtype, n):
    x = np.random.default_rng(0).integers(0, 3, (3, 5)).astype(dtype)
    for options in {}, {"prepend": x[0, 0]}, {"append": x[:2], "prepend": x[:1], "axis": 0}:
        assert_same(tg.diff(x, n, **options), np.diff(x, n, **options))


def test_a_number_at_an_end_keeps_the_dtype():
    assert_same(tg.diff(np.int8([1, 4]), prepend=0), np.int8([1, 3]))
    assert tg.diff([1, 4], append=4.5).tolist() == [3, 0.5]
    assert tg.diff([1, 4], 2**62).shape == (0,)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("size", "kinds"), [(0, 2), (1, 2), (40, 9), (700, 5), (700, 600), (50000, 10**5)]
)
def test_unique_isin_and_searchsorted(dtype, size, kinds):
    x, y = drawn(size, dtype, kinds, 0.03), drawn((3, 67), dtype, kinds, 0.03, seed=1)
    for equal_nan in False, True:
        expected = np.unique(x, True, True, True, equal_nan=equal_nan)
        assert_same(tg.unique_all(x, equal_nan=equal_nan), expected)
        assert_same(tg.unique(x, equal_nan=equal_nan), expected[0])
    for a, b in (x, y), (y, x), (y[0, :1], x):
        assert_same(tg.isin(a, b), np.isin(a, b))
        assert_same(tg.isin(a, b, invert=True), np.isin(a, b, invert=True))
    for side in "left", "right":
        expected = np.searchsorted(np.sort(x), y, side)
        assert_same(tg.searchsorted(np.sort(x), y, side), expected)
        assert_same(tg.searchsorted(x, y, side, sorter=np.argsort(x)), expected)


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(60, 2), (5, 1, 2), (300,), (0, 2), (3, 0)])
def test_unique_slices(dtype, shape):
    x = drawn(shape, dtype, 3)
    for axis, flags in itertools.product([None, 0, -1], itertools.product([False, True], repeat=3)):
        assert_same(tg.unique(x, *flags, axis), np.unique(x, *flags, axis))


def test_the_defaults_for_nans_differ_as_in_numpy():
    x = np.array([np.nan, 1, np.nan])
    assert_same(tg.unique(x), np.unique(x))
    assert_same(tg.unique_all(x), np.unique_all(x))
    assert tg.unique_all(x)._fields == np.unique_all(x)._fields
    rows = [[math.nan, 1], [math.nan, 2], [math.nan, 1]]
    assert tg.unique(rows, return_counts=True, axis=0)[1].tolist() == [2, 1]
    assert tg.unique_all(rows, axis=0).counts.tolist() == [1, 1, 1]


def test_the_first_occurrence_gets_the_gradient_of_a_unique_value():
    x = tg.tensor([3, -0.0, 3, 0.0], requires_grad=True)
    assert tg.grad((x.unique() * [10, 20]).sum(), x)[0].tolist() == [20, 10, 0, 0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_few_values_in_a_long_strided_table(dtype, side):
    x = drawn(9000, dtype, 100, 0.01)
    table, order = np.sort(x), np.argsort(x)
    sought = table[[0, 4000, 6000, -1]]
    backwards = tg.tensor(table[::-1].copy()).flip()
    for found in backwards.searchsorted(sought, side), tg.searchsorted(x, sought, side, order):
        assert_same(found, np.searchsorted(table, sought, side))


def test_more_floats_than_float32_can_count():
    count = 2**24 + 3
    assert tg.ones(count, tg.bfloat16).count_nonzero().item() == count


def test_mixed_dtypes_compare_exactly():
    """Python compares its own integers and floats exactly, which NumPy does not."""
    edges = [0, 1, 127, 255, 2049, 2**24 + 1, 2**31 - 1, 2**53, 2**53 + 1, 2**63 - 1]
    edges += [-x for x in edges] + [-(2**63)]

    def held_by(dtype):
        if np.dtype(dtype).kind == "f":
            with np.errstate(over="ignore"):
                return np.sort(np.array([*edges, 0.5, 0.1, -math.inf], "float64").astype(dtype))
        return np.sort(np.array(edges).astype(dtype))

    for a, b in itertools.product(map(held_by, REALS), repeat=2):
        table, sought = a.tolist(), b.tolist()
        for side, search in ("left", bisect.bisect_left), ("right", bisect.bisect_right):
            expected = [search(table, x) for x in sought]
            assert tg.searchsorted(a, b, side).tolist() == expected
            if a.dtype.kind != "f":
                assert [tg.searchsorted(a, x, side).item() for x in sought] == expected
        assert tg.isin(b, a).tolist() == [x in table for x in sought]


@pytest.mark.parametrize("dtype", [tg.bfloat16, tg.float16, tg.float32, tg.complex64])
def test_a_number_is_sought_as_the_tensor_would_hold_it(dtype):
    x = tg.tensor([0.1, 0.2], dtype)
    assert (tg.isin(x, 0.1).tolist(), tg.isin(0.2, x).tolist()) == ([True, False], True)
    assert [tg.searchsorted(x, 0.1, side).item() for side in ("left", "right")] == [0, 1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("length", [1, 2, 7, 48, 49, 50, 333, 1000])
@pytest.mark.parametrize("kinds", [2, 30, 10**5])
def test_median_and_count_nonzero(dtype, length, kinds):
    x = drawn((3, length, 5), dtype, kinds, 0.1 / length)
    for axes in None, 1, (0, 2), (1, 2), ():
        found = tg.median(x, axes, keepdim=True).numpy()
        expected = np.median(x.astype("float64"), axes, keepdims=True).astype(found.dtype)
        assert_array_equal(found, expected, strict=True)
        assert_same(tg.count_nonzero(x, axes), np.asarray(np.count_nonzero(x, axes)))


@pytest.mark.parametrize("length", [6, 7, 200, 201, 5000])
def test_the_gradient_of_a_median_goes_where_a_stable_sort_says(length):
    ramp = np.arange(length, dtype="float64")
    rows = [*(drawn(length, "float64", kinds) for kinds in (1, 3, 50, 10**6)), ramp, -ramp]
    rows += [abs(ramp - length / 2), ramp % 7, ramp >= length / 2]
    x, expected = tg.tensor(np.stack(rows), requires_grad=True), np.zeros((len(rows), length))
    for place in (length - 1) // 2, length // 2:
        expected[range(len(rows)), np.argsort(rows, 1, kind="stable")[:, place]] += 0.5
    assert_same(tg.grad(x.median(1).sum(), x)[0], expected)


@pytest.mark.parametrize("choose", [tg.median, tg.unique])
def test_a_choice_depends_on_every_candidate(choose):
    x = tg.tensor([3.0, 1, 1, 2, 5])
    assert len(tg.jacobian_pattern(choose, x).rows) == choose(x).numel() * 5


def exact_derivative(x, places):
    """Of the sum of the running products, by the factors at these places."""
    if len(set(places)) < len(places):
        return 0.0
    factors = [Fraction(1 if i in places else value) for i, value in enumerate(x)]
    total = sum(math.prod(factors[: end + 1]) for end in range(max(places), len(x)))
    return float(total) if total < 2**1024 else math.inf


@pytest.mark.parametrize(
    "values",
    [
        [2, 0, 3, 5],
        [0, 2, 0, 3],
        [1e-200, 1e-200, 1e200, 1e200],
        [1e-300, 1e-300, 1e300, 1e300, 1e300],
    ],
)
def test_three_orders_of_cumprods_derivatives_with_zeros_and_underflow(values):
    x = tg.tensor(values, tg.float64, requires_grad=True)

    def check(y, places):
        slopes = tg.grad(y, x, create_graph=True)[0]
        expected = [exact_derivative(values, [*places, i]) for i in range(len(values))]
        assert_allclose(slopes.tolist(), expected, rtol=1e-14)
        for i in range(len(values) if len(places) < 2 else 0):
            check(slopes[i], [*places, i])

    check(x.cumprod().sum(), [])


def test_cumprod_with_infinities_and_long_runs():
    x = tg.tensor([2, math.inf, 3], requires_grad=True)
    assert tg.grad(x.cumprod().sum(), x)[0].tolist() == [math.inf, 8, math.inf]
    for mode in "forward", "reverse":
        expected = [[1, 0, 0], [math.inf, 2, 0], [math.inf, 6, math.inf]]
        assert tg.jacobian(tg.cumprod, x, mode=mode).tolist() == expected
    down_and_up = tg.tensor([0.5] * 30000 + [2.0] * 30000).cumprod()
    assert (down_and_up[29999].item(), down_and_up[-1].item()) == (0, 1)
    signs = np.array([-0.0, -2, 3, np.inf])
    assert str(tg.cumprod(signs).tolist()) == "[-0.0, 0.0, 0.0, nan]"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("order", [0, -0.5, -1, -2, -30, -math.inf])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms_of_zeros_and_infinities(order, dtype):
    rows = np.array([[1, -2, 3], [0, 2, 0], [2, np.inf, -4], [np.inf] * 3, [np.nan, 0, 1]], dtype)
    x = tg.tensor(rows, requires_grad=True)
    assert_allclose(
        x.norm(1, order).tolist(), np.linalg.norm(rows, order, 1), rtol=4 * np.finfo(dtype).eps
    )
    found = tg.grad(x.norm(1, order).sum(), x)[0].numpy()
    finite = tg.tensor([2.0, -4], tg.float64, requires_grad=True)
    expected = np.insert(tg.grad(finite.norm(ord=order), finite)[0].numpy(), 1, 0)
    assert_allclose(found[2], expected, rtol=4 * np.finfo(dtype).eps)
    assert not found[1].any()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: tg.meshgrid([1], indexing="yx"), tg.ValueError, "^meshgrid: indexing"),
        (lambda: tg.meshgrid(*[[1]] * 33), tg.ShapeError, "^meshgrid"),
        (lambda: tg.searchsorted([1], 1, "up"), tg.ValueError, "'right'"),
        (lambda: tg.searchsorted([1, 2], 1, sorter=[0, 2]), tg.IndexError, "^searchsorted"),
        (lambda: tg.repeat([1, 2], 1.5), tg.DTypeError, "integers"),
        (lambda: tg.repeat([1, 2], 2**62), tg.ShapeError, "overflows"),
        (lambda: tg.repeat([1, 2], [2**62, 2**62]), tg.ShapeError, "overflows"),
        (lambda: tg.repeat([1, 2], [2**63 - 1, 0]), tg.Error, "^repeat"),
        (lambda: tg.diag([1], -(2**63)), tg.ShapeError, "overflows"),
        (lambda: tg.diag([1], 2**40), tg.ShapeError, "^diag"),
        (lambda: tg.diff(np.uint8([1]), prepend=-1), tg.DTypeError, "^diff"),
    ],
)
def test_bad_input_gets_a_typed_error(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_numpys_own_functions_still_give_arrays():
    x = tg.tensor([1, 2, 4])
    for result in np.repeat(x, 2), np.searchsorted(x, [3]), np.cumprod(x), np.unique(x), np.diff(x):
        assert isinstance(result, np.ndarray)


def test_floats_that_are_only_compared_keep_their_digits():
    times = tg.tensor([1700000000, 1700000010, 1700000020])
    assert tg.searchsorted(times, [1700000015.5]).tolist() == [2]
    assert tg.isin(times, [1700000010.0]).tolist() == [False, True, False]
    assert tg.isin(tg.tensor([0.1, 0.2]), [0.1]).tolist() == [True, False]
