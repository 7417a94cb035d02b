"""Tensors in NumPy's functions and beside its arrays."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tapegrad as tg

pytestmark = [pytest.mark.usefixtures("no_leaks"), pytest.mark.filterwarnings("error")]

VALUES = np.array([[1.5, 0, 3], [4, -5, 6]])
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
BITWISE = ["and", "or", "xor"]
REDUCTIONS = "sum prod mean var std max min amax amin argmax argmin any all ptp median nanmean"


@pytest.mark.parametrize("name", REDUCTIONS.split())
@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": 0, "keepdims": True}], ids=str)
def test_numpys_reductions(name, options):
    reduce, x = getattr(np, name), tg.tensor(VALUES)
    for result in reduce(x, **options), reduce(a=x, **options):
        assert_array_equal(result, reduce(VALUES, **options), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        np.size,
        np.shape,
        np.ndim,
        np.cumsum,
        np.round,
        np.transpose,
        np.real,
        np.imag,
        np.nonzero,
        np.argwhere,
        np.argsort,
        np.zeros_like,
        np.linalg.norm,
        np.add.reduce,
        lambda a: np.size(a, 1),
        lambda a: np.clip(a, 0, None),
        lambda a: np.reshape(a, (3, 2)),
        lambda a: np.squeeze(a[None], axis=0),
        lambda a: np.concatenate([a, VALUES]),
        lambda a: np.sum(a, dtype="float32", where=a > 0),
        lambda a: np.negative(VALUES, out=np.zeros((2, 3)), where=a > 0),
    ],
)
def test_numpys_other_functions(call):
    assert_array_equal(np.asarray(call(tg.tensor(VALUES))), call(VALUES), strict=True)


def test_numpys_views_keep_the_gradient():
    x = tg.tensor(VALUES, requires_grad=True)
    np.flip(np.transpose(x), 0)[0].sum().backward()
    assert x.grad.tolist() == [[0, 0, 1], [0, 0, 1]]
    assert (np.size(x), np.shape(x), np.ones_like(x).sum(), x.size(0)) == (6, (2, 3), 6, 2)


def test_numpys_names_for_axes_and_keepdim():
    x = tg.tensor(VALUES)
    assert x.sum(axis=0, keepdims=True).tolist() == [[5.5, -5, 9]]
    assert tg.argmax(x, 1, keepdims=True).tolist() == [[2], [2]]
    assert x.roll(1, axis=0).tolist() == x.flip(axis=0).tolist() == VALUES[::-1].tolist()
    with pytest.raises(tg.DTypeError, match="sum: got both axes and axis"):
        x.sum(0, axis=1)


@pytest.mark.parametrize("name", [*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"])
def test_an_operator_gives_a_tensor_whichever_side_the_array_is_on(name):
    apply, b = getattr(operator, name), np.array([[2.0, 1], [4, 8]])
    for a in [np.array([[2.0, 3], [1, 4]]), *([] if name == "matmul" else [np.float64(2)])]:
        result = apply(a, tg.tensor(b, requires_grad=True))
        assert result.requires_grad == (name in ARITHMETIC)
        assert_array_equal(result.numpy(), apply(a, b), strict=True)


def test_a_masked_array_leaves_an_operator_to_the_tensor():
    assert (np.ma.ones(2) * tg.ones(2, requires_grad=True)).requires_grad


def test_a_ufunc_called_by_name_is_numpys():
    array, x = np.array([1, 2]), tg.tensor([3, 3])
    for _ in range(2):
        assert hasattr(tg.Tensor, "__array_ufunc__")
        assert_array_equal(np.divide(array, x), [1 / 3, 2 / 3], strict=True)
        assert (array / x).dtype is tg.float32
    for write in lambda: np.add(array, 1, out=x), lambda: np.add.at(x, [0], 1):
        with pytest.raises(TypeError):
            write()
    assert x.tolist() == [3, 3]


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_an_in_place_operator_changes_the_array(name):
    dtype = "int64" if name in BITWISE else "float64"
    update, b = getattr(operator, f"i{name}"), np.array([[2, 3], [1, 4]], dtype)
    array = np.array([[7, 2], [3, 5]], dtype)
    expected = update(array.copy(), b)
    assert update(array, tg.tensor(b)) is array
    assert_array_equal(array, expected)


def test_an_array_takes_a_tracked_tensor_only_while_nothing_is_recorded():
    array, x = np.zeros((2, 2)), tg.ones(2, requires_grad=True)
    with tg.no_grad():
        for row in array:
            row += x
    with pytest.warns(UserWarning, match=r"in-place add.*detach\(\)") as raised:
        row += x
    assert [warning.filename for warning in raised] == [__file__]
    row.sum().backward()
    assert (array.tolist(), row.tolist(), x.grad.tolist()) == ([[1, 1], [1, 1]], [2, 2], [1, 1])


@pytest.mark.parametrize("array", [np.zeros(2, int), np.zeros(1), np.broadcast_to(0.0, 2)])
def test_a_result_that_the_array_cannot_take_is_a_tensor(array):
    total = array
    with pytest.warns(UserWarning, match="cannot take the result"):
        total += tg.full(2, 0.5)
    assert (total.tolist(), array.any()) == ([0.5, 0.5], False)


def test_the_name_of_a_numpy_scalar_is_rebound_in_silence():
    total = np.float64(1)
    total += tg.ones((), requires_grad=True)
    assert (total.item(), total.requires_grad) == (2, True)
