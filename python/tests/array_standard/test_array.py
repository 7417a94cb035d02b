"""What an Array shares, keeps and refuses."""

import array
import copy
import doctest
import operator
import pickle

import array_api_compat
import numpy as np
import pytest

import tapegrad as tg
import tapegrad.array_api as xp


def tracked(*values):
    return tg.tensor(values, tg.float64, requires_grad=True)


def test_the_packages_docstring():
    assert tuple(doctest.testmod(xp))[:2] == (0, 5)


def test_array_api_compat_finds_the_namespace():
    x = xp.ones((2, 3))
    assert array_api_compat.array_namespace(x, 1.0, api_version="2024.12") is xp
    assert (array_api_compat.size(x), array_api_compat.device(x)) == (6, "cpu")
    assert not array_api_compat.is_lazy_array(x)


def test_wrapping_keeps_memory_and_history():
    w = tracked(1, 2)
    y = w * 1
    x = xp.asarray(y)
    assert x.tensor is y
    assert xp.asarray(x) is x
    x[0] = 5
    assert y.tolist() == [5, 2]
    (xp.asarray(x, copy=True) + xp.from_dlpack(x) + copy.copy(x)).tensor.sum().backward()
    assert w.grad.tolist() == [0, 3]


def test_arrays_in_a_list_keep_their_gradients():
    w = tracked(1, 2)
    a, b = xp.asarray(w)
    made = xp.asarray([[a, 0.1], (b * b, np.float32(2))])
    assert made.tensor.tolist() == [[1, 0.1], [4, 2]]
    made[0, :] = [b, 0.2]
    assert float(made[0, 1]) == 0.2
    (xp.sum(made) + xp.sum(xp.full((3,), a))).tensor.backward()
    assert w.grad.tolist() == [3, 5]


@pytest.mark.parametrize("make", [np.array, tg.tensor, lambda v: array.array("d", v)])
@pytest.mark.parametrize(("copies", "seen"), [(None, 7), (False, 7), (True, 1)])
def test_asarray_shares_unless_told_to_copy(make, copies, seen):
    source = make([1.0, 2.0])
    xp.asarray(source, copy=copies)[0] = 7
    assert source[0] == seen


@pytest.mark.parametrize(
    "source", [np.arange(3, dtype="uint16"), np.arange(3, dtype=">f8"), range(3), [0, 1, 2]]
)
def test_what_cannot_be_shared_is_copied(source):
    assert xp.asarray(source).tensor.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="without a copy"):
        xp.asarray(source, copy=False)


def test_reshape_and_astype_copy_as_told():
    x = xp.zeros((2, 3))
    xp.reshape(x, (6,), copy=True)[0] = 1
    xp.astype(x, x.dtype)[0, 0] = 1
    xp.reshape(x.T, (3, 2, 1), copy=False)[2, 1, 0] = 2
    assert x.tensor.tolist() == [[0, 0, 0], [0, 0, 2]]
    assert xp.astype(x, x.dtype, copy=False) is x
    with pytest.raises(ValueError, match="allow no view"):
        xp.reshape(x.T, (6,), copy=False)


def test_one_element_is_a_copy_as_in_numpy():
    x = xp.asarray([1, 2, 3])
    x[0], x[1] = x[1], x[0]
    view = x[2, ...]
    view += 1
    assert x.tensor.tolist() == [2, 1, 4]


def test_the_ends_of_a_range_may_be_arrays():
    w = tracked(1, 3)
    start, stop = xp.asarray(w)
    points = xp.linspace(start, stop, 4, endpoint=False)
    assert points.tensor.tolist() == [1, 1.5, 2, 2.5]
    xp.sum(points).tensor.backward()
    assert w.grad.tolist() == [2.5, 1.5]
    assert xp.arange(xp.asarray(3)).tensor.tolist() == [0, 1, 2]
    with pytest.raises(tg.AutogradError, match="arange: "):
        xp.arange(stop)


def test_a_range_between_arrays_has_its_dtypes_digits():
    zero, hundred = xp.asarray(0), xp.asarray(100)
    assert xp.linspace(zero, hundred, 101, dtype=xp.int64).tensor.tolist() == list(range(101))
    assert float(xp.linspace(zero, 1, 4, dtype=xp.float64)[1]) == 1 / 3


def test_what_the_standard_leaves_open_is_as_in_numpy():
    x, two = xp.asarray([0.1, 0.2], dtype=xp.float64), xp.asarray(2)
    assert (x - [0.1, 0.2]).tensor.tolist() == [0, 0]
    assert (x // [0.1, 1e300]).tensor.tolist() == [1, 0]
    assert 0.2 in x[None, :]
    assert xp.take(x, xp.asarray([[1], [0]]), axis=-1).tensor.tolist() == [[0.2], [0.1]]
    assert xp.zeros(two).shape == (2,)
    assert xp.diff(xp.ones(2), prepend=x[0]).dtype == xp.float64
    first, _ = xp.unstack(x)
    first += 1
    assert float(x[0]) == 0.1
    with pytest.raises(tg.ShapeError):
        x[0] @ xp.ones(1)


def test_clip_saturates_at_a_wider_bound():
    clipped = xp.clip(xp.asarray([1, 5], dtype=xp.int8), xp.asarray([200, 0]))
    assert (clipped.dtype, clipped.tensor.tolist()) == (xp.int8, [127, 5])


def test_a_numpy_array_is_updated_in_place():
    x, whole = xp.asarray(tracked(1, 2)), np.zeros(3)
    part = whole[:2]
    part += x.detach()
    assert whole.tolist() == [1, 2, 0]
    with pytest.raises(tg.AutogradError, match=r"detach\(\)"):
        part += x
    assert whole.tolist() == [1, 2, 0]


def test_isin_inverts():
    assert xp.isin(xp.arange(3), 1, invert=True).tensor.tolist() == [True, False, True]


def test_lists_serve_for_tuples():
    x = xp.reshape(xp.arange(6), [1, 2, 3])
    y = xp.permute_dims(xp.squeeze(xp.flip(x, axis=[1]), axis=[0]), [1, 0])
    y = xp.roll(
        xp.tile(xp.broadcast_to(xp.expand_dims(y, axis=[0]), [2, 3, 2]), [1]), [1], axis=[1]
    )
    assert xp.sum(xp.moveaxis(y, [0], [2]), axis=[1, 2]).tensor.tolist() == [14, 6, 10]
    assert xp.isdtype(xp.zeros([2]).dtype, ["bool", "numeric"])


@pytest.mark.parametrize(
    "write",
    [
        lambda y: operator.itruediv(y, xp.sum(y)),
        lambda y: operator.imul(y, y),
        lambda y: operator.ipow(y, 3),
        lambda y: operator.imatmul(y[None, :], xp.stack([y, y * y])),
        lambda y: operator.setitem(y, y > 2, 0),
        lambda y: operator.setitem(y, 0, y[1]),
    ],
)
def test_a_write_keeps_what_backward_needs(write):
    def f(w):
        y = xp.exp(xp.asarray(w))
        before = xp.sin(y)
        write(y)
        return (y + before).tensor

    assert tg.gradcheck(f, tracked(0.5, 1))


def test_numpys_operators_leave_the_work_to_an_array():
    w = tracked(1, 2)
    x = xp.asarray(w)
    y = np.array([3.0, 4.0]) * x + np.float64(2) * x + x * w + np.eye(2) @ x
    y.tensor.sum().backward()
    assert w.grad.tolist() == [8, 11]


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.from_dlpack, np.sin, np.mean, tg.exp, lambda x: np.array([x[0], x[1]])],
)
def test_a_tracked_array_stays_away_from_numpy(convert):
    x = xp.asarray(tracked(1, 2))
    with pytest.raises(tg.AutogradError, match=r"detach\(\)"):
        convert(x)
    wanted = convert(np.array([1.0, 2.0])).tolist()
    assert convert(x.detach()).tolist() == wanted
    with tg.no_grad():
        assert convert(x).tolist() == wanted


def test_arrays_and_functions_pickle():
    x, sine = pickle.loads(pickle.dumps((xp.asarray([0.0]), xp.sin)))
    assert sine is xp.sin
    assert repr(x) == f"Array({tg.zeros(1)!r})"
    assert f"{x[0]:.2f}" == "0.00"


def test_other_objects_are_not_operands():
    x = xp.ones(2)
    assert operator.eq(x, None) is False
    assert x != "auto"
    for misuse in (lambda: x + "1", lambda: operator.iadd(x, None), lambda: hash(x)):
        with pytest.raises(TypeError):
            misuse()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("xp.zeros(2, device='cuda')", tg.ValueError, "zeros: device is 'cuda'"),
        ("x.to_device('cpu', stream=1)", tg.ValueError, "to_device: stream"),
        ("x.__array_namespace__(api_version='2020.1')", tg.ValueError, "2025.12"),
        ("x.T", tg.ShapeError, "use mT"),
        ("x[0, 0].mT", tg.ShapeError, "two axes"),
        ("xp.expand_dims(x, axis=4)", IndexError, "expand_dims: "),
        ("xp.squeeze(x, axis=0)", ValueError, "squeeze: "),
        ("xp.broadcast_shapes((2,), (3,))", tg.ShapeError, "equal or 1"),
        ("xp.cumulative_sum(x)", tg.ValueError, "name an axis"),
        ("xp.nonzero(x[0, 0, 0])", tg.ShapeError, "0-d"),
        ("xp.linalg.outer(x, x)", tg.ShapeError, "two vectors"),
        ("xp.finfo(xp.int8)", tg.DTypeError, "use iinfo"),
        ("xp.iinfo(x)", tg.DTypeError, "use finfo"),
        ("xp.isdtype(x.dtype, 'float')", tg.ValueError, "real floating"),
        ("xp.result_type(1, 2.0)", tg.ValueError, "at least one"),
        ("xp.result_type(x, 'float32')", tg.DTypeError, "result_type: "),
    ],
)
def test_bad_input_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, {"xp": xp, "x": xp.ones((2, 2, 2))})
