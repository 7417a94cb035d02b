"""No value loses digits on its way in from Python, NumPy or DLPack."""

import ctypes
import itertools

import numpy as np
import pytest

import tapegrad as tg

pytestmark = [pytest.mark.usefixtures("no_leaks"), pytest.mark.filterwarnings("error")]

BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        ([1, np.float64(0.3), 0.1], tg.float64),
        ([0.1, np.array(0.3)], tg.float64),
        ([[0.1], np.array([0.3]), (True,)], tg.float64),
        ([[1, 2], [3, np.float64(0.3)]], tg.float64),
        ([1j, np.float64(0.3)], tg.complex128),
        ([0.1, np.complex128(0.3)], tg.complex128),
        ([np.float16(1), np.float16(2)], tg.float16),
        ([-1, np.uint64(BIG)], tg.int64),
        ([0.5, 2**70], tg.float32),
    ],
    ids=str,
)
def test_the_dtype_of_a_list_does_not_depend_on_its_order(items, dtype):
    for order in itertools.permutations(items):
        x = tg.tensor(order)
        assert (x.dtype, x.tolist()) == (dtype, np.array(order, dtype.name).tolist())


@pytest.mark.parametrize("typed", [np.float32(0.3), np.float16(1), np.int64(1700000001)])
def test_a_narrower_numpy_value_gives_numpys_dtype_only_if_it_comes_first(typed):
    assert tg.tensor([typed, 0.1]).tolist() == [float(typed), 0.1]
    assert tg.tensor([0.1, typed]).dtype is tg.float32


def test_large_integers():
    assert tg.tensor([BIG, 2.0, 2**63 - 1], tg.int64).tolist() == [BIG, 2, 2**63 - 1]
    for large in [2**63], [2**70, 1], np.array([2**63], "uint64"):
        assert tg.tensor(large, tg.float64).tolist() == list(large)
        with pytest.raises(tg.DTypeError, match=f"{large[0]}.* does not fit"):
            tg.tensor(large)
    for bad in [2**63, -1], [10**400, 0.5]:
        with pytest.raises(tg.DTypeError):
            tg.tensor(bad)


def test_pythons_floats_keep_their_digits_beside_doubles():
    zero = tg.zeros(1, tg.float64)
    assert tg.tensor([0.1, zero[0]]).tolist() == [0.1, 0]
    assert tg.concat([[0.1], zero]).tolist() == tg.stack([0.1, zero[0]]).tolist() == [0.1, 0]
    assert tg.add([0.1], np.zeros(1)).item() == 0.1
    layer = tg.nn.Linear(1, 1, bias=False).to(tg.float64)
    layer.load_state_dict({"weight": [[0.1]]})
    assert layer([0.3]).item() == 0.1 * 0.3
    optimizer = tg.optim.SGD(layer.parameters())
    optimizer.load_state_dict(optimizer.state_dict() | {"lr": [0.1]})
    assert optimizer.lr() == 0.1


@pytest.mark.parametrize(
    "make",
    [
        lambda: tg.nn.GRU(2, 2),
        lambda: tg.nn.LSTM(2, 2),
        lambda: tg.nn.BatchNorm(1),
        lambda: tg.nn.MultiheadAttention(2, 1),
    ],
)
def test_a_layer_of_doubles_reads_a_list_as_doubles(make):
    layer, x = make().to(tg.float64), [[[0.1, 0.7]], [[0.3, 0.2]]]
    assert layer(x)[0].tolist() == layer(np.array(x))[0].tolist()


class Foreign:
    """A DLPack producer that is no NumPy array."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize("take", [tg.tensor, tg.from_dlpack, lambda a: tg.tensor(Foreign(a))])
def test_any_byte_but_zero_is_true(take):
    x = take(np.array([255, 0, 2, 1], "uint8").view(bool))
    assert (x.sum().item(), (x == tg.tensor(True)).tolist()) == (3, [True, False, True, True])


@pytest.mark.parametrize(
    ("dtype", "top", "widened"),
    [("uint16", 2**16 - 1, tg.int32), ("uint32", 2**32 - 1, tg.int64), ("uint64", BIG, tg.int64)],
)
def test_unsigned_integers_of_any_producer_are_widened(dtype, top, widened):
    array = np.array([[top, 1], [0, 2]], dtype).T
    for source in array, Foreign(array), array.__dlpack__():
        x = tg.tensor(source)
        assert (x.dtype, x.tolist(), x.is_contiguous()) == (widened, array.tolist(), True)


def head_of(capsule):
    """The major and the minor version, a context, a deleter and the flags, as 32-bit words."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return (ctypes.c_uint32 * 8).from_address(address)


@pytest.mark.parametrize("take", [tg.tensor, tg.from_dlpack])
def test_a_later_major_version_of_dlpack_is_refused(take):
    capsule = np.ones(2).__dlpack__(max_version=(1, 0))
    head_of(capsule)[0] = 2
    with pytest.raises(tg.ValueError, match="version 2"):
        take(capsule)
    head_of(capsule)[:2] = 1, 99
    assert take(capsule).tolist() == [1, 1]


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (False, 0), (True, 2)])
def test_a_copy_for_dlpack_says_so(copy, flags):
    capsule = tg.ones(2).__dlpack__(max_version=(1, 0), copy=copy)
    assert head_of(capsule)[6] == flags
