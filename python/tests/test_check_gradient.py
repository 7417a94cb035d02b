"""check_gradient and check_jacobian, on functions of NumPy arrays."""

import math
import warnings

import numpy as np
import pytest

import tapegrad as tg

A = np.array([[1.0, 0.0, 3.0], [0.0, 5.0, 6.0]])


def cubes(x):
    return np.sum(x**3)


def slopes(x):
    return 3 * x**2


@pytest.mark.parametrize(
    "x",
    [
        A,
        A.T,
        A[:, ::-2],
        A.astype("float32"),
        A.astype("int8"),
        np.ones((2, 1, 2)),
        [1, 2],
        [[0.1, 0.2]],
        (1.5,),
        2,
        0.1,
        np.float32(2),
        tg.tensor([1.0, 2.0], requires_grad=True),
    ],
)
def test_any_point_arrives_as_a_float64_array(x):
    expected = np.array(x.tolist() if isinstance(x, tg.Tensor) else x, "float64")

    def gradient(at):
        assert type(at) is np.ndarray
        np.testing.assert_array_equal(at, expected, strict=True)
        return slopes(at)

    report = tg.check_gradient(cubes, gradient, x)
    assert report and report.checked == expected.size


@pytest.mark.parametrize("wrap", [float, np.array, lambda v: [v], lambda v: np.array([[v]])])
def test_a_value_is_any_one_number(wrap):
    assert tg.check_gradient(lambda x: wrap(float(cubes(x))), slopes, A)


def test_a_gradient_may_be_flat_or_a_list():
    assert tg.check_gradient(cubes, lambda x: slopes(x).ravel(), A)
    assert tg.check_gradient(cubes, lambda x: [3, 12], [1, 2])
    assert tg.check_gradient(math.sin, math.cos, 0.5)


@pytest.mark.parametrize("fast", [False, True])
def test_the_report_follows_the_shape_of_x(fast):
    report = tg.check_gradient(cubes, lambda x: slopes(x) + (x == 5), A, fast=fast)
    assert report.verdict == "wrong_gradient"
    assert (report.output.index, report.input.index) == ((), (1, 1))
    assert (report.analytic, report.numerical) == pytest.approx((76, 75))


def test_the_keywords_are_those_of_gradcheck():
    keywords = dict(tg.gradcheck.__kwdefaults__)
    del keywords["module"]
    assert tg.check_gradient.__kwdefaults__ == tg.check_jacobian.__kwdefaults__ == keywords
    assert tg.check_gradient(cubes, lambda x: slopes(x) + 1, A, atol=2)
    assert tg.check_jacobian(lambda x: x, lambda x: 1.1 * np.eye(2), [1, 2], rtol=0.2)
    with pytest.raises(tg.ValueError, match="eps -1"):
        tg.check_gradient(cubes, slopes, A, eps=-1)


def test_functions_may_change_their_argument_and_reuse_their_result():
    buffer = np.empty(2)

    def function(x):
        x *= 2
        return np.matmul(A, x, out=buffer)

    def jacobian(x):
        x[...] = np.nan
        buffer[...] = np.nan
        return 2 * A

    x = np.ones(3)
    assert tg.check_jacobian(function, jacobian, x)
    assert x.tolist() == [1, 1, 1]


def test_floating_warnings_are_silenced():
    before = np.geterr()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not tg.check_gradient(np.log, np.reciprocal, 0.0)
    assert np.geterr() == before


def test_a_jacobian_has_both_shapes_or_is_a_matrix():
    x, calls = np.ones((3, 4)), []
    full = np.einsum("ik,jl->ijkl", A, np.eye(4))
    for jacobian in full, full.reshape(8, 12), full.ravel():
        report = tg.check_jacobian(lambda x: A @ x, lambda x, j=jacobian: calls.append(x) or j, x)
        assert report and report.checked == 96
    assert len(calls) == 3
    full[1, 3, 2, 0] = 7
    report = tg.check_jacobian(lambda x: A @ x, lambda x: full, x)
    assert (report.output.index, report.input.index) == ((1, 3), (2, 0))


def test_a_jacobian_may_be_sparse():
    sparse = pytest.importorskip("scipy.sparse")
    for kind in sparse.csr_array, sparse.coo_matrix:
        assert tg.check_jacobian(lambda x: A @ x, lambda x, kind=kind: kind(A), [1, 2, 3])
    assert not tg.check_jacobian(lambda x: A @ x, lambda x: sparse.csc_array(-A), [1, 2, 3])


@pytest.mark.parametrize(
    ("value", "gradient", "x", "error", "words"),
    [
        (cubes, lambda x: x.T, A, tg.ShapeError, r"\[3, 2\]; it needs \[2, 3\], so transpose"),
        (cubes, lambda x: 1.0, A, tg.ShapeError, r"the gradient has shape \[\]; it needs \[2, 3\]"),
        (slopes, slopes, A, tg.ShapeError, r"the value has shape \[2, 3\].*check_jacobian"),
        (cubes, lambda x: [[1], [1, 2]], A, tg.ShapeError, "the gradient is ragged"),
        (cubes, slopes, [1j], tg.DTypeError, "x is Complex128; it needs real"),
        (cubes, slopes, "x", tg.DTypeError, "x has elements"),
        (lambda x: 1j, slopes, A, tg.DTypeError, "the value is Complex128"),
        (cubes, lambda x: x * 1j, A, tg.DTypeError, "the gradient is Complex128"),
        (cubes, lambda x: None, A, tg.DTypeError, "the gradient is None"),
        (cubes, A, A, tg.DTypeError, "numpy.ndarray where a function is needed"),
    ],
)
def test_bad_input_is_refused(value, gradient, x, error, words):
    with pytest.raises(error, match=f"^check_gradient: .*{words}"):
        tg.check_gradient(value, gradient, x)


def test_a_transposed_jacobian_is_refused():
    with pytest.raises(tg.ShapeError, match=r"^check_jacobian: .*\[3, 2\].*\[2, 3\].*transpose"):
        tg.check_jacobian(lambda x: A @ x, lambda x: A.T, [1, 2, 3])


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_an_exception_reaches_the_caller(error):
    def broken(x):
        raise error

    for value, gradient in (broken, slopes), (cubes, broken):
        with pytest.raises(type(error)) as caught:
            tg.check_gradient(value, gradient, A)
        assert caught.value is error
