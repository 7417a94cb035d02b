"""How Python's values become arguments, and how a Tensor acts as a Python object."""

import copy
import operator
import pickle
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tapegrad as tg

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, tg.bool),
        ([1, 2], tg.int64),
        (range(0), tg.int64),
        ([], tg.float32),
        ([[1, 2.5]], tg.float32),
        ([1j], tg.complex64),
        (np.float64(0.1), tg.float64),
        ([np.zeros(2)], tg.float64),
        (np.arange(3, dtype=">i2"), tg.int16),
        (np.arange(3, dtype="uint32"), tg.int64),
        (np.ones(3, dtype="i1,f8")["f1"], tg.float64),
    ],
)
def test_tensor_chooses_a_dtype(data, dtype):
    x = tg.tensor(data)
    assert x.dtype is dtype
    assert_array_equal(x.numpy(), np.asarray(data))


def test_floats_do_not_round_through_float32():
    x = tg.zeros(1, tg.float64)
    assert tg.tensor([0.1], tg.float64).item() == 0.1
    assert (x + [0.1]).item() == 0.1  # noqa: RUF005
    x[:] = [0.1]
    assert x.item() == 0.1


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: tg.tensor([[1], [2, 3]]), tg.ShapeError, "ragged"),
        (lambda: tg.tensor("text"), tg.DTypeError, "needs numbers"),
        (lambda: tg.tensor(None), tg.DTypeError, "needs numbers"),
        (lambda: tg.tensor([300], tg.uint8), tg.DTypeError, "300"),
        (lambda: tg.tensor([2**63]), tg.DTypeError, "does not fit"),
        (lambda: tg.zeros(2, "float"), tg.DTypeError, "zeros: dtype"),
        (lambda: tg.zeros((2, 1.5)), tg.DTypeError, "zeros: shape"),
        (lambda: tg.zeros(2**70), tg.ValueError, "64 bits"),
        (lambda: tg.zeros(-1), tg.ShapeError, "zeros"),
        (lambda: tg.zeros(2**56), tg.OutOfMemoryError, "zeros"),
        (lambda: tg.zeros(2).sum(True), tg.DTypeError, "sum: axes"),
        (lambda: tg.zeros(2).take([0], mode="warp"), tg.ValueError, "'wrap'"),
        (lambda: tg.add_(np.zeros(2), 1), tg.DTypeError, "Tensor to write to"),
        (lambda: tg.exp([tg.ones((), requires_grad=True)]), tg.AutogradError, "stack"),
        (lambda: tg.zeros(2)[2], tg.IndexError, "2"),
        (lambda: tg.zeros(2)[2**70], tg.IndexError, "outside"),
        (lambda: tg.zeros(2)[1.0], tg.IndexError, "Float"),
        (lambda: tg.zeros(2)["a"], tg.IndexError, "getitem"),
        (lambda: tg.zeros(2)[[[0], [0, 1]]], tg.IndexError, "ragged"),
        (lambda: bool(tg.zeros(2)), tg.ShapeError, "any"),
        (lambda: len(tg.zeros(())), tg.DTypeError, "0-d"),
        (lambda: tg.Tensor.__new__(tg.Tensor).shape, tg.DTypeError, "Tensor"),
    ],
)
def test_bad_input_gets_a_typed_error(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_errors_are_also_pythons_own():
    ours = tg.IndexError, tg.ShapeError, tg.DTypeError, tg.AutogradError, tg.FileError
    pythons = IndexError, ValueError, TypeError, RuntimeError, OSError
    for error, base in [*zip(ours, pythons, strict=True), (tg.OutOfMemoryError, MemoryError)]:
        assert issubclass(error, base)
        assert issubclass(error, tg.Error)


@pytest.mark.parametrize(
    "subscript",
    [
        np.int8(-1),
        range(1, 3),
        [],
        (..., [0, -1]),
        (0, slice(None), (1, 2)),
        (slice(np.int64(2), None, -1), None),
        slice(-(2**80), 2**80),
        np.array([2, 0], dtype="uint64"),
        [True, False, True],
        (np.True_, 1),
    ],
    ids=repr,
)
def test_subscripts_take_python_and_numpy_values(subscript):
    array = np.arange(36).reshape(3, 3, 4)
    x = tg.tensor(array)
    assert_array_equal(x[subscript].numpy(), array[subscript], strict=True)
    x[subscript] += 100
    array[subscript] += 100
    assert_array_equal(x.numpy(), array)


BIT_OPERATORS = ["and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", *BIT_OPERATORS]
)
def test_operators_in_all_three_forms(name):
    dtype = "int64" if name in BIT_OPERATORS else "float64"
    a, b = np.array([[7, 2], [3, 5]], dtype), np.array([[2, 3], [1, 4]], dtype)
    apply, update = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    x = tg.tensor(a)
    results = [apply(x, b), apply(a, tg.tensor(b)), update(x, b)]
    assert results[-1] is x
    for result in results:
        assert isinstance(result, tg.Tensor)
        np.testing.assert_allclose(result.numpy(), apply(a, b), rtol=1e-15)


def test_foreign_operands_are_left_to_their_own_methods():
    class Foreign:
        def __radd__(self, other):
            return "foreign"

    assert tg.ones(1) + Foreign() == "foreign"
    assert (tg.ones(1) == None) is False  # noqa: E711


def test_protocols():
    x = tg.tensor([[1.5, 2], [3, 4]])
    assert [row.tolist() for row in x] == [[1.5, 2], [3, 4]]
    assert (len(x), x.shape, x.T.strides, 3 in x, 5 in x) == (2, (2, 2), (1, 2), True, False)
    assert (int(x[0, 0]), float(x[0, 0]), complex(x[0, 0])) == (1, 1.5, 1.5)
    assert (f"{x[0, 0]:.2f}", f"{x}") == ("1.50", repr(x))
    assert "abc"[tg.tensor(1)] == "b"
    assert {x: "kept"}[x] == "kept"
    assert weakref.ref(x)() is x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", [tg.bfloat16, tg.float64, tg.complex64])
def test_copies_and_pickles_own_their_memory(duplicate, dtype):
    x = tg.tensor([1.5, -2], dtype, requires_grad=True)
    twin = duplicate(x)
    x.detach().fill_(0)
    assert (twin.tolist(), twin.dtype, twin.requires_grad) == ([1.5, -2], dtype, True)


def test_generators_repeat_from_a_state():
    generator = tg.Generator(7)
    state = generator.state()
    first = tg.randn(5, generator=generator).tolist()
    assert tg.randn(5, generator=generator).tolist() != first
    generator.set_state(state)
    assert tg.randn(5, generator=generator).tolist() == first
    tg.manual_seed(7)
    assert tg.randn(5).tolist() == first


def test_every_function_of_the_cpp_headers_is_in_python():
    cpp_only = {"from_blob", "from_vector", "parallel_for", "to_string", "from_eigen", "as_eigen"}
    declared = set()
    for header in ROOT.glob("*/include/tapegrad/**/*.h"):
        if not {"detail", "distributed"} & set(header.relative_to(ROOT).parts):
            internal = r"namespace ((?:tapegrad::)?detail) \{.*?// namespace \1"
            text = re.sub(internal, "", header.read_text(), flags=re.S)
            declared |= set(re.findall(r"^(?:\[\[nodiscard]] )?[\w:<>&]+ (\w+)\(", text, re.M))
    assert len(declared) > 200
    places = tg, tg.nn, tg.nn.init, tg.optim
    assert {
        name for name in declared - cpp_only if not any(hasattr(p, name) for p in places)
    } == set()


def test_every_public_name_has_a_docstring():
    for place in tg, tg.Tensor, tg.nn, tg.nn.init, tg.optim:
        for name in getattr(place, "__all__", dir(place)):
            member = getattr(place, name)
            if callable(member) and not name.startswith("_"):
                prose = re.sub(rf"^{name}\(.*", "", member.__doc__ or "")
                assert prose.strip(), name
