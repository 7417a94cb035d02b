"""Memory shared with NumPy, through DLPack and the buffer protocol."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tapegrad as tg

pytestmark = pytest.mark.usefixtures("no_leaks")

DTYPES = [dtype.name for dtype in tg.DType if dtype is not tg.bfloat16]
VIEWS = [np.s_[...], np.s_[::-1, 1::2], np.s_[1, 2, ...], np.s_[:0], np.s_[None, :, 1]]
EXPORTS = [tg.Tensor.numpy, np.asarray, np.from_dlpack]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS, ids=repr)
def test_both_ways_without_a_copy(dtype, view):
    array = np.arange(12).reshape(3, 4).astype(dtype)[view]
    x = tg.from_dlpack(array)
    assert (x.dtype.name, x.tolist()) == (dtype, array.tolist())
    x.fill_(1)
    assert (array == 1).all()
    for export in EXPORTS:
        back = export(x)
        assert_array_equal(back, array, strict=True)
        assert back.flags.writeable
        assert array.size == 0 or np.shares_memory(back, array)


def test_tensor_copies():
    array = np.zeros(3)
    x = tg.tensor(array)
    array += 1
    np.array(x)[:] = 2
    np.from_dlpack(x, copy=True)[:] = 3
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_array_outlives_its_tensor(export):
    before = tg.memory_stats().live_bytes
    array = export(tg.full(100_000, 7.0)[::2])
    tg.zeros(100_000)  # Would reuse the block if it had been freed.
    assert tg.memory_stats().live_bytes - before >= 400_000
    assert (array == 7).all()


def test_a_tensor_keeps_its_array_no_longer_than_needed():
    array = np.full(1000, 7.0)
    alive = weakref.ref(array)
    view = tg.from_dlpack(array)[10:]
    del array
    assert alive() is not None
    assert view.sum().item() == 7 * 990
    del view
    assert alive() is None


def test_the_tape_keeps_an_array_until_backward():
    array = np.full(3, 7.0)
    alive = weakref.ref(array)
    x = tg.ones(3, tg.float64, requires_grad=True)
    loss = (x * tg.from_dlpack(array)).sum()
    del array
    assert alive() is not None
    loss.backward()
    assert x.grad.tolist() == [7, 7, 7]
    assert alive() is None


def test_a_capsule_is_used_once_or_never():
    tg.ones(3).__dlpack__()
    capsule = tg.ones(3, tg.bfloat16).__dlpack__()
    assert tg.from_dlpack(capsule).dtype is tg.bfloat16
    with pytest.raises(tg.ValueError, match="unused"):
        tg.from_dlpack(capsule)


def test_read_only_memory_stays_read_only():
    array = np.zeros(3)
    array.flags.writeable = False
    x = tg.from_dlpack(array)
    with pytest.raises(tg.ValueError, match="read-only"):
        x[1:] += 1
    assert not any(export(x).flags.writeable for export in EXPORTS)
    with pytest.raises(BufferError):
        x.__dlpack__()


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(tg.DTypeError, match="tensor"):
        tg.from_dlpack([1, 2])
    with pytest.raises(tg.DTypeError, match="unsigned"):
        tg.from_dlpack(np.zeros(2, "uint32"))
    with pytest.raises(tg.ValueError, match="align"):
        tg.from_dlpack(np.zeros(17, "uint8")[1:].view("float64"))
    with pytest.raises(tg.DTypeError, match="BFloat16"):
        tg.ones(2, tg.bfloat16).numpy()


def test_from_dlpack_of_a_tensor_is_detach():
    x = tg.ones(2, requires_grad=True)
    alias = tg.from_dlpack(x)
    alias += 1
    assert (alias.requires_grad, x.version, x.tolist()) == (False, 1, [2, 2])


def test_overlap_between_two_borrowings_is_seen():
    array = np.arange(1000.0)
    tg.from_dlpack(array[1:])[:] = tg.from_dlpack(array[:-1])
    assert_array_equal(array[1:], np.arange(999.0))


def test_a_declared_write_is_checked():
    y = tg.ones(2, requires_grad=True).exp()
    loss = y.sum()
    tg.declare_write(y)
    y.numpy()[0] = 0
    with pytest.raises(tg.AutogradError, match=r"test_sharing\.py"):
        loss.backward()
